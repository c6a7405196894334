"""The library as a guest in a server's process."""

import atexit
import contextlib
import gc
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from onnx_plaidml import DeviceError, Error, backend
from tests.faults import child
from tests.faults.child import call, cap, linux_only, posix_only
from tests.support import assert_close, parse, random

X = np.float32([1, 2, 3])
NEGATION = parse("g (float[n] x) => (y) { y = Neg(x) }")


def fork_while_a_thread_works(engine):
    rep, stop = backend.prepare(NEGATION, engine=engine), threading.Event()
    kept = rep.run(X, on_device=True)[0]

    def work():
        while not stop.is_set():
            rep.run(X)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    uses = [
        lambda: rep.run(X)[0],
        lambda: rep.run(np.tile(X, 2))[0][:3],
        lambda: np.asarray(kept),
        lambda: backend.run_model(NEGATION, X, engine=engine)[0],
    ]
    [family] = rep._plan.steps[0]._families.values()
    compiling = family._lock("compiling")
    for use in uses:
        compiling.acquire()  # as another thread might have
        if not (pid := os.fork()):
            signal.alarm(60)
            refused = pytest.raises(DeviceError, match=r"forked.*spawn")
            with refused if engine == "opencl" else contextlib.nullcontext():
                assert_close(use(), -X)
            assert_close(backend.run_model(NEGATION, X, "numpy"), [-X])
            sys.exit()
        compiling.release()
        status = os.waitpid(pid, 0)[1]
        if status:
            stop.set()
        assert status == 0
    stop.set()
    worker.join()
    for use in uses:
        assert_close(use(), -X)


def fork_before_first_use():
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
    assert_close(backend.run_model(NEGATION, X, engine="opencl"), [-X])


@posix_only
@pytest.mark.parametrize("name", ["numpy", "native", "opencl"])
def test_a_forked_child_works_or_is_told_why_not_and_the_parent_goes_on(name, require_engine):
    call(fork_while_a_thread_works, require_engine(name))


@posix_only
def test_a_fork_before_the_first_model_is_harmless(opencl):
    call(fork_before_first_use)


def endless_loop(engine):
    model = parse(
        """g (float[3] x, int64 trips) => (y) {
            y = Loop(trips, "", x) <body = b (int64 i, bool go, float[3] a) => (bool on, float[3] c)
                { on = Identity(go)  c = Neg(a) }>
        }"""
    )
    rep = backend.prepare(model, engine=engine)
    assert_close(rep.run([X, 3]), [-X])
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            print("started", flush=True)
            rep.run([X, 2**62])
        assert_close(rep.run([X, 3]), [-X])


def long_compilation():
    """Many different kernels."""
    layers = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(40))
    weights = {f"w{n}": random(64 + n, 65 + n) for n in range(40)}
    model = parse(f"g (float[70, 64] x0) => (x40) {{ {layers} }}", **weights)

    def announce(done, total):
        if done == 1:
            print("started", flush=True)

    from onnx_plaidml.plan import Runtime

    Runtime._progress = lambda *_: contextlib.nullcontext(announce)
    with pytest.raises(KeyboardInterrupt):
        backend.prepare(model, engine="opencl")
    assert_close(backend.run_model(NEGATION, X, engine="opencl"), [-X])


def press_ctrl_c(process):
    """A terminal sends it to the whole process group."""
    os.killpg(process.pid, signal.SIGINT)


@posix_only
def test_ctrl_c_ends_an_endless_loop_and_the_next_run_works(engine):
    process = child.start(endless_loop, engine)
    for press in range(5):
        assert process.stdout.readline() == "started\n"
        time.sleep(0.01 + press / 77)
        press_ctrl_c(process)
    child.finish(process)


def test_dropping_a_device_tensor_runs_no_python_that_could_swallow_a_ctrl_c(generating):
    tensors = list(backend.prepare(NEGATION, engine=generating).run(X, on_device=True))
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    tensors.clear()
    sys.setprofile(None)
    assert "c_call" in events and "call" not in events


@posix_only
def test_ctrl_c_ends_a_compilation_even_while_the_driver_runs_a_linker(opencl, tmp_path):
    process = child.start(long_compilation, ONNX_PLAIDML_CACHE_DIR=tmp_path)
    assert process.stdout.readline() == "started\n"
    deadline = time.monotonic() + 2  # not every driver starts one
    while not psutil.Process(process.pid).children() and time.monotonic() < deadline:
        pass
    press_ctrl_c(process)
    child.finish(process)


def keep_signals_and_variables():
    numbers, caught = [signal.SIGUSR1, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP], []
    for number in numbers:
        signal.signal(number, lambda number, _: caught.append(number))
    variables = dict(os.environ)
    backend.run_model(NEGATION, X, engine="opencl")
    for number in numbers:
        signal.raise_signal(number)
    assert caught == numbers
    assert dict(os.environ) == variables
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])


@posix_only
def test_the_driver_leaves_the_signal_handlers_and_the_environment_alone(opencl, tmp_path):
    call(keep_signals_and_variables, ONNX_PLAIDML_CACHE_DIR=tmp_path)


def fail_to_allocate(engine):
    model = parse(
        """g (float[n, 1] x) => (y) {
            t = Transpose(x)  all = Add(x, t)  s = Softmax<axis = 0>(all)  y = MatMul(s, s)
        }"""
    )
    rep, inputs = backend.prepare(model, engine=engine), [random(n, 1) for n in (5, 7, 9)]
    expected = [rep.run(x)[0] for x in inputs]
    cap(300 * 2**20)
    for n in (9_000, 12_000):
        with pytest.raises(Error, match=r"node '.*(allocate|bytes)"):
            rep.run(random(n, 1))
        assert_close([rep.run(x)[0] for x in inputs], expected, 0)


@linux_only
def test_the_run_after_a_failed_allocation_works(engine):
    if backend.prepare(NEGATION, engine=engine)._runtime.engine.device.kind != "CPU":
        pytest.skip("the cap does not cover a GPU's memory")
    call(fail_to_allocate, engine)


def test_a_run_that_the_driver_fails_gives_its_buffers_back(opencl, monkeypatch):
    """A GPU's driver allocates at the launch, and would fail again on the same large buffers."""
    from onnx_plaidml.engines.opencl.queue import OpenCLQueue

    model = parse("g (float[n, 8] x) => (y) { p = MatMul(x, w) y = MatMul(p, w) }", w=random(8, 8))
    rep = backend.prepare(model, engine=opencl)
    expected = [rep.run(random(n, 8)) for n in (5, 6)][-1]
    storage, buffers = rep._runtime.engine._storage, []
    allocate, launch = storage.allocate, OpenCLQueue.launch

    def launch_if_there_is_room(*arguments):
        if any(buffer.size > 100_000 and sys.getrefcount(buffer) > 3 for buffer in buffers):
            raise MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")
        return launch(*arguments)

    monkeypatch.setattr(storage, "allocate", lambda *a: buffers.append(allocate(*a)) or buffers[-1])
    monkeypatch.setattr(OpenCLQueue, "launch", launch_if_there_is_room)
    with pytest.raises(DeviceError, match="ALLOCATION_FAILURE"):
        rep.run(random(5000, 8))
    assert_close(rep.run(random(6, 8)), expected, 0)


def prepare_and_drop(engine, count, shapes):
    process = psutil.Process()

    def held():
        for _ in range(3):  # one pass may only free what holds the next garbage
            gc.collect()
        handles = process.num_fds() if os.name == "posix" else process.num_handles()
        buffers = sum(type(o).__name__ in ("Weights", "Graph", "Plan") for o in gc.get_objects())
        return np.array([buffers, handles, process.num_threads(), len(gc.get_objects())])

    for number in range(count + shapes):
        if number == shapes:
            before = held()
        rows = 2 + number % shapes
        text = f"g (float[{rows}, 256] x) => (y) {{ p = MatMul(x, w) y = Relu(p) }}"
        model = parse(text, w=random(256, 256, seed=number))
        backend.prepare(model, engine=engine).run(random(rows, 256), on_device=number % 2)
    growth = held() - before
    assert all(growth <= [0, 0, 0, count // 2]), growth
    assert before[0] == 0


@pytest.mark.parametrize("shapes", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_dropped_models_leave_nothing_behind(engine, shapes):
    call(prepare_and_drop, engine, 200, shapes)


def exit_while_in_use(engine):
    global rep, kept
    rep = backend.prepare(NEGATION, engine=engine)
    rep.cycle, kept = rep, rep.run(X, on_device=True)

    def run_for_ever():
        while True:
            rep.run(X)

    def compile_for_ever():
        for size in itertools.count(2):
            backend.prepare(NEGATION, engine=engine, dimensions={"n": size})

    for work in (run_for_ever, compile_for_ever):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.1)


def work_after_the_main_thread(engine):
    layers = " ".join(f"x{n + 1} = Add(x{n}, w{n})" for n in range(20))
    weights = {f"w{n}": X for n in range(20)}
    model = parse(f"g (float[3] x0) => (x20) {{ {layers} }}", **weights)

    def work():
        threading.main_thread().join()
        print(backend.run_model(model, X, engine=engine)[0][0])

    due = threading.Event()
    daemon = threading.Thread(target=lambda: (due.wait(), work()), daemon=True)
    daemon.start()
    atexit.register(lambda: (due.set(), daemon.join()))
    threading.Thread(target=work).start()


def test_threads_and_exit_handlers_may_outlast_the_main_thread(generating):
    assert call(work_after_the_main_thread, generating).split() == ["21.0", "21.0"]


def test_the_interpreter_exits_cleanly_with_a_model_in_use(generating, tmp_path):
    call(exit_while_in_use, generating, TMPDIR=tmp_path)
    assert not list(tmp_path.iterdir())
