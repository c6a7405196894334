import numpy as np
import pytest

from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)


@pytest.mark.parametrize("axis", range(-3, 3))
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_one_hot(axis, dtype):
    indices, depth = random(3, 4, dtype=np.int64).astype(dtype), np.array(5.5).astype(dtype)
    assert_like_oracle("OneHot", [indices, depth, np.float32([-1, 3])], 11, axis=axis)


def test_one_hot_wraps_negative_indexes_only_from_version_11():
    inputs = [ints(-1, 1), ints(2), ints(0, 1)]
    assert_close(run_node("OneHot", inputs, 9), [np.array([[0, 0], [0, 1]])])
    assert_close(run_node("OneHot", inputs, 11), [np.array([[0, 1], [0, 1]])])


def test_one_hot_follows_its_depth():
    model, feeds = node_model("OneHot", [ints(1, -2, 4), ints(3), ints(0, 1)], 11)
    assert_follows_sizes(model, [feeds | {"x1": ints(n)} for n in range(2, 7)], compilations=2)


@pytest.mark.parametrize("k", [-4, -1, 0, 2])
def test_eye_like(k):
    assert_like_oracle("EyeLike", [random(3, 4)], 9, k=k)
    assert_like_oracle("EyeLike", [random(4, 3)], 9, k=k, dtype=7)


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu_follows_sizes_and_k(upper):
    model, _ = node_model("Trilu", [random(1, 1, 1), np.array(0)], 14, upper=upper)
    feeds = [{"x0": random(2, 9 + k, 7 - k), "x1": np.array(k)} for k in range(-7, 6)]
    assert_follows_sizes(model, feeds, compilations=2)


def test_trilu_with_extreme_values():
    x = np.full((2, 2), np.inf, np.float32)
    assert_close(run_node("Trilu", [x], 14), [np.triu(x)])
    assert_close(run_node("Trilu", [x, np.array(2**63 - 1)], 14, upper=0), [x])
