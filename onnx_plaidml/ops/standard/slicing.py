"""Operators that cut tensors apart, join them and repeat them."""

import itertools

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import axes_of, axis_of, only, require
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Shape, Size, Tensor
from onnx_plaidml.tile.sizes import may_be_small

_NO_END = 2**31 - 1


@operator("Concat", since=4, any_size=True)
def concat(first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    # Exporters start a growing tensor from an empty one whose other sizes are arbitrary.
    pieces = [first, *rest]
    rank = max(piece.rank for piece in pieces)
    axis = axis_of(axis, rank)
    filled = [p for p in pieces if p.shape != (0,) and (p.rank != rank or p.shape[axis] != 0)]
    if filled and first not in filled and first.rank == rank == filled[0].rank:
        # Those that are left may be empty as well, and then the first gives the shape.
        others = [(*p.shape[:axis], *p.shape[axis + 1 :]) for p in (first, filled[0])]
        if others[0] != others[1] and not filled[0].shape[axis]:
            filled = [p for p in filled if p.rank != rank or p.shape[axis]]
    if len(filled) > 1 and all(p.rank == rank and 0 in p.shape for p in filled):
        # The result has no cells either, so only the lengths along the axis can matter.
        before, after = filled[0].shape[:axis], filled[0].shape[axis + 1 :]
        filled = [tile.zeros((*before, p.shape[axis], *after), p.dtype) for p in filled]
    return tile.concat(filled or pieces[:1], axis if filled or first.rank == rank else 0)


@operator("Concat", since=1, any_size=True)
def concat_with_default_axis(first: Tensor, *rest: Tensor, axis: int = 1) -> Tensor:
    return concat(first, *rest, axis=axis)


@operator("Split", since=18, sizes=["lengths"], any_size=True)
def split(
    x: Tensor,
    lengths: Shape | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> list[Tensor]:
    if num_outputs is not None:
        require(not lengths, "only one of split and num_outputs may be given")
        fits = num_outputs == output_count
        require(fits, f"num_outputs is {num_outputs} but there are {output_count} outputs")
        size = x.shape[axis_of(axis, x.rank)]
        length = tile.ceil_divide(size, num_outputs) if size % num_outputs else size // num_outputs
        lengths = (*[length] * (num_outputs - 1), size - length * (num_outputs - 1))
    return split_evenly(x, lengths, axis=axis, output_count=output_count)


@operator("Split", since=13, sizes=["lengths"], any_size=True)
def split_evenly(
    x: Tensor, lengths: Shape | None = None, *, axis: int = 0, output_count: int
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    lengths = lengths or (x.shape[axis] // output_count,) * output_count
    fits = all(length >= 0 for length in lengths) and tile.same(tile.total(lengths), x.shape[axis])
    shapes = f"axis {axis} of {tile.describe(x.shape)} into {tile.describe(lengths)}"
    require(fits, f"cannot split {shapes}")
    require(len(lengths) == output_count, f"it has {len(lengths)} parts for {output_count} outputs")
    starts = itertools.accumulate((0, *lengths[:-1]))
    return [tile.narrow(x, axis, *part) for part in zip(starts, lengths, strict=True)]


@operator("Split", since=1, sizes=["lengths"], any_size=True)
def split_by_attribute(
    x: Tensor, lengths: Shape | None = None, *, axis: int = 0, split: Shape = (), output_count: int
) -> list[Tensor]:
    return split_evenly(x, lengths or split, axis=axis, output_count=output_count)


@operator("Slice", since=10, sizes=["starts", "ends", "axes", "steps"], any_size=True)
def slice_(
    x: Tensor, starts: Shape, ends: Shape, axes: Shape | None = None, steps: Shape | None = None
) -> Tensor:
    chosen = axes_of(axes or range(len(starts)), x.rank)
    steps = steps or (1,) * len(starts)
    fits = len(starts) == len(ends) == len(chosen) == len(steps)
    require(fits, "starts, ends, axes and steps must have one length")
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        x = tile.narrow(x, axis, *span(x.shape[axis], start, end, step), step)
    return x


@operator("Slice", since=1, any_size=True)
def slice_by_attributes(
    x: Tensor, *, starts: Shape, ends: Shape, axes: Shape | None = None
) -> Tensor:
    return slice_(x, starts, ends, axes)


def span(size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size]:
    """The first cell and the number of cells.

    Clamping by conditions keeps the result a plain formula, equal to the sizes that it meets later.
    Where data decides the sizes, as in "the best 100", such a condition would often fail.
    """
    require(step, "a step is 0")
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0 and any(map(may_be_small, (size, start, end))):
        start = 0 if start == 0 else tile.least(tile.greatest(start, 0), size)
        end = min(end, size) if isinstance(end, int) and end >= _NO_END else tile.least(end, size)
        distance = end if start == 0 and end == size else tile.greatest(end - start, 0)
        return start, tile.ceil_divide(distance, step)
    if step > 0:
        start = min(max(start, 0), size)
        distance = min(end, size) - start
    else:
        start = min(max(start, 0), size - 1)
        distance = start - max(end, -1)
    return start, tile.ceil_divide(max(distance, 0), abs(step))


@operator("Expand", since=8, sizes=["shape"], any_size=True)
def expand(x: Tensor, shape: Shape) -> Tensor:
    # A size given as a formula may be 1 at present, and then it broadcasts.
    target = tuple(index.extent for index in tile.indexes("i", shape))
    return tile.broadcast_to(x, tile.broadcast_shape(x.shape, target))


@operator("Tile", since=6, sizes=["repeats"], any_size=True)
def repeat(x: Tensor, repeats: Shape) -> Tensor:
    require(len(repeats) == x.rank, f"repeats has {len(repeats)} entries; expected {x.rank}")
    copies, cell = tile.indexes("r", repeats), tile.indexes("i", x.shape)
    pairs = list(zip(copies, cell, strict=True))
    axes = [index for copy, i in pairs for index in ([i] if copy.extent == 1 else [copy, i])]
    return tile.reshape(tile.view(axes, x[cell]), [copy.extent * i.extent for copy, i in pairs])


@operator("Tile", since=1, sizes=["tiles", "axis"], any_size=True)
def repeat_along_axis(x: Tensor, tiles: Shape, axis: Shape) -> Tensor:
    count, chosen = only("tiles", tiles), axis_of(only("axis", axis), x.rank)
    return repeat(x, tuple(count if n == chosen else 1 for n in range(x.rank)))
