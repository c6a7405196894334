import math

import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import assert_close, assert_like_oracle, random, run_node


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


FORMULAS = {
    "Sigmoid": sigmoid,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Swish": lambda x: x * sigmoid(x),
    "Elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "Gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
}


@pytest.mark.parametrize(
    ("name", "opset", "options"),
    [
        ("Relu", 7, {}),
        ("LeakyRelu", 16, {"alpha": -0.3}),
        ("ThresholdedRelu", 10, {"alpha": 0.4}),
        ("Shrink", 9, {"bias": 0.3, "lambd": 0.8}),
        ("Elu", 22, {"alpha": 0.7}),
        ("Selu", 7, {}),
        ("Selu", 22, {"alpha": 0.5, "gamma": 2.0}),
        ("Celu", 12, {"alpha": 1.7}),
        ("Sigmoid", 13, {}),
        ("HardSigmoid", 22, {"alpha": 0.4, "beta": 0.1}),
        ("HardSwish", 14, {}),
        ("Softplus", 7, {}),
        ("Softsign", 7, {}),
        ("Mish", 18, {}),
        ("Gelu", 20, {}),
        ("Gelu", 20, {"approximate": "tanh"}),
    ],
)
def test_activations_match_onnxruntime(name, opset, options):
    for x in (random(5, 20) * 3, random(), random(0, 2)):
        assert_like_oracle(name, [x], opset, **options)
    assert np.isnan(run_node(name, [np.float32("nan")], opset, **options)[0]) == (
        name not in ("ThresholdedRelu", "Shrink")
    )


@pytest.mark.parametrize("name", FORMULAS)
def test_huge_and_tiny_inputs_stay_accurate(engine, name):
    x = np.float32([1e-20, 1e-5, 1, 15, 30, 80, 100, 2400, 1e20, 3e38])
    x = np.concatenate([x, -x])
    (y,) = run_node(name, [x], 24, engine=engine)
    np.testing.assert_allclose(y, FORMULAS[name](x.astype(float)), rtol=2e-5, atol=1e-30)


def test_tanh_gelu_survives_the_cube_overflowing():
    (y,) = run_node("Gelu", [np.float32([-3e38, -1e13, 1e13, 3e38])], 20, approximate="tanh")
    np.testing.assert_array_equal(y, np.float32([0, 0, 1e13, 3e38]))


@pytest.mark.parametrize(("name", "gate"), [("GeGLU", "Gelu"), ("SwiGLU", "Swish")])
def test_float16_gates_are_rounded_once(name, gate):
    a, b = np.linspace(-3.5, 4, 50).astype(np.float16), np.full(50, 1000, np.float16)
    (y,) = run_node(name, [a, b], 29)
    np.testing.assert_allclose(y, FORMULAS[gate](a.astype(float)) * 1000, rtol=7e-4)
    with pytest.raises(ModelError, match="B has shape"):
        run_node(name, [a, b[:1]], 29)


def test_prelu_slopes_follow_channels_only_before_opset_7():
    x, slope = random(2, 3, 3), random(3)
    assert_like_oracle("PRelu", [x, slope], 16)
    assert_close(run_node("PRelu", [x, slope], 6), [np.where(x < 0, x * slope[:, None], x)])


@pytest.mark.parametrize("bias", [2.0, 1.5])
def test_shrink_of_integers(bias):
    assert_like_oracle("Shrink", [random(30, dtype="int32")], 9, bias=bias, lambd=2.5)
