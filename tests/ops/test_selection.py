import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import InputError
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    parse,
    random,
    run_node,
)


@pytest.mark.parametrize("shape", [(7,), (3, 4), (2, 3, 1, 2), (2, 0)])
@pytest.mark.parametrize("dtype", [bool, np.float32, np.int64])
def test_non_zero(shape, dtype):
    assert_like_oracle("NonZero", [(random(*shape, dtype=np.int64) // 5).astype(dtype)], 13)


@pytest.mark.parametrize(
    "x, expected",
    [
        (np.array([-0.0, np.nan, 0, 1e-30], ml_dtypes.bfloat16), ints([1, 3])),
        (np.array(["", "0"], object), ints([1])),
        (np.float32(3), np.empty((0, 1), np.int64)),
        (np.float32(0), np.empty((0, 0), np.int64)),
    ],
)
def test_what_counts_as_non_zero(x, expected):
    assert_close(run_node("NonZero", [x], 13), [expected])


def test_a_count_from_the_data_needs_no_new_kernels(engine):
    text = """g (float[20] x, float limit) => (float[] y) {
        large = Greater(x, limit)  cells = NonZero(large)  kept = Gather(x, cells)  y = Neg(kept)
    }"""
    x = np.arange(20, dtype=np.float32)
    feeds = [{"x": x, "limit": np.array(limit, np.float32)} for limit in (3, 9, 30, 5, 11, 1)]
    assert_follows_sizes(parse(text), feeds, engine=engine, compilations=4)


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
@pytest.mark.parametrize("condition", [[1, 0, 1], [0], [], [0, 1, 0, 0, 0]])
def test_compress(axis, condition):
    assert_like_oracle("Compress", [random(3, 4), np.array(condition, bool)], 11, **axis)


def test_compress_cannot_select_beyond_the_axis():
    with pytest.raises(InputError, match=r"Compress.*beyond"):
        run_node("Compress", [random(1), np.array([False, True])], 11)


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}])
@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, str])
def test_unique(axis, ordered, dtype):
    x = np.tile(random(5, 3, 2, dtype=np.int64) // 10, (2, 2, 1)).astype(dtype)
    x = x.astype(object) if dtype is str else x
    assert_like_oracle("Unique", [x], 11, outputs=4, sorted=ordered, **axis)


@pytest.mark.parametrize("axis", [{}, {"axis": 0}])
def test_unique_joins_nans_and_zeros(axis):
    x = np.float16([[np.nan], [0], [-0.0], [np.nan], [-1]])
    _, *numbers = run_node("Unique", [x], 11, outputs=4, **axis)
    assert_close(numbers, [ints(4, 1, 0), ints(2, 1, 1, 2, 0), ints(1, 2, 2)])


def test_unique_of_nothing():
    assert_close(run_node("Unique", [random(0, 3)], 11, outputs=2), [random(0), ints()])
    assert_close(run_node("Unique", [random(0, 3)], 11, axis=0), [random(0, 3)])
    assert_close(run_node("Unique", [random(0, 3)], 11, axis=1), [random(0, 1)])
