"""Pooling over windows and over whole images, and its inverse."""

import math
from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import (
    as_indices,
    require,
    require_channels,
    require_one_of,
    require_shape,
)
from onnx_plaidml.ops.common.powers import raised
from onnx_plaidml.ops.common.precision import rounded_once
from onnx_plaidml.ops.common.windows import Window, per_axis, slide
from onnx_plaidml.ops.registry import operator, register
from onnx_plaidml.ops.registry.bounds import require_bounded
from onnx_plaidml.ops.standard.ranking import attains, counter
from onnx_plaidml.ops.standard.reductions import max_along, mean_along, min_along, sum_along
from onnx_plaidml.tile import Aggregate, Size, Tensor
from onnx_plaidml.tile.sizes import estimate

_STEPS_TO_STORE = 6
"""What a cell between two passes costs, in cells of a window."""


@register("MaxPool", since=1, any_batch=True)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    output_count: int = 1,
) -> list[Tensor]:
    require_one_of("storage_order", storage_order, (0, 1))
    window = slide(x.shape[2:], kernel_shape, auto_pad, dilations, pads, strides, ceil_mode, True)
    y = _pool(Aggregate.MAX, x, window)
    return [y] if output_count == 1 else [y, _offsets_of_maxima(x, y, window, storage_order)]


def _offsets_of_maxima(x: Tensor, y: Tensor, window: Window, column_major: int) -> Tensor:
    """Where in all of `x` each window first has its maximum `y`."""
    planes, image = tile.indexes("p", x.shape[:2]), x.shape[2:]
    area, patch = tile.product(image), (*window.outputs, *window.taps)
    cells = tile.view((*planes, *patch), x[*planes, *window.positions], fill=0)
    found = attains(cells, tile.reshape(y, (*y.shape, *[1] * len(image))))
    # The padding gets the last offset, so that it never comes before a cell of the image.
    numbered = tile.reshape(counter(area), image)
    offsets = tile.view(patch, numbered[window.positions], fill=area - 1)
    taps = range(y.rank, cells.rank)
    first = min_along(tile.where(found, offsets, area - 1), taps, keep_axes=False)
    if column_major:
        by_column = tile.reshape(tile.iota(area), image[::-1])
        by_row = tile.transpose(by_column, range(len(image))[::-1])
        first = tile.take(tile.reshape(by_row, [area]), first, 0)
    plane = tile.reshape(tile.iota(tile.product(x.shape[:2])), (*x.shape[:2], *[1] * len(image)))
    return plane * area + tile.cast(first, dtypes.INT64)


@register("AveragePool", since=1, any_batch=True)
@rounded_once
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = slide(x.shape[2:], kernel_shape, auto_pad, dilations, pads, strides, ceil_mode, True)
    total = _pool(Aggregate.SUM, x, window)
    is_padded = any(pad != 0 for pad in (*window.before, *window.after))
    if not window.may_overhang and (count_include_pad or not is_padded):
        return total / tile.product(kernel_shape)
    counted, positions = x.shape[2:], window.positions
    if count_include_pad:  # what ceil_mode adds beyond the padding still does not count
        counted = tuple(map(tile.total, zip(window.before, counted, window.after, strict=True)))
        positions = tuple(map(tile.total, zip(window.before, positions, strict=True)))
    counts = tile.sum_over(window.outputs, tile.full(counted, 1, x.dtype)[positions])
    return total / tile.maximum(counts, 1)


@operator("LpPool", since=1)
@rounded_once
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: float = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require(p > 0, f"p is {p}; expected a positive number")
    window = slide(x.shape[2:], kernel_shape, auto_pad, dilations, pads, strides, ceil_mode, True)
    return raised(_pool(Aggregate.SUM, raised(abs(x), p), window), 1 / p)


@operator("MaxUnpool", since=9, sizes=["output_shape"])
def max_unpool(
    x: Tensor,
    offsets: Tensor,
    output_shape: Sequence[Size] | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require_shape("I", offsets, x.shape)
    offsets = as_indices("I", offsets)
    rank = len(_image_axes(x))
    kernel = per_axis("kernel_shape", kernel_shape, rank, 1)
    strides, pads = per_axis("strides", strides, rank, 1), per_axis("pads", pads, 2 * rank, 0)
    image = (
        (size - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[rank + axis]
        for axis, size in enumerate(x.shape[2:])
    )
    shape = output_shape or (*x.shape[:2], *image)
    require(len(shape) == x.rank, f"output_shape has {len(shape)} entries; expected {x.rank}")
    require(all(size >= 0 for size in shape), f"the output would be {tile.describe(shape)}")
    require_bounded("the output", shape, x.dtype)
    cells, cell = tile.product(shape), tile.indexes("i", x.shape)
    y = tile.scatter(tile.zeros([cells], x.dtype), [offsets[cell]], x[cell])
    outside = (offsets < 0) | (offsets >= cells)
    return tile.checked(tile.reshape(y, shape), outside, "an index is outside the output")


def _pool(aggregate: Aggregate, x: Tensor, window: Window) -> Tensor:
    require_channels(x)
    planes = tile.indexes("p", x.shape[:2])
    if not _is_quicker_by_axes(x, window):
        return tile.contract(aggregate, (*planes, *window.outputs), x[*planes, *window.positions])
    for axis, (output, position) in enumerate(
        zip(window.outputs, window.positions, strict=True), 2
    ):
        cell = tile.indexes("i", x.shape)
        before, after = cell[:axis], cell[axis + 1 :]
        x = tile.contract(aggregate, (*before, output, *after), x[*before, position, *after])
    return x


def _is_quicker_by_axes(x: Tensor, window: Window) -> bool:
    """Wide windows that overlap share most of their work."""
    shape, steps = list(map(estimate, x.shape[2:])), 0
    taps = [estimate(tap.extent) for tap in window.taps]
    for axis, output in enumerate(window.outputs):
        shape[axis] = estimate(output.extent)
        steps += math.prod(shape) * (taps[axis] + _STEPS_TO_STORE)
    return steps < math.prod(shape) * math.prod(taps)


@operator("GlobalMaxPool", since=1)
def global_max_pool(x: Tensor) -> Tensor:
    return max_along(x, _image_axes(x))


@operator("GlobalAveragePool", since=1, any_size=True)
@rounded_once
def global_average_pool(x: Tensor) -> Tensor:
    return mean_along(x, _image_axes(x))


@operator("GlobalLpPool", since=1)
@rounded_once
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    require(p > 0, f"p is {p}; expected a positive number")
    return raised(sum_along(raised(abs(x), p), _image_axes(x)), 1 / p)


def _image_axes(x: Tensor) -> range:
    require_channels(x)
    return range(2, x.rank)
