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


@pytest.mark.parametrize("name", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("seed", range(12))
def test_positions_among_ties(name, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 3, rng.integers(1, 7, 3)).astype(["float32", "int32"][seed % 2])
    keepdims, last = rng.integers(2, size=2).tolist()
    assert_like_oracle(name, [x], 13, axis=seed % 6 - 3, keepdims=keepdims, select_last_index=last)


def test_arg_max_of_infinities_and_nan(engine):
    x = np.float32([[-np.inf] * 3, [1, np.nan, np.nan], [0, np.inf, np.inf], [-0.0, 0, -1]])
    assert_close(run_node("ArgMax", [x], 13, engine=engine, axis=1, keepdims=0), [x.argmax(1)])


@pytest.mark.parametrize("seed", range(12))
def test_top_k_among_ties(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 4, rng.integers(1, 9, 3)).astype(["float32", "int64"][seed // 6])
    axis = seed % 6 - 3
    k = ints(rng.integers(0, x.shape[axis] + 1))
    assert_like_oracle("TopK", [x, k], 11, outputs=2, axis=axis, largest=seed % 2)


def test_top_k_takes_its_count_from_an_attribute_before_opset_10():
    assert_like_oracle("TopK", [random(3, 7)], 9, outputs=2, k=3)


@pytest.mark.parametrize(("name", "extra"), [("ArgMax", []), ("TopK", [ints(2)])])
def test_changing_sizes(name, extra):
    options = {"outputs": 1 + len(extra), "constants": range(1, 1 + len(extra))}
    model, _ = node_model(name, [random(4, 3), *extra], 13, axis=0, **options)
    assert_follows_sizes(model, [{"x0": random(n, 3)} for n in (4, 6, 9, 50)], compilations=2)


def test_too_few_cells_are_refused():
    with pytest.raises(ModelError, match="axis 1 is empty"):
        run_node("ArgMax", [random(2, 0)], 13, axis=1)
    with pytest.raises(ModelError, match="cannot take 4 cells"):
        run_node("TopK", [random(3), ints(4)], 11, outputs=2)
