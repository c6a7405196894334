"""After `compile`, a start only loads."""

import json
import logging
import os
import sys
import tempfile

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from onnx_plaidml import (
    DeviceError,
    FallbackWarning,
    InputError,
    LimitError,
    ModelError,
    UnsupportedError,
    backend,
    cache,
)
from onnx_plaidml.cli import main
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.opencl import workspace
from tests.faults import child
from tests.startup.models import assert_right, deeds, layered
from tests.support import assert_close, ints, parse, random


def serve_from_a_read_only_cache(path, engine):
    """Permissions would not stop root. It must have no need to write, nor to start a probe."""

    def refuse(size):
        raise AssertionError(f"it had to make an entry of {size} bytes")

    cache.make_room = refuse
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
    rep = backend.prepare(path, engine=engine, threads=3)
    for batch in range(1, 9):
        for n in (1, 2, 5, 64):
            assert_right(rep, batch, n)


def test_a_moved_cache_serves_every_size_in_a_new_process(generating, folder, tmp_path):
    onnx.save(layered(), path := tmp_path / "m.onnx")
    assert_right(backend.prepare(path, engine=generating))  # what this process holds must go too
    done = backend.compile(path, engine=generating, cache_dir=tmp_path / "built")
    assert done.cache_dir == tmp_path / "built"
    assert 0 < done.bytes <= sum(each.stat().st_size for each in done.cache_dir.rglob("*.*"))
    assert cache.root() == folder
    shipped = done.cache_dir.rename(tmp_path / "shipped")
    printed = child.call(
        serve_from_a_read_only_cache, str(path), generating, ONNX_PLAIDML_CACHE_DIR=shipped
    )
    assert deeds(printed.splitlines()) == {"Loaded"}


def test_the_command_adds_kernels_for_a_shape(native, tmp_path, told, monkeypatch):
    onnx.save(layered(), path := tmp_path / "m.onnx")
    words = ["compile", str(path), "--device", "native.0", "--shape", "x=4,9,160", "--no-winograd"]
    result = CliRunner().invoke(main, [*words, "--cache-dir", str(tmp_path / "built"), "--json"])
    assert json.loads(result.stdout)["cache_dir"] == str(tmp_path / "built")
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path / "built"))
    told()
    rep = backend.prepare(path, engine=native, winograd=False)
    rep.specialise(random(4, 9, 160))
    assert_right(rep, 3, 2)
    assert deeds(told()) == {"Loaded"}
    assert "Stored 0." in CliRunner().invoke(main, words).output


def test_a_model_that_refuses_made_up_inputs_takes_real_ones(native, told):
    model = parse("g (float[n] x) => (y) { r = Reshape(x, shape) y = Relu(r) }", shape=ints(-1, 11))
    with pytest.raises(ModelError, match=r"made-up inputs; give it real ones.*Reshape"):
        backend.compile(model, engine=native)
    backend.compile(model, engine=native, inputs={"x": random(22)})
    told()
    y = backend.prepare(model, engine=native).run(x := random(55))
    assert_close(y, [np.maximum(x, 0).reshape(5, 11)])
    assert deeds(told()) == {"Loaded"}


def test_it_says_what_cannot_be_stored(native, tmp_path, monkeypatch):
    texts = parse("g (string[n] x) => (y) { y = Concat<axis = 0>(x, x) }")
    with pytest.warns(FallbackWarning, match="compiled at each start"):
        backend.compile(texts, engine=native, inputs={"x": ["a", "b"]})
    with pytest.raises(UnsupportedError, match="numpy stores nothing"):
        backend.compile(layered(), engine="numpy")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        backend.compile(layered(), engine=native, cache_dir=tmp_path / "file" / "cache")
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_BYTES", "150000")
    with pytest.raises(LimitError, match="does not fit"):
        backend.compile(layered(), engine=native, cache_dir=tmp_path / "small")
    monkeypatch.setenv("ONNX_PLAIDML_STORED_PLANS", "0")
    with pytest.raises(InputError, match="STORED_PLANS is 0"):
        backend.compile(layered(), engine=native)


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ([1, 2, 160], "shapes is a dict"),
        ({"x": [1, -2, 160]}, "a list of sizes"),
        ({"x": [1, 2]}, "must have shape"),
        ({"z": [1]}, "no input 'z'"),
    ],
)
def test_bad_shapes_are_refused(native, shapes, complaint):
    with pytest.raises(InputError, match=complaint):
        backend.compile(layered(), engine=native, shapes=shapes)


def build_with_no_folder_for_programs():
    engine = choice.open_engine(None, "opencl")
    if "PoCL" in engine.driver.identity["platform"]:
        workspace.folder = lambda: None
        os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(dir=cache.root())
        backend.run_model(parse("g (float[3] x) => (y) { y = Abs(x) }"), random(3), engine="opencl")
        workspace._runs_programs = lambda place: False
        with pytest.raises(DeviceError, match=r"no folder for its programs.*read-only.*TMPDIR"):
            backend.prepare(parse("g (float[3] x) => (y) { y = Neg(x) }"), engine="opencl")


@pytest.mark.slow
def test_a_driver_with_no_folder_for_programs_says_so(opencl):
    child.call(build_with_no_folder_for_programs)
