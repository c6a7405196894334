"""Pooling over regions of interest.

The work for a bin depends on its box. So the boxes are measured first, and put into a few classes.
Every bin is given as many samples as the largest of its class needs, and uses its own number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT32
from onnx_plaidml.ops.common import resampling
from onnx_plaidml.ops.common.checks import (
    as_indices,
    require,
    require_one_of,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.common.precision import require_float, rounded_once, widen
from onnx_plaidml.ops.registry import Measure, register
from onnx_plaidml.ops.registry.bounds import require_bounded
from onnx_plaidml.ops.standard.region_classes import by_classes, classes_of
from onnx_plaidml.tile import Aggregate, Index, Shape, Size, Tensor


@dataclass(frozen=True)
class _Bins:
    """The bins of all boxes along one axis of the image."""

    size: Size
    starts: Tensor
    """[box, bin, 1]"""
    width: Tensor
    """[box, 1, 1]"""

    def taps(self, sampling_ratio: int, slots: Size, is_mean: bool) -> tuple[Tensor, Tensor]:
        """As [box, bin, tap] tables, the two cells around each sample and their weights."""
        dtype, taps = self.width.dtype, tile.iota(2 * slots, INT32)
        numbers, sides = tile.cast(taps >> 1, dtype), tile.cast(taps & 1, dtype)
        if sampling_ratio > 0:
            counts = tile.scalar(sampling_ratio, dtype)
        else:
            counts = tile.ceil(self.width)
            # A bin may reach far outside the image. One sample from before it stands for all.
            skipped = tile.floor((-1 - self.starts) / self.width * counts) - 1
            numbers += tile.where((skipped > 0) & (counts > slots), skipped, 0)
        at = self.starts + (tile.minimum(numbers, counts - 1) + 0.5) * self.width / counts
        # A spare slot repeats the last sample, which changes a mean but not a maximum.
        counted = (at >= -1) & (at <= self.size) & (numbers < counts if is_mean else counts > 0)
        at = tile.clamp(at, 0, self.size - 1)
        cells = tile.floor(at) + sides
        weights = resampling.LINEAR.weight(abs(cells - at))
        return cells, tile.where(counted, weights / counts if is_mean else weights, 0)


def _aligned_bins(
    x: Tensor, rois: Tensor, shape: Sequence[int], scale: float, transform: str
) -> list[_Bins]:
    modes = ("half_pixel", "output_half_pixel")
    require_one_of("coordinate_transformation_mode", transform, modes)
    _require_boxes(x, rois, 4, shape)
    corners = widen(rois) * scale - (0.5 if transform == "half_pixel" else 0)
    bins = []
    for size, count, (start, end) in zip(x.shape[2:], shape, _extents(corners), strict=True):
        width = (end - start if transform == "half_pixel" else tile.maximum(end - start, 1)) / count
        starts = start + tile.along(tile.iota(count, width.dtype), 0, 2) * width
        bins.append(_Bins(size, starts, width))
    return bins


def _samples_needed(
    x: Tensor,
    rois: Tensor,
    *,
    output_height: int = 1,
    output_width: int = 1,
    spatial_scale: float = 1.0,
    **_: Any,
) -> list[Tensor]:
    axes = _aligned_bins(x, rois, (output_height, output_width), spatial_scale, "half_pixel")
    # The margin allows for rounding. Samples lie over half a cell apart, hence the limit.
    return [tile.minimum(tile.ceil(a.width + 1 / 64), 2 * a.size + 8) for a in axes]


def _most_samples(x: Tensor, rois: Tensor, images: Tensor, **attributes: Any) -> Tensor:
    return classes_of(_samples_needed(x, rois, **attributes))


_ADAPTIVE = Measure(_most_samples, lambda node: node.attributes.get("sampling_ratio", 0) <= 0)


@register("RoiAlign", since=16, sizes=["slots"], measure=_ADAPTIVE, any_size=True)
@rounded_once
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    slots: Shape | None,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    require_one_of("mode", mode, ("avg", "max"))
    require(sampling_ratio < 2**30, f"sampling_ratio is {sampling_ratio}, which is too large")
    shape = (output_height, output_width)
    _require_boxes(x, rois, 4, shape)
    require_shape("batch_indices", images, rois.shape[:1])
    images = _checked_images(x, as_indices("batch_indices", images))

    def pooled(rois: Tensor, images: Tensor, room: Shape) -> Tensor:
        axes = _aligned_bins(x, rois, shape, spatial_scale, coordinate_transformation_mode)
        (rows, down), (columns, across) = (
            bins.taps(sampling_ratio, most, mode == "avg")
            for bins, most in zip(axes, room, strict=True)
        )
        # ONNX's own cases take the largest weighted cell, not the largest interpolated sample.
        terms = _read(x, images, rows, columns) * _across(0, down) * _across(1, across)
        return _pooled(Aggregate.SUM if mode == "avg" else Aggregate.MAX, terms)

    if slots is None:
        return pooled(rois, images, (sampling_ratio,) * 2)
    bins = {"output_height": output_height, "output_width": output_width}
    needs = _samples_needed(x, rois, spatial_scale=spatial_scale, **bins)
    return by_classes(pooled, rois, images, needs, slots)


@register("RoiAlign", since=10, sizes=["slots"], measure=_ADAPTIVE, any_size=True)
def roi_align_unshifted(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    slots: Shape | None,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    return roi_align(
        x,
        rois,
        images,
        slots,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


def _whole_bins(
    x: Tensor, rois: Tensor, shape: Sequence[int], scale: float
) -> list[tuple[Tensor, Tensor]]:
    """Along each axis, the first cell of every bin and the one after its last."""
    _require_boxes(x, rois, 5, shape)
    corners = widen(tile.narrow(rois, 1, 1, 4)) * scale
    corners = tile.where(corners < 0, tile.ceil(corners - 0.5), tile.floor(corners + 0.5))
    bins = []
    for size, count, (start, end) in zip(x.shape[2:], shape, _extents(corners), strict=True):
        width = tile.maximum(end - start + 1, 1) / count
        numbers = tile.along(tile.iota(count, width.dtype), 0, 2)
        first, after = tile.floor(numbers * width), tile.ceil((numbers + 1) * width)
        bins.append((tile.clamp(start + first, 0, size), tile.clamp(start + after, 0, size)))
    return bins


def _most_cells(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    return classes_of(_cells_needed(x, rois, pooled_shape, spatial_scale))


def _cells_needed(x: Tensor, rois: Tensor, shape: Sequence[int], scale: float) -> list[Tensor]:
    # One more allows for a corner that another kernel rounds the other way.
    return [b - a + 1 for a, b in _whole_bins(x, rois, shape, scale)]


@register("MaxRoiPool", since=1, sizes=["slots"], measure=Measure(_most_cells), any_size=True)
@rounded_once
def max_roi_pool(
    x: Tensor,
    rois: Tensor,
    slots: Shape,
    *,
    pooled_shape: Sequence[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    def pooled(rois: Tensor, images: Tensor, room: Shape) -> Tensor:
        places, filled = [], []
        bins = _whole_bins(x, rois, pooled_shape, spatial_scale)
        for axis, ((first, after), most) in enumerate(zip(bins, room, strict=True)):
            places.append(tile.minimum(first + tile.iota(most, first.dtype), after - 1))
            filled.append(_across(axis, first < after))
        values = _read(x, images, *places)
        return _pooled(Aggregate.MAX, tile.where(filled[0] & filled[1], values, 0))

    needs, box = _cells_needed(x, rois, pooled_shape, spatial_scale), Index("box", rois.shape[0])
    return by_classes(
        pooled, rois, _checked_images(x, tile.view([box], rois[box, 0])), needs, slots
    )


def _require_boxes(x: Tensor, rois: Tensor, columns: int, shape: Sequence[int]) -> None:
    require_rank("X", x, 4)
    require_float(rois)
    require(all(x.shape[2:]), f"the images {tile.describe(x.shape)} have no cells to pool")
    fits = rois.rank == 2 and tile.same(rois.shape[1], columns)
    require(fits, f"rois has shape {tile.describe(rois.shape)}; expected {columns} columns")
    require(len(shape) == 2 and min(shape) >= 1, f"cannot pool to the shape {list(shape)}")


def _extents(corners: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The top and bottom, then the left and right, of boxes given as rows of x1, y1, x2, y2."""
    cell = tile.indexes("i", (corners.shape[0], 1, 1))
    x1, y1, x2, y2 = (tile.view(cell, corners[cell[0], column]) for column in range(4))
    return [(y1, y2), (x1, x2)]


