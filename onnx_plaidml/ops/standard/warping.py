"""Operators that read an image at coordinates computed at run time."""

import functools
import itertools
from collections.abc import Sequence
from operator import and_, mul

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT64
from onnx_plaidml.errors import UnsupportedError
from onnx_plaidml.ops.common import resampling
from onnx_plaidml.ops.common.checks import require, require_one_of, require_shape
from onnx_plaidml.ops.common.precision import require_float, rounded_once, widen
from onnx_plaidml.ops.common.resampling import Filter
from onnx_plaidml.ops.common.windows import require_kernel, slide
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.convolution import with_bias
from onnx_plaidml.tile import Function, Index, Shape, Size, Tensor

_FILTERS = {"nearest": None, "linear": resampling.LINEAR, "cubic": resampling.cubic(-0.75)}
_MOST_CORNERS = 256
"""Each cell that a sample blends is a statement of its own."""


@operator("GridSample", since=16)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode = mode.removeprefix("bi")  # the names before opset 20
    require_one_of("mode", mode, _FILTERS)
    require_one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    require_float(grid)
    sizes, kind = x.shape[2:], _FILTERS[mode]
    fits = sizes and tile.same_shape(grid.shape, (x.shape[0], *grid.shape[1:-1], len(sizes)))
    require(fits, f"grid {tile.describe(grid.shape)} does not fit {tile.describe(x.shape)}")
    require(all(sizes) or not grid.size, f"the image {tile.describe(x.shape)} has no cells to read")
    n, *cell = tile.indexes("i", (x.shape[0], *grid.shape[1:-1]))
    coordinates = []
    for axis, size in enumerate(sizes):
        share = widen(tile.view((n, Index("c", 1), *cell), grid[n, *cell, len(sizes) - 1 - axis]))
        at = (share + 1) / 2 * (size - 1) if align_corners else ((share + 1) * size - 1) / 2
        # Further out nothing changes, and an infinity would spoil the weights.
        coordinates.append(tile.clamp(at, -2, size + 1) if padding_mode == "border" else at)
    source = resampling.as_interpolated(x) if kind else x
    y = _sample(source, coordinates, kind, padding_mode, bool(align_corners))
    return resampling.saturated(y, x.dtype) if kind else y


@operator("AffineGrid", since=20, sizes=["size"])
@rounded_once
def affine_grid(theta: Tensor, size: Shape, *, align_corners: int = 0) -> Tensor:
    rank = len(size) - 2
    fits = rank in (2, 3) and tile.same_shape(theta.shape, (size[0], rank, rank + 1))
    require(fits, f"theta {tile.describe(theta.shape)} does not fit size {tile.describe(size)}")
    require(all(length >= 0 for length in size), f"size {tile.describe(size)} is negative")
    n, *middle, row = tile.indexes("i", (theta.shape[0], *[1] * rank, rank))
    *factors, grid = (tile.view((n, *middle, row), theta[n, row, k]) for k in range(rank + 1))
    for axis, (length, factor) in enumerate(zip(size[2:], reversed(factors), strict=True), 1):
        cells = tile.iota(length, FLOAT64)
        at = 2 * cells / tile.greatest(length - 1, 1) if align_corners else (2 * cells + 1) / length
        grid += factor * tile.along(tile.cast(at - 1, theta.dtype), axis, rank + 2)
    return grid


@operator("DeformConv", since=19)
@rounded_once
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    shapes = require_kernel(x, w, kernel_shape)
    (batch, depth, *sizes), (features, channels, *kernel) = x.shape, w.shape
    fits = min(group, offset_group) >= 1 and tile.same(depth, channels * group)
    fits = fits and not features % group and not depth % offset_group
    require(fits, f"the channels of {shapes} do not fit group and offset_group")
    window = slide(sizes, kernel, dilations=dilations, pads=pads, strides=strides)
    counts, rank = [index.extent for index in window.outputs], len(sizes)

    def per_tap(name: str, tensor: Tensor, entries: int, entry: int) -> Tensor:
        """One entry of `offset` or `mask`, as [batch, offset group, 1, *kernel, *counts]."""
        shape = (batch, offset_group * tile.product(kernel) * entries, *counts)
        require_shape(name, tensor, shape)
        tensor = tile.reshape(tensor, (batch, offset_group, 1, *kernel, entries, *counts))
        lead = (*tile.indexes("i", tensor.shape[:3]), *window.taps)
        return tile.view((*lead, *window.outputs), tensor[*lead, entry, *window.outputs])

    coordinates = []
    for axis, (position, before) in enumerate(zip(window.positions, window.before, strict=True)):
        padded = tile.iota(before + sizes[axis] + window.after[axis], x.dtype) - before
        plain = tile.view((*window.taps, *window.outputs), padded[position + before])
        coordinates.append(plain + per_tap("offset", offset, rank, axis))
    grouped = tile.reshape(x, (batch, offset_group, depth // offset_group, *sizes))
    columns = _sample(grouped, coordinates, resampling.LINEAR, "zeros")
    if mask is not None:
        columns *= per_tap("mask", mask, 1, 0)
    columns = tile.reshape(columns, (batch, depth, *kernel, *counts))
    n, g, f, c = tile.indexes("i", (batch, group, features // group, channels))
    y = tile.sum_over(
        (n, g, f, *window.outputs),
        columns[n, g * channels + c, *window.taps, *window.outputs]
        * w[g * f.extent + f, c, *window.taps],
    )
    return with_bias(tile.reshape(y, (batch, features, *counts)), bias)


def _sample(
    x: Tensor,
    coordinates: Sequence[Tensor],
    kind: Filter | None,
    padding: str,
    align_corners: bool = False,
) -> Tensor:
    """`x[*batch, channel, *coordinates]`, where each coordinate has shape [*batch, 1, *points]."""
    split = x.rank - len(coordinates)
    sizes = x.shape[split:]
    *batch, channel = tile.indexes("i", x.shape[:split])
    points = tile.indexes("p", coordinates[0].shape[split:])

    def read(places: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
        pairs = list(zip(places, sizes, strict=True))
        if padding == "reflection":
            pairs = [(_reflected(place, size, align_corners), size) for place, size in pairs]
        cells = [resampling.cells_at(*pair)[*batch, 0, *points] for pair in pairs]
        value = tile.gather((*batch, channel, *points), x, (*batch, channel, *cells))
        if weights:
            value *= tile.cast(functools.reduce(mul, weights), x.dtype)
        if padding != "zeros":
            return value
        inside = functools.reduce(and_, (resampling.is_inside(*pair) for pair in pairs))
        return tile.where(inside, value, tile.zeros((), x.dtype))

    if kind is None:
        return read([tile.rint(at) for at in coordinates], ())
    if (2 * kind.radius) ** len(sizes) > _MOST_CORNERS:
        raise UnsupportedError(f"this interpolation over {len(sizes)} axes is not implemented")
    corners = itertools.product(*(resampling.taps_around(at, kind) for at in coordinates))
    return resampling.add_up(read(*zip(*corner, strict=True)) for corner in corners)


def _reflected(place: Tensor, size: Size, align_corners: bool) -> Tensor:
    """Mirrored about the centres of the edge cells, or about their outer sides."""
    margin, period = (0, 2 * (size - 1)) if align_corners else (0.5, 2 * size)
    distance = tile.apply(Function.REM, abs(place + margin), period)
    return tile.minimum(distance, period - distance) - margin
