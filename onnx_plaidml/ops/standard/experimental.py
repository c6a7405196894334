"""The experimental operators of ONNX 1.2, which old converters wrote and onnxruntime still runs."""

from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import require, require_channels, require_rank
from onnx_plaidml.ops.common.precision import rounded_once
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.activations import softplus
from onnx_plaidml.ops.standard.normalization import mean_variance_normalization
from onnx_plaidml.ops.standard.reductions import mean_along
from onnx_plaidml.ops.standard.slicing import slice_
from onnx_plaidml.tile import Shape, Tensor


@operator("Affine", since=1, any_size=True)
@rounded_once
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@operator("Scale", since=1, any_size=True)
@rounded_once
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("ScaledTanh", since=1, any_size=True)
@rounded_once
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return tile.tanh(x * beta) * alpha


@operator("ParametricSoftplus", since=1, any_size=True)
@rounded_once
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


@operator("ImageScaler", since=1)
@rounded_once
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    require_channels(x)
    require(not bias or tile.same(x.shape[1], len(bias)), "bias needs one value for each channel")
    return x * scale + (tile.along(tile.constant(bias, x.dtype), 1, x.rank) if bias else 0)


@operator("Crop", since=1)
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`border` is left, top, right and bottom. `scale` is a height and a width."""
    require_rank("the image", x, 4)
    require(len(border) == 4 and len(scale) in (0, 2), "border needs 4 values, and scale 2")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    require(height >= 0 and width >= 0, "the borders are wider than the image")
    return tile.narrow(tile.narrow(x, 2, top, height), 3, left, width)


@operator("DynamicSlice", since=1, sizes=["starts", "ends", "axes"], any_size=True)
def dynamic_slice(x: Tensor, starts: Shape, ends: Shape, axes: Shape | None = None) -> Tensor:
    return slice_(x, starts, ends, axes)


@operator("MeanVarianceNormalization", since=1)
@rounded_once
def mean_variance_normalization_by_flags(
    x: Tensor,
    *,
    across_channels: int = 0,
    axes: Sequence[int] | None = None,
    normalize_variance: int = 1,
) -> Tensor:
    """Like onnxruntime, this takes the statistics over the batch too."""
    require_channels(x)
    if axes is None:
        axes = [axis for axis in range(x.rank) if axis != 1 or across_channels]
    return (
        mean_variance_normalization(x, axes=axes) if normalize_variance else x - mean_along(x, axes)
    )
