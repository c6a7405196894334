"""The worker's life, and finding PlaidML and its devices."""

import gc
import json
import os
import site
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from onnx_plaidml import DeviceError, DeviceNotFoundError, FallbackWarning, backend, cli
from onnx_plaidml.engines import opencl, plaidml
from onnx_plaidml.engines.plaidml import connection, installation
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.engines.protocol import Device, Unavailable
from tests.support import assert_close, parse, random

MODEL = parse("g (float[3] x) => (float[3] y) { y = Mul (x, w) }", w=random(3, seed=1))
X = random(3)
PRELUDE = """
import os, sys, threading, time
import numpy as np, onnx
from onnx_plaidml import backend
from onnx_plaidml.engines.plaidml.connection import WORKER
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["" : 17]>
    g (float[2] x) => (float[2] y) { y = Neg (x) }''')
x = np.array([1, 2], np.float32)
"""


def assert_works(rep):
    assert_close(rep.run(X), [X * random(3, seed=1)])


def load_raw(statement):
    vector = np.dtype(np.float32), (3,)
    code = f"function (A, B) -> (O) {{ {statement}; }}"
    WORKER.call("load", -1, CPU_ID, code, {}, {"A": vector, "B": vector}, {"O": vector})


def run_script(folder, body):
    """Run a script that has no `__main__` guard, and return what it prints."""
    script = folder / "script.py"
    script.write_text(PRELUDE + textwrap.dedent(body))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture
def no_opencl(monkeypatch):
    missing = Unavailable(Device("opencl", "opencl", "", "OpenCL"), "no driver is installed")
    monkeypatch.setattr(opencl, "candidates", lambda: [missing])
    monkeypatch.delenv("ONNX_PLAIDML_DEVICE", raising=False)


@pytest.fixture
def no_wheel(monkeypatch):
    WORKER.stop()
    plaidml._listing.cache_clear()
    monkeypatch.setitem(sys.modules, "plaidml", None)
    monkeypatch.setattr(installation.platform, "machine", lambda: "aarch64")


def test_a_crash_is_an_error_and_the_next_call_works(llvm_cpu):
    rep = backend.prepare(MODEL, CPU_ID)
    with pytest.raises(DeviceError, match="process ended"):
        load_raw("O = erf(A) + B")
    assert_works(rep)


def test_a_hang_is_an_error_and_the_next_call_works(llvm_cpu, monkeypatch):
    rep = backend.prepare(MODEL, CPU_ID)
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="no answer came"):
        patch.setenv("ONNX_PLAIDML_TIMEOUT", "0.5")
        load_raw("O[k : 3] = +(A[i - j] * B[k]), i < 4000000000, j < 4000000000")
    assert_works(rep)


def test_a_worker_that_was_killed_between_calls_is_replaced(llvm_cpu):
    rep = backend.prepare(MODEL, CPU_ID)
    WORKER._process.child.kill()
    WORKER._process.child.wait()
    assert_works(rep)


def test_an_interrupted_call_leaves_no_stale_answer(llvm_cpu, monkeypatch):
    def interrupt(reader):
        raise KeyboardInterrupt

    rep = backend.prepare(MODEL, CPU_ID)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(connection.pickle, "load", interrupt)
        rep.run(X + 1)
    assert_works(rep)


def test_a_worker_is_renewed_after_many_compilations(llvm_cpu, monkeypatch):
    monkeypatch.setattr(connection, "_LOADS_PER_PROCESS", 1)
    rep = backend.prepare(MODEL, CPU_ID)
    first = WORKER._process
    for _ in range(3):
        backend.prepare(MODEL, CPU_ID)
        gc.collect()
    assert_works(rep)
    assert WORKER._process is not first


@pytest.mark.parametrize("value", ["soon", "0", "nan"])
def test_a_bad_timeout_is_named(llvm_cpu, monkeypatch, value):
    monkeypatch.setenv("ONNX_PLAIDML_TIMEOUT", value)
    with pytest.raises(DeviceError, match="ONNX_PLAIDML_TIMEOUT must be"):
        backend.prepare(MODEL, CPU_ID)


def test_a_script_without_a_guard_never_loads_plaidml_itself(llvm_cpu, tmp_path):
    body = """
        print(*backend.run_model(model, [x], "llvm_cpu.0")[0], "plaidml" in sys.modules)
    """
    assert run_script(tmp_path, body) == ["-1.0", "-2.0", "False"]


