"""What keeps a start short: threads that build, few imports, and no driver that is not needed."""

import gc
import os
import sys
import threading
from types import SimpleNamespace

import pytest

from onnx_plaidml import backend, collector, parallel
from onnx_plaidml.engines import gpu_signs
from onnx_plaidml.engines.gpu_signs import rule_out_a_gpu
from onnx_plaidml.engines.native import jit
from onnx_plaidml.engines.runtime import building
from tests.faults import child
from tests.faults.child import linux_only, posix_only
from tests.startup.models import assert_right, layered
from tests.support import assert_close, parse, random


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)


def test_threads_give_results_in_order_and_the_first_error(two_cores):
    assert parallel.in_threads(abs, range(-50, 0)) == list(range(50, 0, -1))
    with pytest.raises(KeyError, match="3"):
        parallel.in_threads(dict.fromkeys(range(3)).__getitem__, range(50))


def test_the_caller_does_the_work_if_no_thread_starts(two_cores, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert parallel.in_threads(abs, [-1, -2]) == [1, 2]


def run_two_kernels(size):
    w, x = random(size, 64), random(4000, size)
    model = parse("g (float[n, k] x) => (a, b) { a = MatMul(x, w) b = Neg(x) }", w=w)
    assert_close(backend.run_model(model, x, engine="native"), [x @ w, -x])


def test_llvm_emits_parts_at_the_same_time(native, two_cores, monkeypatch):
    run_two_kernels(40)  # so that the pool's own code is built
    function = jit.llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory
    emit, both_inside, threads = function._cfn, threading.Barrier(2, timeout=60), set()

    def emit_beside_another(*arguments):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            both_inside.wait()
        return emit(*arguments)

    monkeypatch.setattr(building, "_MOST_KERNELS_IN_A_PART", 1)
    monkeypatch.setattr(function, "_cfn", emit_beside_another)
    run_two_kernels(41)
    assert len(threads) == 2


def fork_while_threads_build():
    parallel.cores, building._MOST_KERNELS_IN_A_PART = lambda: 2, 1
    run_two_kernels(39)
    builder = threading.Thread(target=lambda: [run_two_kernels(n) for n in range(40, 60)])
    builder.start()
    for size in range(60, 66):
        while builder.is_alive() and not jit._emitting:
            builder.join(0.001)
        if not (pid := os.fork()):
            run_two_kernels(size)
            os._exit(len(jit._emitting))
        assert os.waitpid(pid, 0)[1] == 0
    builder.join()


@posix_only
@pytest.mark.slow
def test_a_fork_waits_for_the_threads_in_llvm(native):
    child.call(fork_while_threads_build)


def start_and_list_modules():
    assert_right(backend.prepare(layered(), "CPU"))
    print(*sys.modules)


def test_a_warm_start_imports_no_schedule(native):
    assert_right(backend.prepare(layered(), "CPU"))
    modules = child.call(start_and_list_modules).split()
    assert "onnx_plaidml.engines.native.engine" in modules
    assert not [name for name in modules if ".schedules" in name or name == "pyopencl"]


@linux_only
@pytest.mark.parametrize(
    ("name", "text", "is_ruled_out"),
    [
        ("dev/nvme0n1", "", True),
        ("etc/OpenCL/vendors/pocl.icd", "libpocl.so.2", True),
        ("etc/OpenCL/vendors/maker.icd", "libmaker.so", False),
        *((f"dev/{name}", "", False) for name in ("dri", "nvidia0", "kfd", "dxg", "mali0")),
        ("OCL_ICD_FILENAMES", "libmaker.so", False),
    ],
)
def test_any_sign_of_a_gpu_starts_the_drivers(tmp_path, monkeypatch, name, text, is_ruled_out):
    monkeypatch.setattr(gpu_signs, "os", SimpleNamespace(environ={name: text}))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert not rule_out_a_gpu(tmp_path)  # nothing can be told without /dev
    (tmp_path / "dev").mkdir()
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    assert rule_out_a_gpu(tmp_path) == is_ruled_out


def test_the_collector_is_left_as_the_program_set_it():
    usual = gc.get_threshold()
    with collector.seldom(), collector.seldom():
        assert gc.get_threshold()[0] > usual[0]
    assert gc.get_threshold() == usual
    try:
        with collector.seldom():
            gc.set_threshold(123)
        assert gc.get_threshold()[0] == 123
    finally:
        gc.set_threshold(*usual)
