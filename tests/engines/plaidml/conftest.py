import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from onnx_plaidml.engines import choice, plaidml
from onnx_plaidml.engines.plaidml import installation
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER

_OCLGRIND_SETTINGS = {
    "threads": 256,
    "vec_size": 1,
    "mem_width": 64,
    "max_mem": 15360,
    "max_regs": 32768,
    "goal_groups": 16,
    "goal_flops_per_byte": 46,
    "stripe_config": "nvidia",
}


def _forget_the_worker():
    WORKER.stop()
    plaidml._listing.cache_clear()
    plaidml._probe.cache_clear()


@pytest.fixture
def llvm_cpu(require_engine):
    return choice.open_engine(CPU_ID, require_engine("plaidml"))


@pytest.fixture
def new_worker(require_engine):
    """The next request starts a worker, which sees the environment as the test has left it."""
    require_engine("plaidml")
    _forget_the_worker()
    yield
    _forget_the_worker()


@pytest.fixture(scope="class")
def oclgrind_environment(tmp_path_factory):
    """Variables under which PlaidML's only GPU is the Oclgrind simulator."""
    program = shutil.which("oclgrind")
    folders = Path(program).resolve().parents[1].glob("lib*") if program else ()
    found = [path for lib in folders for path in lib.glob("oclgrind/liboclgrind-rt-icd.so")]
    if not found:
        pytest.skip("Oclgrind is not installed")
    folder = tmp_path_factory.mktemp("oclgrind")
    (folder / "oclgrind.icd").write_text(str(found[0]))
    device = {"sel": {"name_regex": ".*Oclgrind.*"}, "settings": _OCLGRIND_SETTINGS}
    kind = "type.vertex.ai/vertexai.tile.local_machine.proto.Platform"
    configuration = {"platform": {"@type": kind, "hardware_configs": [device]}}
    (folder / "plaidml.json").write_text(json.dumps(configuration))
    return {
        "OCL_ICD_VENDORS": str(folder),
        "PLAIDML_CONFIG_FILE": str(folder / "plaidml.json"),
        "OPENCL_BUILD_THREADS": "1",
        "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",
    }


@pytest.fixture(scope="class")
def oclgrind(oclgrind_environment):
    """The engine on PlaidML's own OpenCL generator. Only the worker sees the simulator."""
    if reason := installation.problem():
        pytest.skip(reason)
    load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libOpenCL.so')"]
    if subprocess.run(load, capture_output=True).returncode:
        pytest.skip("PlaidML needs the unversioned libOpenCL.so (Debian: ocl-icd-opencl-dev)")
    environment = installation.environment() | oclgrind_environment
    with mock.patch.object(installation, "environment", lambda: environment):
        _forget_the_worker()
        yield choice.open_engine("GPU:0", "plaidml")
    _forget_the_worker()
