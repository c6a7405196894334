"""Standard operators on quantised tensors: each decodes, computes in floats and quantises again."""

from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.dtypes import DType
from onnx_plaidml.ops.common.checks import axes_of, axis_of, require, require_channels
from onnx_plaidml.ops.common.precision import require_float
from onnx_plaidml.ops.common.windows import slide
from onnx_plaidml.ops.microsoft.shared import DOMAIN, single
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard import activations, pooling, quantization
from onnx_plaidml.ops.standard.reductions import mean_along
from onnx_plaidml.ops.standard.slicing import concat
from onnx_plaidml.ops.standard.softmax import softmax
from onnx_plaidml.tile import Tensor


@operator("QuantizeLinear", since=1, domain=DOMAIN)
def quantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return quantization.quantize_linear(x, scale, zero, axis=axis)


@operator("DequantizeLinear", since=1, domain=DOMAIN)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return quantization.dequantize_linear(x, scale, zero, axis=axis)


@operator("QLinearAdd", since=1, domain=DOMAIN)
def add(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    y = _decoded(a, a_scale, a_zero) + _decoded(b, b_scale, b_zero)
    return _encoded(y, y_scale, y_zero, a.dtype)


@operator("QLinearMul", since=1, domain=DOMAIN)
def mul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    y = _decoded(a, a_scale, a_zero) * _decoded(b, b_scale, b_zero)
    return _encoded(y, y_scale, y_zero, a.dtype)


@operator("QLinearWhere", since=1, domain=DOMAIN)
def where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = tile.where(condition, _decoded(a, a_scale, a_zero), _decoded(b, b_scale, b_zero))
    return _encoded(y, y_scale, y_zero, a.dtype)


@operator("QLinearConcat", since=1, domain=DOMAIN)
def concatenate(y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    require(triples and not len(triples) % 3, "each piece needs a scale and a zero point")
    pieces = map(_decoded, triples[::3], triples[1::3], triples[2::3])
    return concat(*(_encoded(x, y_scale, y_zero, y_zero.dtype) for x in pieces), axis=axis)


@operator("QLinearLeakyRelu", since=1, domain=DOMAIN)
def leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = activations.leaky_relu(_decoded(x, x_scale, x_zero), alpha=alpha)
    return _encoded(y, y_scale, y_zero, x.dtype)


@operator("QLinearSigmoid", since=1, domain=DOMAIN)
def sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    return _encoded(activations.sigmoid(_decoded(x, x_scale, x_zero)), y_scale, y_zero, x.dtype)


@operator("QLinearSoftmax", since=1, domain=DOMAIN)
def quantized_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    rows, axis = _decoded(x, x_scale, x_zero), axis_of(axis, x.rank)
    if opset < 13:
        rows = tile.reshape(rows, (*x.shape[:axis], tile.product(x.shape[axis:])))
    return _encoded(tile.reshape(softmax(rows, axis=axis), x.shape), y_scale, y_zero, x.dtype)


@operator("QLinearReduceMean", since=1, domain=DOMAIN)
def reduce_mean(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Tensor:
    chosen = axes_of(axes or range(x.rank), x.rank)
    y = mean_along(_decoded(x, x_scale, x_zero), chosen, bool(keepdims))
    return _encoded(y, y_scale, y_zero, x.dtype)


@operator("QLinearGlobalAveragePool", since=1, domain=DOMAIN)
def global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    y = pooling.global_average_pool(_decoded(_by_channel(x, channels_last), x_scale, x_zero))
    return _laid_out(_encoded(y, y_scale, y_zero, x.dtype), channels_last)


@operator("QLinearAveragePool", since=1, domain=DOMAIN)
def average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """Unlike AveragePool's, this `count_include_pad` also counts what `ceil_mode` adds."""
    image = _decoded(_by_channel(x, channels_last), x_scale, x_zero)
    if count_include_pad:
        window = slide(image.shape[2:], kernel_shape, auto_pad, None, pads, strides, ceil_mode)
        planes = tile.indexes("p", image.shape[:2])
        total = tile.sum_over((*planes, *window.outputs), image[*planes, *window.positions])
        y = total / tile.product(kernel_shape)
    else:
        y = pooling.average_pool(
            image,
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            pads=pads,
            strides=strides,
        )
    return _laid_out(_encoded(y, y_scale, y_zero, x.dtype), channels_last)


@operator("NhwcMaxPool", since=1, domain=DOMAIN)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """The largest code stands for the largest value, so this needs no scales."""
    [y] = pooling.max_pool(
        _by_channel(x, channels_last=1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    return _laid_out(y, channels_last=1)


@operator("QLinearConv", since=1, domain=DOMAIN)
def conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    y = quantization.qlinear_conv(
        *(
            _by_channel(x, channels_last),
            x_scale,
            x_zero,
            w,
            w_scale,
            w_zero,
            y_scale,
            y_zero,
            bias,
        ),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _laid_out(y, channels_last)


def _decoded(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    require_float(scale)
    zero = None if zero is None else single("a zero point", zero)
    return quantization.dequantize_linear(x, single("a scale", scale), zero)


def _encoded(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    zero = tile.zeros((), dtype) if zero is None else single("a zero point", zero)
    return quantization.quantize_linear(y, single("a scale", scale), zero)


def _by_channel(x: Tensor, channels_last: int) -> Tensor:
    require_channels(x)
    return tile.move_axis(x, x.rank - 1, 1) if channels_last else x


def _laid_out(y: Tensor, channels_last: int) -> Tensor:
    return tile.move_axis(y, 1, y.rank - 1) if channels_last else y
