"""Activations, in forms that neither overflow nor cancel at large inputs."""

import math

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import require, require_one_of, require_shape
from onnx_plaidml.ops.common.precision import as_real, rounded_once
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Function, Tensor


@operator("Relu", since=1, any_size=True)
def relu(x: Tensor) -> Tensor:
    return tile.maximum(x, 0)


@operator("LeakyRelu", since=1, any_size=True)
@rounded_once
def leaky_relu(x: Tensor, *, alpha: float = 0.009999999776482582) -> Tensor:
    return tile.where(x < 0, x * alpha, x)


@operator("PRelu", since=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return tile.where(x < 0, x * slope, x)


@operator("PRelu", since=1)
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    by_channel = x.rank > 1 and tile.same_shape(slope.shape, x.shape[1:2])
    return prelu(x, tile.along(slope, 1, x.rank) if by_channel else slope)


@operator("ThresholdedRelu", since=10)
@rounded_once
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return tile.where(x > alpha, x, 0)


@operator("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = as_real(x)
    below, above = real < -lambd, real > lambd
    if x.dtype.kind in "iu" and float(bias).is_integer() and 0 <= bias < 128:
        real = x  # float64 would drop digits of a large integer
    return tile.demote(tile.where(below, real + bias, tile.where(above, real - bias, 0)), x.dtype)


@operator("Elu", since=1, any_size=True)
@rounded_once
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return tile.where(x < 0, _scaled(tile.apply(Function.EXPM1, x), alpha), x)


@operator("Selu", since=6)
@rounded_once
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@operator("Selu", since=1)
def selu_with_short_defaults(
    x: Tensor, *, alpha: float = 1.673200011253357, gamma: float = 1.0506999492645264
) -> Tensor:
    return selu(x, alpha=alpha, gamma=gamma)


@operator("Celu", since=12)
@rounded_once
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha != 0, "alpha is 0")
    return tile.where(x < 0, tile.apply(Function.EXPM1, x / alpha) * alpha, x)


@operator("Sigmoid", since=1, any_size=True)
@rounded_once
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + tile.exp(-x))


@operator("HardSigmoid", since=1, any_size=True)
@rounded_once
def hard_sigmoid(x: Tensor, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Tensor:
    return tile.clamp(x * alpha + beta, 0, 1)


@operator("HardSwish", since=14, any_size=True)
@rounded_once
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Swish", since=24)
@rounded_once
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x / (1 + tile.exp(x * -alpha))


@operator("Softplus", since=1, any_size=True)
@rounded_once
def softplus(x: Tensor) -> Tensor:
    return relu(x) + tile.apply(Function.LOG1P, tile.exp(-abs(x)))


@operator("Softsign", since=1)
@rounded_once
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@operator("Mish", since=18)
@rounded_once
def mish(x: Tensor) -> Tensor:
    # tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2); from x = 20 on, it rounds to 1.
    e = tile.exp(tile.minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))


@operator("Gelu", since=20, any_size=True)
@rounded_once
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return x * 0.5 * (1 + tile.erf(x * math.sqrt(0.5)))
    # (1 + tanh(u)) / 2 is the sigmoid of 2u.
    factor = -2 * math.sqrt(2 / math.pi)
    return x / (1 + tile.exp(x * (x * x * (0.044715 * factor) + factor)))


@operator("GeGLU", since=29)
@rounded_once
def geglu(gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(gelu(gate, approximate=approximate), value)


@operator("SwiGLU", since=28)
@rounded_once
def swiglu(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(swish(gate, alpha=alpha), value)


def _gated(gate: Tensor, value: Tensor) -> Tensor:
    require_shape("B", value, gate.shape)
    return gate * value


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor
