"""The two loops that launch a module's kernels: the native one, and the one in Python."""

import collections
import ctypes
import dataclasses
import signal
import sys

import numpy as np
import pytest

from onnx_plaidml import DeviceError, backend, dtypes, tile
from onnx_plaidml.compiler.ir.module import Repetition
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines.runtime.profile import profile
from tests.engines.gpu import checks
from tests.faults.child import call
from tests.support import assert_close, node_model, parse, random

cl = pytest.importorskip("pyopencl")

from onnx_plaidml.engines.opencl import loader, native_loop  # noqa: E402

pytestmark = pytest.mark.usefixtures("opencl")

ROTATION = np.roll(np.eye(8, dtype=np.float32), 1, 1)


@pytest.fixture(params=["native", "plain"])
def loop(request, monkeypatch, require_engine):
    if request.param == "plain":
        monkeypatch.setattr(native_loop, "loop_code", lambda: None)
    else:
        require_engine("native")


@pytest.fixture
def driver(native, monkeypatch):
    """Stands between the native loop and the driver. `answers` may give a status instead."""

    class Driver:
        def __init__(self):
            self.events, self.answers = [], lambda launch: None

    size, pointer, number = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_uint
    signature = ctypes.CFUNCTYPE(
        ctypes.c_int, pointer, pointer, number, size, size, size, number, pointer, pointer
    )
    real, spy = signature(loader.address_of("clEnqueueNDRangeKernel")), Driver()

    @signature
    def enqueue(*arguments):
        spy.events.append(arguments[-1])
        return spy.answers(len(spy.events)) or real(*arguments)

    code = native_loop.loop_code()
    monkeypatch.setattr(code, "routines", [code.routines[0], ctypes.cast(enqueue, pointer).value])
    yield spy


def rotations(count):
    """So many kernels, each of which also reads the input."""
    layers = " ".join(f"p{n} = MatMul(x{n}, w)  x{n + 1} = Add(p{n}, x0)" for n in range(count))
    model = parse(f"g (float[n, 8] x0) => (x{count}) {{ {layers} }}", w=ROTATION)
    with checks.scheduled_for(gpu_target()):
        rep = backend.prepare(model)
    for rows in (5, 6, 7):
        assert_rotates(rep, count, rows)
    return rep


def assert_rotates(rep, count, rows):
    x = random(rows, 8)
    assert_close(rep.run(x), [sum(np.roll(x, n, 1) for n in range(count + 1))])


def calls_in(run):
    calls = collections.Counter()
    sys.setprofile(lambda frame, event, function: calls.update([event]))
    try:
        run()
    finally:
        sys.setprofile(None)
    return calls["call"] + calls["c_call"]


def test_python_does_nothing_for_each_kernel(native):
    def calls(count):
        rep, x, longer = rotations(count), random(7, 8), random(9, 8)
        assert max(each.kernel_count for each in rep._runtime.executables) >= count
        kept = backend.prepare(parse("g (float[7, 8] x) => (y) { y = Neg(x) }"), rep.device)
        [held] = kept.run(x, on_device=True)
        rep.run(held)
        return [calls_in(lambda feed=feed: rep.run(feed)) for feed in (held, x, longer)]

    assert calls(3) == calls(12)


def test_no_launch_has_an_event(driver):
    rep = rotations(3)
    driver.events.clear()
    assert_rotates(rep, 3, 7)
    assert driver.events == [None] * 3


def test_a_profile_times_each_launch_and_sizes_may_change_around_it(loop):
    rep = rotations(3)
    for rows in (300, 4):
        times = profile(rep._runtime.executables, lambda: assert_rotates(rep, 3, rows))  # noqa: B023
        assert len(times) == 3
        assert_rotates(rep, 3, rows)
        assert_rotates(rep, 3, 700 - rows)
        profile(rep._runtime.executables, lambda: assert_rotates(rep, 3, 700 - rows))  # noqa: B023


