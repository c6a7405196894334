"""The `com.microsoft` operators that onnxruntime's optimiser leaves in the models it saves.

They need nothing but `operator`, the very decorator that `onnx_plaidml.extend` offers to users.
"""

from collections.abc import Callable, Sequence

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import require, require_one_of, require_shape
from onnx_plaidml.ops.common.precision import rounded_once
from onnx_plaidml.ops.microsoft.shared import DOMAIN, biased
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard import activations, experimental
from onnx_plaidml.ops.standard.arithmetic import clip_to_optional_attributes
from onnx_plaidml.ops.standard.convolution import conv
from onnx_plaidml.ops.standard.matrices import gemm, multiply
from onnx_plaidml.tile import Tensor

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Relu": (activations.relu, ()),
    "Tanh": (tile.tanh, ()),
    "Sigmoid": (activations.sigmoid, ()),
    "HardSwish": (activations.hard_swish, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Elu": (activations.elu, ("alpha",)),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "ScaledTanh": (experimental.scaled_tanh, ("alpha", "beta")),
    "ParametricSoftplus": (experimental.parametric_softplus, ("alpha", "beta")),
    "Clip": (clip_to_optional_attributes, ("min", "max")),
}
"""Each activation that follows a product, and what its parameters are, in order."""


@operator("FusedConv", since=1, domain=DOMAIN)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require_one_of("activation", activation, _ACTIVATIONS)
    activate, names = _ACTIVATIONS[activation]
    require(len(activation_params) == len(names), f"activation_params must be {list(names)}")
    y = conv(
        x,
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if residual is not None:
        require_shape("Z", residual, y.shape)
        y = y + residual
    return activate(y, **dict(zip(names, activation_params, strict=True)))


@operator("FusedGemm", since=1, domain=DOMAIN)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_one_of("activation", activation, _ACTIVATIONS)
    activate, names = _ACTIVATIONS[activation]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    if activation in ("ScaledTanh", "ParametricSoftplus"):  # they have no defaults
        is_complete = None not in (activation_alpha, activation_beta)
        require(is_complete, f"{activation} needs activation_alpha and activation_beta")
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return activate(y, **{name: given[name] for name in names if given.get(name) is not None})


@operator("FusedMatMul", since=1, domain=DOMAIN)
@rounded_once
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    if transBatchA or transBatchB:
        require(a.rank == b.rank >= 3, "transBatch needs operands of one rank, 3 or more")
    a = tile.move_axis(a, 0, a.rank - 2) if transBatchA else a
    b = tile.move_axis(b, 0, b.rank - 2) if transBatchB else b
    y = multiply(a, b, transA, transB)
    return y if alpha == 1 else y * alpha


@operator("Gelu", since=1, domain=DOMAIN)
def gelu(x: Tensor) -> Tensor:
    return activations.gelu(x)


@operator("BiasGelu", since=1, domain=DOMAIN)
@rounded_once
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return activations.gelu(biased(x, bias))


@operator("FastGelu", since=1, domain=DOMAIN)
@rounded_once
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(biased(x, bias), approximate="tanh")


@operator("QuickGelu", since=1, domain=DOMAIN)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(x, alpha=alpha)
