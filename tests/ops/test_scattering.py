import numpy as np
import pytest

from onnx_plaidml import Error, backend
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    oracle,
    parse,
    random,
    run_node,
)

REDUCTIONS = ["none", "add", "mul", "max", "min"]
TYPES = [np.float32, np.int32, np.float64]


@pytest.mark.parametrize("seed", range(30))
def test_scatter_elements(seed):
    rng, dtype = np.random.default_rng(seed), TYPES[seed % 3]
    x = random(*rng.integers(1, 5, rng.integers(1, 4)), dtype=dtype)
    axis, shape = int(rng.integers(-x.ndim, x.ndim)), rng.integers(1, ints(*x.shape) + 1)
    shape[axis] = rng.integers(7)
    inputs = [x, rng.integers(-x.shape[axis], x.shape[axis], shape), random(*shape, dtype=dtype)]
    assert_like_oracle("ScatterElements", inputs, 18, axis=axis, reduction=REDUCTIONS[seed % 5])


@pytest.mark.parametrize("seed", range(30))
def test_scatter_nd(seed):
    rng, dtype = np.random.default_rng(seed), TYPES[seed % 3]
    x = random(*rng.integers(1, 5, rng.integers(1, 4)), dtype=dtype)
    sizes = ints(*x.shape[: rng.integers(x.ndim) + 1])
    shape = rng.integers(1, 4, rng.integers(3))
    updates = random(*shape, *x.shape[len(sizes) :], dtype=dtype, seed=1)
    inputs = [x, rng.integers(-sizes, sizes, (*shape, len(sizes))), updates]
    assert_like_oracle("ScatterND", inputs, 18, reduction=REDUCTIONS[seed % 5])


def test_first_scatter():
    assert_like_oracle("Scatter", [random(3, 2), ints(2, 0)[None], random(1, 2)], 9)


def test_colliding_updates_follow_sizes(engine):
    model, _ = node_model(
        "ScatterND", [random(1, 1), ints(0)[None], random(1, 1)], 16, reduction="add"
    )
    feeds = [
        {"x0": random(rows, 5), "x1": np.arange(n)[:, None] % 3 - 1, "x2": random(n, 5)}
        for rows, n in [(3, 40), (4, 9), (7, 100)]
    ]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize("reduction", REDUCTIONS[1:3])
def test_bool_adds_and_multiplies_as_logic(reduction):
    inputs = [np.array([True, False, True, False]), ints(0, 1, 2, 3), np.arange(4) < 2]
    assert_like_oracle("ScatterElements", inputs, 16, reduction=reduction)


def test_float16_sums_do_not_stall():
    inputs = [np.float16([2048]), np.zeros(100, np.int64), np.ones(100, np.float16)]
    assert_close(run_node("ScatterElements", inputs, 16, reduction="add"), [np.float16([2148])])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_integer_means_round_down_and_do_not_overflow(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, updates = (
        np.array([high, low, low + 1, 7], dtype),
        np.array([high, high - 1, low, high, low], dtype),
    )
    want = [(3 * high - 1) // 3, (2 * low + high) // 3, (2 * low + 1) // 2, 7]
    got = run_node("ScatterElements", [x, ints(0, 0, 1, 1, 2), updates], 29, reduction="mean")
    assert_close(got, [np.array(want, dtype)])


def test_float_means_survive_an_overflowing_sum():
    x, updates = np.float32([3e38, 3e38, np.inf]), np.float32([3e38, 3e38, -np.inf, -np.inf])
    got = run_node("ScatterElements", [x, ints(0, 1, 1, 2), updates], 29, reduction="mean")
    assert_close(got, [np.float32([3e38, -np.inf, np.nan])])


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 11])])
def test_tensor_scatter(mode, starts):
    cache, update = random(2, 3, 5, 4), random(2, 3, 2, 4)
    want = cache.copy()
    for n, start in enumerate(starts):
        want[n][:, np.arange(start, start + 2) % 5] = update[n]
    assert_close(run_node("TensorScatter", [cache, update, ints(*starts)], 24, mode=mode), [want])


@pytest.mark.parametrize(
    ("operator", "inputs", "complaint"),
    [
        ("ScatterElements", [random(3), ints(3), random(1)], "out of range"),
        ("ScatterElements", [random(3), ints(0), random(2)], "updates has shape"),
        ("ScatterND", [random(3, 2), ints(0, -3)[None], random(1)], "out of range"),
        ("ScatterND", [random(3), ints(0)[None], ints(1)], "one type"),
        ("TensorScatter", [random(1, 4, 2), random(1, 2, 2), ints(3)], "does not fit the cache"),
    ],
)
def test_bad_inputs_name_the_node(operator, inputs, complaint):
    with pytest.raises(Error, match=f"'subject'.*{complaint}"):
        run_node(operator, inputs, 24)


def test_scattering_into_a_concat_spares_a_piece_that_is_read_later(engine):
    text = """g (float[6] x, float[2] u) => (float[12] y, float[6] z) <int64[2] at = {1, 8}> {
        piece = Neg(x)  both = Concat <axis = 0> (piece, piece)
        y = ScatterElements(both, at, u)  top = ReduceMax(y)  z = Add(piece, top)
    }"""
    model, feeds = parse(text), {"x": random(6), "u": random(2)}
    assert_close(backend.run_model(model, feeds, engine=engine), oracle(model, feeds))
