import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import assert_close, assert_like_oracle, random, run_node


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (2, 3, 5, 5), (0, 2, 2)])
def test_det_matches_onnxruntime(shape):
    assert_like_oracle("Det", [random(*shape)], 11)


def test_singular_and_pivoted_matrices_in_float16():
    x = np.float16([[[1, 2], [2, 4]], [[0, 3], [2, 0]], [[np.nan, 0], [0, 1]]])
    assert_close(run_node("Det", [x], 22), [np.float16([0, -6, np.nan])])


def test_matrices_must_be_square():
    with pytest.raises(ModelError, match=r"Det.*square"):
        run_node("Det", [random(2, 3)], 11)


def test_a_nan_behind_a_pivot_of_zero_is_not_lost():
    assert np.isnan(run_node("Det", [np.float32([[0, 2], [np.nan, 1]])], 11)[0])
