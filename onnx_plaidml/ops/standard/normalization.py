"""Normalisations by statistics of the input itself."""

from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import (
    axes_of,
    axis_of,
    require,
    require_broadcast,
    require_channels,
    require_one_of,
    require_shape,
)
from onnx_plaidml.ops.common.powers import raised
from onnx_plaidml.ops.common.precision import float_type, require_float, rounded_once, widen
from onnx_plaidml.ops.common.tolerating import tolerate
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.batch_normalization import EPSILON
from onnx_plaidml.ops.standard.reductions import mean_along, sum_along
from onnx_plaidml.tile import Index, Tensor


@operator("LayerNormalization", since=17, any_size=True)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    axes = range(axis_of(axis, x.rank), x.rank)
    standard, mean, inverse_deviation = _standardized(_stashed(x, stash_type), axes, epsilon)
    y, stash = tile.demote(_affine(standard, scale, bias), x.dtype), _stash(stash_type)
    return y, tile.demote(mean, stash), tile.demote(inverse_deviation, stash)


@operator("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Tensor:
    y, _ = simplified_layer_normalization(
        x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type
    )
    return y


@operator("SimplifiedLayerNormalization", since=1)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """onnxruntime's forerunner of RMSNormalization, which it writes in ONNX's own domain."""
    x = _stashed(x, stash_type)
    inverse_root = 1 / tile.sqrt(mean_along(x * x, range(axis_of(axis, x.rank), x.rank)) + epsilon)
    y = tile.demote(_affine(x * inverse_root, scale), scale.dtype)
    return y, tile.demote(inverse_root, _stash(stash_type))


@operator("InstanceNormalization", since=1)
@rounded_once
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = EPSILON
) -> Tensor:
    require_channels(x)
    standard, _, _ = _standardized(x, range(2, x.rank), epsilon)
    return _affine_by_channel(standard, scale, bias)


@operator("GroupNormalization", since=21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Tensor:
    standard = _standardized_groups(_stashed(x, stash_type), num_groups, epsilon)
    return tile.demote(_affine_by_channel(tile.reshape(standard, x.shape), scale, bias), x.dtype)


@operator("GroupNormalization", since=18)
@rounded_once
def group_normalization_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = EPSILON
) -> Tensor:
    """This version has one scale and one bias for each group."""
    standard = _standardized_groups(x, num_groups, epsilon)
    return tile.reshape(_affine_by_channel(standard, scale, bias), x.shape)


@operator("MeanVarianceNormalization", since=9)
@rounded_once
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    axes = axes_of(axes or range(x.rank), x.rank)
    centred = x - mean_along(x, axes)
    return centred / (tile.sqrt(mean_along(centred * centred, axes)) + epsilon)


@operator("LpNormalization", since=1)
@rounded_once
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require_one_of("p", p, (1, 2))
    norm = raised(sum_along(raised(abs(x), p), [axis_of(axis, x.rank)]), 1 / p)
    return tile.where(tile.equal(norm, 0), 0, x / norm)


@operator("LRN", since=1)
@rounded_once
def local_response_normalization(
    x: Tensor,
    *,
    size: int,
    alpha: float = 9.999999747378752e-05,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    require_channels(x)
    require(size >= 1, f"size is {size}; expected at least 1")
    n, c, *pixel = cell = tile.indexes("i", x.shape)
    # A window that reaches further than there are channels finds nothing more.
    before, after = (min(reach, c.extent) for reach in ((size - 1) // 2, size // 2))
    energy = tile.sum_over(cell, (x * x)[n, c + Index("r", before + 1 + after) - before, *pixel])
    return x * raised(energy * (alpha / size) + bias, -beta)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x` in the type for its statistics: at least float32, and never narrower than its own."""
    require_float(x)
    return tile.cast(x, dtypes.FLOAT64) if _stash(stash_type) == dtypes.FLOAT64 else widen(x)


def _stash(stash_type: int) -> dtypes.DType:
    is_unset = tolerate(stash_type == 0, "stash_type is 0, which counts as float32")
    return dtypes.FLOAT32 if is_unset else float_type("stash_type", stash_type)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with mean 0 and variance 1, then its own mean and its inverse standard deviation."""
    mean = mean_along(x, axes)
    centred = x - mean
    inverse_deviation = 1 / tile.sqrt(mean_along(centred * centred, axes) + epsilon)
    return centred * inverse_deviation, mean, inverse_deviation


def _standardized_groups(x: Tensor, groups: int, epsilon: float) -> Tensor:
    """The result has an axis of groups before that of each group's channels."""
    require_channels(x)
    batch, channels, *image = x.shape
    fits = groups >= 1 and not channels % groups
    require(fits, f"the channels of {tile.describe(x.shape)} do not form {groups} group(s)")
    grouped = tile.reshape(x, (batch, groups, channels // groups, *image))
    return _standardized(grouped, range(2, grouped.rank), epsilon)[0]


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    require_broadcast("the scale", scale, x.shape)
    y = x * tile.cast(scale, x.dtype)
    if bias is None:
        return y
    require_broadcast("the bias", bias, x.shape)
    return y + tile.cast(bias, x.dtype)


def _affine_by_channel(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    require_shape("the scale", scale, x.shape[1:2])
    require_shape("the bias", bias, x.shape[1:2])
    return _affine(x, tile.along(scale, 1, x.rank), tile.along(bias, 1, x.rank))
