import numpy as np
import pytest

from tests.support import assert_follows_sizes, assert_like_oracle, node_model, random, run_node


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_every_version_matches_onnxruntime(name, opset, axis):
    for x in (random(2, 3, 4).round() * 40, random(2, 3, 4), random(2, 0, 4)):
        assert_like_oracle(name, [x], opset, axis=axis)


def test_masked_and_huge_scores(engine):
    x = np.float32([[-np.inf, 0, 0], [3e38, -3e38, 0], [-3e38] * 3, [-np.inf] * 3])
    want = [[0, 0.5, 0.5], [1, 0, 0], [1 / 3] * 3, [np.nan] * 3]
    np.testing.assert_allclose(run_node("Softmax", [x], 13, engine=engine)[0], want, rtol=1e-6)


def test_a_near_certain_class_keeps_its_log_probability():
    (y,) = run_node("LogSoftmax", [np.float32([5, -25])], 13)
    np.testing.assert_allclose(y, [-np.exp(-30), -30], rtol=1e-6)


def test_flattening_follows_changing_sizes():
    model, _ = node_model("Softmax", [random(2, 3, 4)], 11)
    feeds = [{"x0": random(n, n + 1, n + 2)} for n in (2, 3, 5, 8)]
    assert_follows_sizes(model, feeds, compilations=2)
