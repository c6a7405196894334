"""Operators that read cells at positions given by another tensor."""

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.checks import axis_of, require
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Size, Tensor


def positions_within(indices: Tensor, size: Size) -> Tensor:
    """Indexes counted from the front. One outside `[-size, size)` fails the run."""
    name = dtypes.name_of(indices.dtype)
    require(dtypes.is_integer(indices.dtype), f"indices must be integers, not {name}")
    if indices.dtype != dtypes.INT32:
        indices = tile.cast(indices, dtypes.INT64)
    if isinstance(indices, tile.Constant) and indices.array.size:
        low, high = int(indices.array.min()), int(indices.array.max())
        complaint = f"an index is out of range for an axis of {tile.describe([size])[1:-1]}"
        require(-size <= low and high < size, complaint)
        return indices if low >= 0 else tile.where(indices < 0, indices + size, indices)
    positions = tile.where(indices < 0, indices + size, indices)
    outside = (indices < -size) | (indices >= size)
    return tile.checked(positions, outside, "an index is out of range")


@operator("Gather", since=1)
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
