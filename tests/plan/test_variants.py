"""How often a segment compiles, and what it keeps."""

import gc
import tracemalloc

import numpy as np
import pytest

from onnx_plaidml import InputError, ModelError, backend
from onnx_plaidml.plan import family as families
from onnx_plaidml.plan.runtime import Runtime
from tests.support import assert_close, assert_follows_sizes, ints, parse, random

ATTENTION = """g (float[batch,length,16] x, float[batch,past,16] cache) => (y, keys) {
    keys = Concat<axis = 1>(cache, x)
    shape = Shape(keys)
    total = Gather(shape, one)
    cached = Shape(cache)
    past = Gather(cached, one)
    columns = Range(zero, total, one)
    positions = Range(past, total, one)
    rows = Unsqueeze(positions, last)
    visible = LessOrEqual(columns, rows)
    queries = MatMul(x, w)
    turned = Transpose<perm = [0, 2, 1]>(keys)
    scores = MatMul(queries, turned)
    masked = Where(visible, scores, hidden)
    weights = Softmax(masked)
    y = MatMul(weights, keys) }"""


def attention():
    scalars = {"zero": np.array(0), "one": np.array(1), "hidden": np.array(-np.inf, np.float32)}
    return parse(ATTENTION, last=ints(-1), w=random(16, 16) / 16, **scalars)


def step(length, past, batch=1):
    return {"x": random(batch, length, 16), "cache": random(batch, past, 16, seed=1)}


def variants_of(rep):
    [only] = rep._plan.steps
    return [variant for family in only._families.values() for variant in family.variants]


def test_a_prompt_and_its_decoding_steps_compile_once(engine):
    feed_sets = [step(4, 0), *(step(1, past) for past in range(4, 40))]
    assert_follows_sizes(attention(), feed_sets, engine=engine, compilations=1)


def test_sizes_that_were_equal_by_chance_come_apart():
    feed_sets = [step(n, n, n) for n in (2, 3, 4)] + [step(5, 3, 3), step(2, 6, 4), step(7, 2, 5)]
    assert_follows_sizes(attention(), feed_sets, compilations=1)


def test_a_mask_is_built_on_the_device_from_vectors(monkeypatch):
    programs, compile_program = [], Runtime.compile
    monkeypatch.setattr(
        Runtime, "compile", lambda *call: programs.append(call[1]) or compile_program(*call)
    )
    assert_follows_sizes(attention(), [step(3, 2), step(5, 4)])
    tables = [x for x in programs[-1].inputs if x.name.startswith("table")]
    assert tables
    assert all(sum(size != 1 for size in table.shape) <= 1 for table in tables)


def test_variants_and_models_share_their_weights(on_cpu):
    def weights_of(rep):
        return [{id(w) for w in variant.executable._weights} for variant in variants_of(rep)]

    model = parse("g (float[n,24] x) => (y) { y = MatMul(x, w) }", w=random(24, 48))
    first, second = (backend.prepare(model, engine=on_cpu) for _ in range(2))
    first.specialise(random(96, 24))
    for rep, rows in ((first, 192), (second, 96)):
        rep.run(random(rows, 24))
    specialised, general = weights_of(first)
    assert specialised
    assert specialised == general == weights_of(second)[0]
    weights = first._runtime.engine._storage._weights
    del first, second, rep
    gc.collect()
    assert specialised.isdisjoint(map(id, weights.values()))


def test_weights_that_differ_in_one_cell_are_not_shared(on_cpu):
    text, reps = "g (float[4099] x) => (y) { y = Add(x, w) }", []
    for weights in np.eye(3, 4099, 1, np.float32):
        reps.append((backend.prepare(parse(text, w=weights), engine=on_cpu), weights))
    for rep, weights in reps:
        assert_close(rep.run(np.zeros(4099))[0], weights)


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_the_variants_of_a_segment_are_bounded(kind, dtype):
    text = f"g ({kind} start) => (y) {{ y = Range(start, end, one) }}"
    rep = backend.prepare(parse(text, end=dtype(40), one=dtype(1)), engine="numpy")
    for n in (*range(2 * families.MAX_VARIANTS), 0, 1):
        assert_close(rep.run(np.array(n + 0.5, dtype))[0], np.arange(n + 0.5, 40, dtype=dtype))
    assert len(variants_of(rep)) == families.MAX_VARIANTS


