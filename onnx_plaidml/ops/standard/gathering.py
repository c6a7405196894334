"""Operators that read cells at positions given by another tensor."""

from collections.abc import Sequence

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import (
    as_indices,
    axis_of,
    require,
    require_one_of,
    require_shape,
)
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Index, Read, Size, Tensor
from onnx_plaidml.tile.tensors import Position


def positions_within(indices: Tensor, size: Size) -> Tensor:
    """Indexes counted from the front. One outside `[-size, size)` fails the run."""
    indices = as_indices("indices", indices)
    require(size != 0 or not indices.size, "an index is out of range for an empty axis")
    if indices.dtype == dtypes.INT32 and size >= 2**31:
        indices = tile.cast(indices, dtypes.INT64)
    if isinstance(indices, tile.Constant) and indices.array.size:
        low, high = int(indices.array.min()), int(indices.array.max())
        complaint = f"an index is out of range for an axis of {tile.describe([size])[1:-1]}"
        require(-size <= low and high < size, complaint)
        return indices if low >= 0 else tile.where(indices < 0, indices + size, indices)
    positions = tile.where(indices < 0, indices + size, indices)
    outside = (indices < -size) | (indices >= size)
    return tile.checked(positions, outside, "an index is out of range")


def counted_within(name: str, values: Tensor, limit: Size) -> Tensor:
    """Integers that do not count from the end. One outside `[0, limit)` fails the run."""
    values = as_indices(name, values)
    outside = (values < 0) | (values >= limit)
    return tile.checked(values, outside, f"a value in {name} is out of range")


def element_positions(
    x: Tensor, indices: Tensor, axis: int
) -> tuple[tuple[Index, ...], list[Position]]:
    """A cell of `indices`, and the cell of `x` that it names by replacing one position."""
    axis = axis_of(axis, x.rank)
    fits = indices.rank == x.rank and all(
        n == axis or size <= x.shape[n] for n, size in enumerate(indices.shape)
    )
    require(fits, f"indices {tile.describe(indices.shape)} do not fit {tile.describe(x.shape)}")
    cell = tile.indexes("i", indices.shape)
    return cell, [*cell[:axis], positions_within(indices, x.shape[axis])[cell], *cell[axis + 1 :]]


def tuple_positions(indices: Tensor, sizes: Sequence[Size]) -> tuple[tuple[Index, ...], list[Read]]:
    """Which tuple along the last axis of `indices`, and its positions in the first of `sizes`."""
    fits = indices.rank and indices.shape[-1] <= len(sizes)
    require(fits, f"indices {tile.describe(indices.shape)} do not fit {tile.describe(sizes)}")
    which = tile.indexes("i", indices.shape[:-1])
    columns = (tile.view(which, indices[*which, n]) for n in range(int(indices.shape[-1])))
    return which, [
        positions_within(c, size)[which] for c, size in zip(columns, sizes, strict=False)
    ]


def sequence_lengths(lengths: Tensor, batch: Size, steps: Size) -> Tensor:
    """One length for each sequence. One outside `[0, steps]` fails the run."""
    require_shape("sequence_lens", lengths, [batch])
    lengths = as_indices("sequence_lens", lengths)
    outside = (lengths < 0) | (lengths > steps)
    return tile.checked(lengths, outside, "a sequence length is out of range")


@operator("Gather", since=1, any_size=True)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    positions = positions_within(indices, size)
    if progression := _progression(indices):
        start, step = progression
        part = tile.narrow(x, axis, start + size if start < 0 else start, indices.size, step)
        return tile.reshape(part, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return tile.take(x, positions, axis)


def _progression(indices: Tensor) -> tuple[int, int] | None:
    """The start and step of constant, evenly spaced indexes of one sign, which make a view."""
    if not isinstance(indices, tile.Constant) or indices.size == 0:
        return None
    values = indices.array.ravel().astype(dtypes.INT64)
    steps = np.diff(values)
    if (steps != steps[:1]).any() or (values[0] < 0) != (values[-1] < 0):
        return None
    return int(values[0]), int(steps[0]) if steps.size else 1


@operator("GatherElements", since=11, any_size=True)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    cell, positions = element_positions(x, indices, axis)
    return tile.gather(cell, x, positions)


@operator("GatherND", since=11, any_size=True)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    shapes = f"data {tile.describe(x.shape)} and indices {tile.describe(indices.shape)}"
    fits = 0 <= batch_dims < min(x.rank, indices.rank)
    fits = fits and tile.same_shape(x.shape[:batch_dims], indices.shape[:batch_dims])
    require(fits, f"{shapes} do not share {batch_dims} batch axes")
    which, chosen = tuple_positions(indices, x.shape[batch_dims:])
    rest = tile.indexes("k", x.shape[batch_dims + len(chosen) :])
    return tile.gather((*which, *rest), x, (*which[:batch_dims], *chosen, *rest))


@operator("ReverseSequence", since=10)
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require_one_of("(batch_axis, time_axis)", (batch_axis, time_axis), ((0, 1), (1, 0)))
    require(x.rank >= 2, f"the input has rank {x.rank}; expected 2 or more")
    cell, steps = tile.indexes("i", x.shape), x.shape[time_axis]
    lengths = sequence_lengths(lengths, x.shape[batch_axis], steps)
    ends, time = tile.along(lengths, batch_axis, 2), tile.iota(steps, lengths.dtype)
    time = tile.along(time, time_axis, 2)
    positions: list[Position] = list(cell)
    positions[time_axis] = tile.where(time < ends, ends - 1 - time, time)[cell[:2]]
    return tile.gather(cell, x, positions)
