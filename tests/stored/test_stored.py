"""Files that the release at commit a053e9a wrote still work. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest

from onnx_plaidml.compiler.target import cpu_target, gpu_target
from onnx_plaidml.graph import load
from onnx_plaidml.plan.whole import whole_program
from tests.engines.gpu import checks
from tests.engines.plaidml.test_files import run_file
from tests.stored.models import SAVED, TUNED, input_for
from tests.support import assert_close, oracle

HERE = Path(__file__).parent
FILES = {"cpu": "f57b7c5b623f.json", "gpu": "ee5f7966df06.json"}
"""A file's name is a digest of its device, so the name is part of the format."""
TARGETS = {
    "sse2": cpu_target(4, 2),
    "avx2": cpu_target(8, 2),
    "avx512": cpu_target(16, 2),
    "gpu": gpu_target(32),
}


@pytest.fixture(params=TARGETS)
def modules(request, opencl, tmp_path, monkeypatch):
    """Gives a model's module without and with the stored file, on the device that wrote it."""
    target = TARGETS[request.param]
    kind = "cpu" if target.is_cpu else "gpu"
    stored = HERE / "tuning" / FILES[kind]
    device, engine = json.loads(stored.read_text())["device"], checks.engine_for(target)
    monkeypatch.setattr(engine.driver, "identity", {k: device[k] for k in engine.driver.identity})
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path))

    def generate(name):
        program = whole_program(load(TUNED[kind][name]), {})
        default = engine.generate(program)
        shutil.copytree(stored.parent, tmp_path / "tuning")
        return engine, default, engine.generate(program)

    return generate


def test_a_stored_tiling_takes_effect(modules):
    engine, default, tuned = modules("product")
    # 256 rows in items of 2 tiles of 3 rows; or 4 groups of 16 by 16 work items.
    items = 43 if engine.target.is_cpu else 1024
    assert [launch.items for launch in tuned.launches] == [items]
    assert [launch.items for launch in default.launches] != [items]


def test_a_stored_winograd_patch_takes_effect(modules):
    _, default, tuned = modules("convolution")
    # 8 by 8 patches of 2 by 2 results, each with 16 products of 32 by 32 channels.
    assert multiplications(tuned) == 8 * 8 * 16 * 32 * 32 != multiplications(default)


def multiplications(module):
    return sum(launch.multiplications for launch in module.launches)


def test_a_tile_file_runs(require_engine, tmp_path):
    require_engine("plaidml")
    path, x = Path(shutil.copy(HERE / "network.tile", tmp_path)), input_for(SAVED)
    assert_close(run_file(path, {"Ix": x}, ["Oy", "Obest"]), oracle(SAVED, {"x": x}))
