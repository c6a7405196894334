import numpy as np
import pytest

from onnx_plaidml import InputError
from tests.support import assert_close, assert_like_oracle, ints, random, run_node

NAMES = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("weights", [None, abs(random(4))])
@pytest.mark.parametrize("ignored", [None, 2, -100])
def test_losses_match_onnxruntime(name, reduction, weights, ignored):
    labels = abs(random(3, 2, 5, dtype="int64")) % 4
    labels[0, 0] = ignored or 0
    inputs = [random(3, 4, 2, 5), labels] + ([] if weights is None else [weights])
    assert_like_oracle(name, inputs, 13, reduction=reduction, ignore_index=ignored)


def test_an_ignored_row_may_hold_anything():
    x = np.float32([[np.nan, -np.inf], [-1, -2]])
    assert_close(run_node(NAMES[0], [x, ints(9, 1)], 13, ignore_index=9), [np.array(2, "f")])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("label", [-1, 3])
def test_an_unknown_label_names_the_node(name, label):
    with pytest.raises(InputError, match=r"'subject'.*not one of the classes"):
        run_node(name, [random(2, 3), ints(0, label)], 13)