def test_the_default_path_starts_no_worker(opencl, tmp_path):
    body = """
        import warnings; warnings.simplefilter("ignore")
        for device in (None, "GPU"):
            backend.prepare(model, device)
        backend.supports_device("CUDA")
        print(WORKER._process)
    """
    assert run_script(tmp_path, body) == ["None"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_gets_a_worker_of_its_own(llvm_cpu, tmp_path):
    body = """
        import warnings; warnings.simplefilter("ignore")
        rep = backend.prepare(model, "llvm_cpu.0")
        first = WORKER._process.child.pid
        if child := os.fork():
            os.waitpid(child, 0)
        print(rep.run(x)[0][1], WORKER._process.child.pid == first, flush=True)
    """
    assert run_script(tmp_path, body) == ["-2.0", "False", "-2.0", "True"]


@pytest.mark.skipif(sys.platform == "win32", reason="passes a pipe by its number")
def test_a_busy_worker_ends_with_a_parent_that_dies(llvm_cpu, tmp_path):
    # The worker inherits the script's standard output here, which ends only when both have ended.
    body = """
        import functools, subprocess
        subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[os.dup(1)])
        backend.prepare(model, "llvm_cpu.0")
        threading.Timer(0.5, os._exit, [0]).start()
        print("busy", flush=True)
        vector = x.dtype, (2,)
        code = "function (A) -> (O) { O[k : 2] = +(A[i - j]), i < 4000000000, j < 4000000000; }"
        WORKER.call("load", -1, "llvm_cpu.0", code, {}, {"A": vector}, {"O": vector})
        print("finished", flush=True)
    """
    assert run_script(tmp_path, body) == ["busy"]


def test_plaidml_is_told_where_its_files_are(llvm_cpu, monkeypatch):
    monkeypatch.setenv("PLAIDML_DEFAULT_CONFIG", "mine.json")
    environment = installation.environment()
    assert environment["PLAIDML_DEFAULT_CONFIG"] == "mine.json"
    for name in ("PLAIDML_NATIVE_PATH", "PLAIDML_EXPERIMENTAL_CONFIG"):
        assert Path(environment[name]).is_file()


def test_no_setup_is_needed_and_no_settings_are_written(new_worker, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PLAIDML_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert_works(backend.prepare(MODEL, "CPU", engine="plaidml"))
    assert not list(tmp_path.glob(".plaidml*"))


@pytest.mark.parametrize("how", ["nothing", "variable", "file"])
def test_the_device_chosen_for_plaidml_is_the_default(
    oclgrind_environment, new_worker, monkeypatch, tmp_path, how
):
    settings = {"PLAIDML_DEVICE_IDS": [CPU_ID], "PLAIDML_EXPERIMENTAL": False}
    (tmp_path / "settings").write_text(json.dumps(settings if how == "file" else {}))
    variables = {**oclgrind_environment, "PLAIDML_SETTINGS": str(tmp_path / "settings")}
    variables["PLAIDML_DEVICE_IDS"] = CPU_ID
    environment = installation.environment() | variables
    if how != "variable":
        del environment["PLAIDML_DEVICE_IDS"]
    monkeypatch.setattr(installation, "environment", lambda: environment)
    kinds = [candidate.device.kind for candidate in plaidml.candidates()]
    assert kinds == (["GPU", "CPU"] if how == "nothing" else ["CPU", "GPU"])


def test_a_chosen_device_that_is_missing_is_a_warning(new_worker, monkeypatch):
    monkeypatch.setenv("PLAIDML_DEVICE_IDS", "metal_gone.0")
    with pytest.warns(FallbackWarning, match=r"metal_gone\.0"):
        assert_works(backend.prepare(MODEL, engine="plaidml"))


def test_ids_are_strict_and_name_the_engine(llvm_cpu):
    with warnings.catch_warnings(action="error"):
        assert backend.prepare(MODEL, CPU_ID).engine == "plaidml"
    assert backend.supports_device(CPU_ID)
    assert not backend.supports_device("opencl_absent_card.0")
    with pytest.raises(DeviceNotFoundError, match=r"metal_absent\.0(?s:.*)llvm_cpu\.0"):
        backend.prepare(MODEL, "metal_absent.0")


def test_the_devices_command_lists_plaidml(llvm_cpu):
    usable = CliRunner().invoke(cli.main, ["devices"]).output.partition("Skipped:")[0]
    assert CPU_ID in usable


def test_without_opencl_the_default_is_plaidml(llvm_cpu, no_opencl):
    with pytest.warns(FallbackWarning, match="pocl-opencl-icd"):
        rep = backend.prepare(MODEL)
    assert rep.engine == "plaidml"
    assert_works(rep)


def test_without_opencl_and_plaidml_the_default_is_numpy(no_opencl, no_wheel):
    with pytest.warns(FallbackWarning, match="pocl-opencl-icd"):
        rep = backend.prepare(MODEL)
    assert rep.engine == "numpy"
    assert_works(rep)


def test_without_a_wheel_asking_for_plaidml_says_why(no_wheel, tmp_path):
    for options in ({"engine": "plaidml"}, {"device": CPU_ID}):
        with pytest.raises(DeviceNotFoundError, match=r"only for x86-64.*aarch64"):
            backend.prepare(MODEL, **options)
    rep = backend.prepare(MODEL, engine="numpy")
    assert "function" in rep.tile()
    with pytest.raises(DeviceNotFoundError, match="only for x86-64"):
        rep.save(tmp_path / "model.tile")
    assert not list(tmp_path.iterdir())
