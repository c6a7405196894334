import functools
import itertools

import pytest

from onnx_plaidml import ModelError
from tests import support
from tests.support import assert_close, random

assert_like_oracle = functools.partial(support.assert_like_oracle, opset=1, domain="com.microsoft")
run_node = functools.partial(support.run_node, opset=1, domain="com.microsoft")
CONV = [random(1, 4, 6, 6), random(6, 2, 3, 3), random(6)]


@pytest.mark.parametrize("residual", [[], [random(1, 6, 4, 4)]])
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in (None, "Relu", "Tanh", "Sigmoid")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, parameters, residual):
    options = {"activation": activation, "activation_params": parameters}
    assert_like_oracle("FusedConv", CONV + residual, group=2, **options)


@pytest.mark.parametrize("options", [{"activation": "Cos"}, {"activation": "Clip"}])
def test_a_bad_activation_is_refused(options):
    with pytest.raises(ModelError, match="activation"):
        run_node("FusedConv", CONV, group=2, **options)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, []) for name in ("Relu", "Softplus", "Softsign")),
        *((name, ["alpha"]) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *(
            (name, ["alpha", "beta"])
            for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")
        ),
        ("Selu", ["alpha", "gamma"]),
    ],
)
def test_fused_gemm(activation, parameters):
    options = {f"activation_{name}": 0.3 * n for n, name in enumerate(parameters, 1)}
    options |= {"alpha": 0.5, "beta": 2.0, "transA": 0, "transB": 1}
    inputs = [random(3, 4), random(5, 4), random(5)]
    assert_like_oracle("FusedGemm", inputs, activation=activation, **options)


def test_an_activation_without_defaults_needs_its_parameters():
    with pytest.raises(ModelError, match="activation_beta"):
        run_node("FusedGemm", [random(2, 2)] * 2, activation="ScaledTanh", activation_alpha=1.0)


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_fused_matmul(flags):
    options = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    inputs = [random(3, 3, 3, 3), random(3, 3, 3, 3, seed=1)]
    assert_like_oracle("FusedMatMul", inputs, alpha=0.5, **options)


@pytest.mark.parametrize(
    ("name", "count"),
    [("Gelu", 1), ("QuickGelu", 1), ("FastGelu", 1), ("FastGelu", 2), ("BiasGelu", 2)],
)
def test_gelus(name, count):
    assert_like_oracle(name, [random(2, 3, 8) * 3, random(8)][:count])


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_skip_layer_normalization(skip, count):
    vectors = [random(8, seed=seed) for seed in range(count)]
    inputs = [random(2, 3, 8), random(*skip, seed=1), *vectors]
    assert_like_oracle("SkipLayerNormalization", inputs, epsilon=0.01)
    _, mean, _, total = run_node("SkipLayerNormalization", inputs, outputs=4)
    assert_close(total, inputs[0] + inputs[1] + sum(vectors[2:]))
    assert_close(mean, total.mean(-1, keepdims=True))
