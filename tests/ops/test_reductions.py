import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)

KINDS = ["Sum", "Max", "Min", "Mean", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(9))
def test_reductions_match_onnxruntime(kind, seed):
    rng = np.random.default_rng(seed)
    rank, opset = rng.integers(1, 5), [11, 13, 18][seed % 3]
    dtype = "int32" if seed > 5 and "Log" not in kind else "float32"
    x = random(*rng.integers(1, 4, rank), dtype=dtype)
    x = abs(x) if kind == "LogSum" else x.clip(-2, 2)
    axes = rng.permutation(rank)[: rng.integers(0, rank + 1)] - rank * (seed % 2)
    options = {"keepdims": int(rng.integers(2))}
    if opset >= (13 if kind == "Sum" else 18):
        assert_like_oracle(f"Reduce{kind}", [x, axes], opset, **options)
    else:
        assert_like_oracle(f"Reduce{kind}", [x], opset, axes=axes.tolist() or None, **options)


@pytest.mark.parametrize(
    ("kind", "function"),
    [("Mean", np.copy), ("L2", np.abs), ("SumSquare", np.square), ("LogSumExp", np.copy)],
)
def test_no_axes_leaves_the_elementwise_steps(kind, function):
    x = random(2, 3)
    assert_close(run_node(f"Reduce{kind}", [x], 18, noop_with_empty_axes=1), [function(x)])


@pytest.mark.parametrize(
    ("kind", "want"),
    [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf), ("LogSumExp", -np.inf)],
)
def test_an_empty_set(kind, want):
    (y,) = run_node(f"Reduce{kind}", [random(2, 0), ints(1)], 18)
    assert_close(y, np.full((2, 1), want, np.float32))


def test_log_sum_exp_at_the_extremes(engine):
    inf = np.inf
    x = np.float32([[1e4, 1e4], [-1e4, -1e4], [-inf, -inf], [inf, 1], [np.nan, 0], [0, -30]])
    (y,) = run_node("ReduceLogSumExp", [x], 13, engine=engine, axes=[1], keepdims=0)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, np.logaddexp(*x.T), rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "x", "want"),
    [
        ("Mean", np.full(70000, 6e4, np.float16), 6e4),
        ("L2", np.float16([3e3, 4e3]), 5e3),
        ("Mean", np.full(3, 2**31 - 1, np.int32), 2**31 - 1),
        ("Sum", ints(2**60, 1), 2**60 + 1),
    ],
)
def test_sums_are_wide_enough(kind, x, want):
    assert_close(run_node(f"Reduce{kind}", [x], 18), [np.array([want], x.dtype)])


def test_the_mean_follows_changing_sizes(engine):
    model, _ = node_model("ReduceMean", [random(2, 3, 4)], 13, axes=[0, 2])
    feeds = [{"x0": random(n, 3, n + 2)} for n in (2, 5, 9, 40)]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


def test_an_axis_out_of_range_is_refused():
    with pytest.raises(ModelError, match="axis 2 is out of range"):
        run_node("ReduceSum", [random(2, 3), ints(2)], 13)