@pytest.fixture
def recurrence():
    """A function that runs a layer of so many steps, beside the interpreter."""

    def inputs(steps, batch):
        return [random(steps, batch, 3), random(1, 4, 3), random(1, 4, 4) / 4]

    model, _ = node_model("RNN", inputs(2, 2), 14, constants=(1, 2), outputs=2, hidden_size=4)
    reference = backend.prepare(model, "numpy")
    with checks.scheduled_for(gpu_target()):
        rep = backend.prepare(model)

    def check(steps, batch):
        x = inputs(steps, batch)[0]
        assert_close(rep.run(x), reference.run(x))

    for steps in (5, 6, 7):
        check(steps, steps - 2)
    return check


def test_trips_and_work_items_follow_the_sizes_down_to_none(loop, recurrence):
    for steps, batch in [(9, 2), (1, 200), (0, 3), (4, 0), (2, 1)]:
        recurrence(steps, batch)


def nested_scans():
    """Each of the two counters reaches the innermost kernel."""
    x = tile.placeholder("x", [3], dtypes.INT64)

    def outer(i, state):
        inner = tile.scan(4, state, lambda j, cells: cells * 2 + i * 10 + j)
        return tile.reshape(tile.narrow(inner, 0, 4, 1), [3])

    return tile.Program((x,), (tile.scan(3, x, outer),))


def test_a_long_loop_is_cut_into_parts_without_losing_a_step(native, monkeypatch):
    for most in (1, 2, 3, 2048):
        monkeypatch.setattr(native_loop, "_MOST_AT_ONCE", most)
        executable = checks.engine_for(gpu_target()).compile(nested_scans())
        [outer] = (step for step in executable.module.steps if isinstance(step, Repetition))
        assert any(isinstance(step, Repetition) for step in outer.body)
        history = [np.int64([1, 2, 3])]
        for i in range(3):
            history.append(16 * history[-1] + 150 * i + 11)
        assert_close(executable.run([history[0]], {}), [np.stack(history)])


def test_ctrl_c_ends_a_long_loop_early_and_the_next_run_starts_afresh(
    driver, recurrence, monkeypatch
):
    """Python raises it when it next has control, which it needs to place a marker."""
    driver.events.clear()
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(cl, "enqueue_marker", lambda _: signal.raise_signal(signal.SIGINT))
        recurrence(20_000, 2)
    assert 0 < len(driver.events) < 5000
    recurrence(5, 2)


def test_a_refusal_is_an_error_and_the_next_run_works(driver):
    rep = rotations(3)
    driver.events.clear()
    driver.answers = {2: cl.status_code.INVALID_KERNEL_ARGS}.get
    with pytest.raises(DeviceError, match="clEnqueueNDRangeKernel failed: INVALID_KERNEL_ARGS"):
        rep.run(random(7, 8))
    assert len(driver.events) == 2
    assert_rotates(rep, 3, 7)


def test_a_launch_that_lacked_memory_is_tried_again(driver):
    rep = rotations(3)
    driver.events.clear()
    driver.answers = {2: cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE}.get
    assert_rotates(rep, 3, 40)
    assert len(driver.events) == 3


def test_an_argument_that_is_refused_or_does_not_fit_is_an_error(loop):
    rep = rotations(3)
    module = max(rep._runtime.executables, key=lambda each: len(each.module.examples)).module
    first, engine = module.launches[0], rep._runtime.engine
    assert first.sizes and not first.has_long_indexes
    surplus = dataclasses.replace(first, sizes=(*first.sizes, 1))
    with pytest.raises(DeviceError, match="clSetKernelArg failed: INVALID_ARG_INDEX"):
        engine.load(dataclasses.replace(module, steps=[surplus]))
    executable = engine.load(module)
    with pytest.raises(OverflowError):
        executable._queue.resize(lambda size: 2**31)


def run_without_llvmlite():
    sys.modules["llvmlite"] = None
    model, x = parse("g (float[3] x) => (y) { y = Neg(x) }"), random(3)
    assert_close(backend.run_model(model, x, engine="opencl"), [-x])
    assert native_loop.loop_code() is None


@pytest.mark.slow
def test_llvmlite_is_not_needed():
    call(run_without_llvmlite)
