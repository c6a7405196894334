import numpy as np
import pytest
from onnx import TensorProto

from onnx_plaidml import Error, backend
from tests.support import assert_close, node_model, parse, run_node

COUNT = 40_000


@pytest.mark.parametrize("like", [False, True])
@pytest.mark.parametrize(
    "op_type, attributes, mean, deviation",
    [
        ("RandomNormal", {"mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomUniform", {"low": -4.0, "high": 2.0}, -1, 3**0.5),
    ],
)
def test_distributions(like, op_type, attributes, mean, deviation):
    if like:
        (y,) = run_node(op_type + "Like", [np.zeros((2, COUNT))], 22, seed=1.0, **attributes)
    else:
        (y,) = run_node(op_type, [], 1, shape=[2, COUNT], seed=1.0, **attributes)
    assert (y.shape, y.dtype) == ((2, COUNT), np.float64 if like else np.float32)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.03)


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_rounding_does_not_reach_the_upper_bound(dtype):
    (y,) = run_node("RandomUniform", [], 22, shape=[COUNT], dtype=dtype, seed=1.0)
    assert 0.99 < float(y.max()) < 1


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.25, 1]), (COUNT, 1))
    (y,) = run_node("Bernoulli", [chances], 15, dtype=TensorProto.BOOL, seed=2.0)
    assert y.dtype == bool
    assert y.mean(axis=0).tolist() == [0, pytest.approx(0.25, abs=0.01), 1]


def test_multinomial_takes_unnormalised_logarithms():
    logits = np.float32([[900, -np.inf, 900 + np.log(3)], [0, 0, 0]])
    (y,) = run_node("Multinomial", [logits], 7, sample_size=COUNT, seed=3.0)
    assert y.dtype == np.int32
    shares = [np.bincount(row) / COUNT for row in y]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], [1 / 3] * 3], atol=0.01)


@pytest.mark.parametrize("seed", [{}, {"seed": -0.5}])
def test_a_seed_repeats_the_series_but_no_run_repeats_the_last(seed):
    model, _ = node_model("RandomNormal", [], 17, shape=[8], **seed)
    reps = [backend.prepare(model, engine="numpy") for _ in range(2)]
    first, second = ([rep.run()[0] for _ in range(2)] for rep in reps)
    assert not np.array_equal(*first)
    assert np.array_equal(first, second) == bool(seed)


def test_each_trip_of_a_loop_draws_anew():
    text = """g () => (float[] all) <int64 n = {5}> {
        all = Loop(n) <body = b (int64 i, bool c) => (bool c, float[1] r) {
            r = RandomUniform <shape = [1], seed = 1.0> ()
        }>
    }"""
    assert len(np.unique(backend.run_model(parse(text), [], engine="numpy")[0])) == 5


def test_scalars():
    assert_close(run_node("Bernoulli", [np.float32(1)], 15), [np.array(1, np.float32)])
    assert_close(run_node("RandomUniformLike", [np.float32(1)], 1, high=0.0), [np.zeros((), "f")])


@pytest.mark.parametrize(
    "op_type, inputs, attributes, complaint",
    [
        ("RandomNormal", [], {"shape": [-1]}, "negative size"),
        ("RandomUniformLike", [np.int64([1])], {}, "expected a float"),
        ("Multinomial", [np.float32([[np.nan, 0]])], {}, "NaN"),
        ("Multinomial", [np.float32([0])], {}, "rank 1"),
    ],
)
def test_misuse_is_refused(op_type, inputs, attributes, complaint):
    with pytest.raises(Error, match=f"{op_type}.*{complaint}"):
        run_node(op_type, inputs, 17, **attributes)