def _checked_images(x: Tensor, images: Tensor) -> Tensor:
    require(x.shape[0] or not images.size, "there are boxes but no images")
    outside = ~resampling.is_inside(images, x.shape[0])
    return tile.checked(tile.cast(images, INT32), outside, "a box's batch index is out of range")


def _read(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The cells of `x` as [box, channel, bin row, bin column, sample row, sample column]."""
    box, c = Index("box", images.shape[0]), Index("c", x.shape[1])
    require_bounded("a box's grid of samples", (*rows.shape[1:], *columns.shape[1:]), x.dtype)
    (y, r), (z, s) = tile.indexes("y", rows.shape[1:]), tile.indexes("x", columns.shape[1:])
    rows, columns = map(resampling.cells_at, (rows, columns), x.shape[2:])
    return tile.gather(
        (box, c, y, z, r, s), x, (images[box], c, rows[box, y, r], columns[box, z, s])
    )


def _across(axis: int, table: Tensor) -> Tensor:
    """A [box, bin, sample] table of the rows (0) or columns (1), to broadcast with `_read`."""
    boxes, bins, samples = table.shape
    return tile.reshape(
        table, (boxes, 1, *((1, bins, 1, samples) if axis else (bins, 1, samples, 1)))
    )


def _pooled(aggregate: Aggregate, values: Tensor) -> Tensor:
    return tile.reduce(aggregate, values, (4, 5), keep_axes=False)
