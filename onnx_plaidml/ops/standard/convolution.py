"""Convolution."""

from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.windows import require_kernel, slide
from onnx_plaidml.ops.registry import register
from onnx_plaidml.tile import Index, Tensor


@register("Conv", since=1, any_batch=True)
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    shapes = require_kernel(x, w, kernel_shape)
    features, channels, *kernel = w.shape
    fits = group >= 1 and tile.same(x.shape[1], channels * group) and not features % group
    require(fits, f"the channels of {shapes} do not fit {group} group(s)")
    window = slide(
        x.shape[2:], kernel, auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    n, c = Index("n", x.shape[0]), Index("c", channels)
    g, f = Index("g", group), Index("f", features // group)
    y = tile.sum_over(
        (n, g, f, *window.outputs),
        x[n, g * channels + c, *window.positions] * w[g * f.extent + f, c, *window.taps],
    )
    y = tile.reshape(y, (n.extent, features, *y.shape[3:]))
    return with_bias(y, bias)


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    """Add one value per channel."""
    if bias is None:
        return y
    fits = tile.same_shape(bias.shape, y.shape[1:2])
    require(fits, f"the bias {tile.describe(bias.shape)} does not fit {tile.describe(y.shape)}")
    return y + tile.along(bias, 1, y.rank)
