import gc
from types import SimpleNamespace

import numpy as np
import pytest

from onnx_plaidml import backend, cache
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.opencl import workspace
from onnx_plaidml.engines.runtime import building
from tests.support import assert_close, parse, random


@pytest.fixture
def programs(opencl):
    from onnx_plaidml.engines.opencl import programs

    return programs


def setting(number):
    return f"kernel void set(global int* cell) {{ cell[0] = {number}; }}"


def result_of(built):
    import pyopencl as cl

    kernel = built.kernel("set")
    context, cell = kernel.context, np.zeros(1, np.int32)
    queue, memory = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    kernel(queue, (1,), (1,), memory)
    cl.enqueue_copy(queue, cell, memory)
    return cell[0]


def test_a_binary_is_kept_and_one_that_the_driver_refuses_is_replaced(programs, monkeypatch):
    context, entries = choice.open_engine(None, "opencl").driver.context, {}
    monkeypatch.setattr(programs.pocl_needs, "is_pocl", lambda device: False)
    monkeypatch.setattr(
        programs, "cache", SimpleNamespace(read=entries.get, write=entries.__setitem__)
    )
    monkeypatch.setattr(programs.pocl_files, "files_for", lambda *_: None)
    assert result_of(programs.Built(context, setting(7))) == 7
    [(key, binary)] = entries.items()
    assert result_of(programs.Built(context, setting(7))) == 7
    assert entries[key] is binary
    entries[key] = b"not a binary"
    assert result_of(programs.Built(context, setting(7))) == 7
    assert len(entries[key]) > 100


def test_a_dropped_program_moves_from_the_workspace_to_the_cache(programs, tmp_path, monkeypatch):
    context = choice.open_engine(None, "opencl").driver.context
    if "PoCL" not in context.devices[0].platform.version:
        pytest.skip("only PoCL has a workspace")
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path))
    first = programs.Built(context, setting(11))
    assert result_of(first) == 11
    [folder], key = first._files._folders, first._files._key
    assert folder.is_relative_to(workspace.folder())
    del first
    gc.collect()
    assert result_of(programs.Built(context, setting(12))) == 12
    assert not folder.exists()
    assert cache.read(key)
    again = programs.Built(context, setting(11))
    assert list(folder.rglob("set.*"))  # before any launch
    assert result_of(again) == 11


def test_a_long_source_is_built_in_parts(opencl, monkeypatch):
    monkeypatch.setattr(building, "_MOST_KERNELS_IN_A_PART", 1)
    text = "g (float[90, 80] x) => (y) { a = MatMul(x, u) e = Erf(a) y = MatMul(v, e) }"
    model, x = parse(text, u=random(80, 70), v=random(60, 90)), random(90, 80)
    rep = backend.prepare(model, engine="opencl")
    assert_close(rep.run(x), backend.run_model(model, x, "numpy"))
    [executable] = rep._runtime.executables
    assert len(set(executable._programs.values())) > 1
