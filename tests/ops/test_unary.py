import ml_dtypes
import numpy as np
import pytest

from tests.support import assert_close, assert_like_oracle, random, run_node

VALUES = np.float32([0, -0.0, 0.5, -0.5, 1, 1.5, 2.5, -3.5, 40, -2400, np.inf, -np.inf, np.nan])
NAMES = "Abs Neg Ceil Floor Round Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh"


@pytest.mark.parametrize("name", [*NAMES.split(), "Acosh", "Atanh", "Erf", "Reciprocal", "IsNaN"])
def test_functions_match_onnxruntime(name):
    for x in (random(3, 4), random(), VALUES):
        assert_like_oracle(name, [x], 13)


@pytest.mark.parametrize(("name", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_tiny_arguments_keep_their_digits(name, function):
    x = np.float32([1e-30, -1e-10, 1e-4, 2])
    np.testing.assert_allclose(run_node(name, [x], 29)[0], function(x), rtol=1e-6)


@pytest.mark.parametrize("x", [VALUES, random(20, dtype="int64"), random(20, dtype="uint8")])
def test_sign(x):
    assert_close(run_node("Sign", [x], 13), [np.sign(x)])


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
def test_is_inf(negative, positive):
    assert_like_oracle("IsInf", [VALUES], 10, detect_negative=negative, detect_positive=positive)


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_float8_is_classified(kind):
    x = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{kind}"))
    assert_close(run_node("IsNaN", [x], 20), [np.isnan(x.astype(np.float32))])
    assert_close(run_node("IsInf", [x], 20), [np.isinf(x.astype(np.float32))])
