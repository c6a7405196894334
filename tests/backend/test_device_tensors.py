import concurrent.futures
import copy
import gc
import pickle

import numpy as np
import pytest

from onnx_plaidml import InputError, backend
from tests.support import assert_close, ints, oracle, parse, random

APPEND = """g (float[n,c] cache, float[1,c] row) => (float[m,c] longer, float[1,c] sum) {
    longer = Concat<axis = 0>(cache, row)
    sum = ReduceSum(longer, zero) }"""
LARGE = 128 * 1024  # cells; a CPU device works on such arrays in place


@pytest.fixture
def transfers(opencl, monkeypatch):
    """The sizes in bytes of the copies to and from the device."""
    import pyopencl as cl

    sizes, enqueue_copy = [], cl.enqueue_copy

    def counted(queue, target, source, **options):
        sizes.append((target if isinstance(target, np.ndarray) else source).nbytes)
        return enqueue_copy(queue, target, source, **options)

    monkeypatch.setattr(cl, "enqueue_copy", counted)
    return sizes


def appender(engine):
    return backend.prepare(parse(APPEND, zero=ints(0)), engine=engine)


def test_every_result_stays_as_it_was_while_later_runs_use_it(engine):
    rep, rows, caches = appender(engine), random(12, 5), [random(0, 5)]
    for n in range(12):
        results = rep.run([caches[-1], rows[n : n + 1]], on_device=True)
        assert all(isinstance(result, backend.DeviceTensor) for result in results)
        assert (results["longer"].shape, results["longer"].dtype) == ((n + 1, 5), np.float32)
        assert_close(np.asarray(results["sum"]), rows[: n + 1].sum(0, keepdims=True))
        caches.append(results["longer"])
    del rep, results
    gc.collect()
    for n, cache in enumerate(caches):
        np.testing.assert_array_equal(np.asarray(cache), rows[:n])


def test_a_cache_never_visits_the_host(opencl, transfers):
    rep, rows, cache = appender(opencl), random(30, 5), random(30, 5)[:1]
    for n in range(1, 30):
        cache, _ = rep.run([cache, rows[n : n + 1]], on_device=True)
    assert transfers == [rows[0].nbytes] * 30
    np.testing.assert_array_equal(np.asarray(cache), rows)


def test_only_what_a_host_step_reads_leaves_the_device(opencl, transfers):
    text = """g (float[100] x, int64 trips) => (y) {
        wide = Exp(x)
        first = Slice(x, zero, three)
        found = NonZero(first)
        y = Loop(trips, , wide) <body = b (int64 i, bool go, float[100] state) => (on, next) {
            on = Identity(go)
            some = Gather(wide, found)
            sum = ReduceSum<keepdims = 0>(some)
            next = Add(state, sum) }> }"""
    model = parse(text, zero=ints(0), three=ints(3))
    feeds = {"x": random(100), "trips": np.array(4)}
    assert_close(backend.run_model(model, feeds, engine=opencl), oracle(model, feeds))
    assert transfers.count(feeds["x"].nbytes) == 2  # the input and the output


def test_copies_on_the_host_belong_to_the_caller(engine):
    text = "g (float[3] x) => (x, w, y, y, shape) { y = Neg(x) shape = Shape(x) }"
    rep, x = backend.prepare(parse(text, w=random(2)), engine=engine), random(3)
    want = [x.copy(), random(2), -x, -x, ints(3)]
    held = rep.run(x, on_device=True)
    x[:] = 0
    for _ in range(2):
        for results in (list(map(np.asarray, held)), rep.run(held[0])):
            for result, expected in zip(results, want, strict=True):
                assert_close(result, expected)
                result[:] = 9


def test_host_steps_and_other_engines_accept_device_tensors(engine):
    x = np.array([0, 2, 0, 3], np.float32)
    [held] = backend.prepare(parse("g (float[4] x) => (y) { y = Neg(x) }"), engine=engine).run(
        x, on_device=True
    )
    text = """g (float[4] x, double[4] wide, seq(float[4]) list) => (found, y, first) {
        found = NonZero(x)  y = Abs(wide)  first = SequenceAt(list, zero) }"""
    rep = backend.prepare(parse(text, zero=np.array(0)), engine="numpy")
    assert_close(rep.run([held, held, [held]]), [ints(1, 3)[None], x.astype(float), -x])
    for other in (copy.deepcopy(held), pickle.loads(pickle.dumps(held))):
        assert_close(np.asarray(other), -x)
    with pytest.raises(ValueError, match="only be copied"):
        np.asarray(held, copy=False)
    with pytest.raises(InputError, match=r"'row' must have shape \[1, 'c'\], but has \[4\]"):
        appender("numpy").run([random(2, 4), held])


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_any_type_and_rank_0_and_empty_tensors_can_stay(dtype, engine):
    text = f"g ({dtype}[n] x) => (y, first) {{ y = Concat<axis = 0>(x, x) first = Size(x) }}"
    rep, x = backend.prepare(parse(text), engine=engine), random(3, dtype=dtype)
    once = rep.run(x, on_device=True)
    assert_close(rep.run(once[0]), [np.tile(x, 4), np.array(6)])
    assert_close(list(map(np.asarray, rep.run(x[:0], on_device=True))), [x[:0], np.array(0)])


def test_large_arrays_are_right_and_unshared_however_they_lie_in_memory(opencl, transfers):
    text = f"g (float[{LARGE}] a, float[{LARGE}] b) => (y) {{ y = Sub(a, b) }}"
    rep = backend.prepare(parse(text), engine=opencl)
    a, b = random(LARGE), random(LARGE + 1)[1:]
    [first] = rep.run([a, b])
    transfers.clear()
    [second] = rep.run([first, b])
    if rep._runtime.engine.device.kind == "CPU":
        assert transfers == [b.nbytes]  # results are aligned, so they are written and read in place
    assert_close(rep.run([first, first])[0], np.zeros_like(a))
    assert_close(rep.run([first[::-1], second])[0], first[::-1] - second)
    assert_close([first, second], [a - b, a - b - b])
    first[:] = 1
    first.flags.writeable = False
    assert_close(rep.run([first, second])[0], 1 - second)


def test_threads_keep_their_own_caches(engine):
    rep = appender(engine)

    def fill(seed):
        rows, cache = random(40, 5, seed=seed), random(0, 5)
        for row in rows:
            cache, _ = rep.run([cache, row[None]], on_device=True)
        np.testing.assert_array_equal(np.asarray(cache), rows)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