def test_memory_is_flat_over_random_lengths(on_cpu):
    rep = backend.prepare(attention(), engine=on_cpu, specialise=False)
    rng = np.random.default_rng(0)

    def memory_after(runs):
        for length, past in rng.integers(2, 60, (runs, 2)).tolist():
            rep.run(step(length, past))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    memory_after(20)
    tracemalloc.start()
    try:
        full = memory_after(300)
        assert memory_after(300) - full < 30_000
    finally:
        tracemalloc.stop()
    assert rep._runtime.compilations <= 3


@pytest.mark.parametrize(
    "dimensions",
    [
        {"batch": 2, "length": 3, "past": 5},
        {"x": (2, 3, 16), "cache": np.array([2, 5, 16])},
        {"batch": np.int64(2), "past": 5, "x": [2, 3, 16]},
    ],
)
def test_pinned_dimensions_compile_in_prepare_and_admit_no_others(dimensions):
    rep = backend.prepare(attention(), engine="numpy", dimensions=dimensions)
    assert [info.shape for info in rep.inputs] == [(2, 3, 16), (2, 5, 16)]
    assert rep._runtime.compilations == 1
    assert_close(rep.run(step(3, 5, 2)), backend.run_model(attention(), step(3, 5, 2), "numpy"))
    assert rep._runtime.compilations == 1
    with pytest.raises(InputError, match=r"'x' must have shape \[2, 3, 16\]"):
        rep.run(step(4, 5, 2))


def test_dimensions_that_are_not_pinned_stay_open():
    rep = backend.prepare(attention(), engine="numpy", dimensions={"batch": 1})
    assert [rep.run(step(n, 2))[0].shape for n in (3, 4)] == [(1, 3, 16), (1, 4, 16)]


@pytest.mark.parametrize(
    ("dimensions", "complaint"),
    [
        ({"bacth": 1}, r"no dimension 'bacth' to pin; it has \['batch', 'length', 'past'\]"),
        ({"y": (1, 2)}, "no input 'y'"),
        ({"batch": -1}, "cannot be pinned to -1"),
        ({"batch": 1.5}, "cannot be pinned to 1.5"),
        ({"batch": "1"}, "cannot be pinned to '1'"),
        ({"x": (1, 2, 17)}, r"'x' must have shape \['batch', 'length', 16\]"),
        ({"x": (1, 2, 16), "batch": 2}, r"'x' must have shape \[2, 'length', 16\]"),
        ([1, 2], "must be a dict"),
    ],
)
def test_a_bad_pin_is_explained(dimensions, complaint):
    with pytest.raises(InputError, match=complaint):
        backend.prepare(attention(), engine="numpy", dimensions=dimensions)


def test_a_fault_of_the_model_is_not_blamed_on_agreeing_inputs():
    text = "g (float[n,2] a, float[n,3] b) => (y) { y = Add(a, b) }"
    with pytest.raises(ModelError, match="do not broadcast"):
        backend.run_model(parse(text), [random(4, 2), random(4, 3)], "numpy")


def test_a_float16_normalisation_written_out_follows_its_length(engine):
    text = """g (float16[1,n,64] x) => (y) {
        mean = ReduceMean<axes = [-1]>(x)
        centred = Sub(x, mean)
        squares = Mul(centred, centred)
        variance = ReduceMean<axes = [-1]>(squares)
        spread = Sqrt(variance)
        y = Div(centred, spread) }"""
    feed_sets = [{"x": random(1, n, 64, dtype=np.float16)} for n in (9, 30, 5)]
    assert_follows_sizes(parse(text), feed_sets, engine=engine, compilations=2)
