"""Operators that keep as many cells as the data decides."""

import math

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import INT64, Array
from onnx_plaidml.graph import Node
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import axis_of, require
from onnx_plaidml.ops.common.host_values import require_data
from onnx_plaidml.ops.registry import host_step


@host_step("NonZero", since=9, counted_axes=[1])
def non_zero(x: Array) -> Array:
    is_set = x.astype(bool, copy=False)
    require_room((x.ndim, int(np.count_nonzero(is_set))), INT64)
    return np.ascontiguousarray(np.argwhere(is_set).T, INT64)


def _axis(node: Node) -> int:
    return int(node.attributes.get("axis", 0))


@host_step("Compress", since=9, counted_axes=lambda node: [_axis(node)])
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    require(condition.ndim == 1, f"the condition has rank {condition.ndim}; expected 1")
    require(condition.dtype == dtypes.BOOL, f"the condition is {condition.dtype}; expected bool")
    x, axis = _along(x, axis)
    kept, size = np.flatnonzero(condition), x.shape[axis]
    require_data((kept < size).all(), f"the condition selects beyond the axis of size {size}")
    return x.take(kept, axis)


@host_step("Unique", since=11, counted_axes=lambda node: [_axis(node), 0, 0, 0])
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    """All NaNs count as one value, the largest."""
    x, axis = _along(x, axis)
    keys = np.moveaxis(x, axis, 0).astype(dtypes.widened(x.dtype))
    if keys.ndim > 1:
        keys = _row_keys(keys.reshape(len(keys), math.prod(keys.shape[1:])))
    rows = 0 if keys.ndim > 1 else None  # NumPy 2.0 would treat a vector as rows too
    _, firsts, inverse, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True, axis=rows
    )
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return x.take(firsts, axis), *(a.ravel().astype(INT64) for a in (firsts, inverse, counts))


def _row_keys(rows: Array) -> Array:
    """NumPy compares rows slowly, and only of plain numbers. So each value stands in as its rank,
    and the ranks of a short row are the digits of one number."""
    values, ranks = np.unique(rows, return_inverse=True)
    ranks, width = ranks.reshape(rows.shape), rows.shape[1]
    if width * len(values).bit_length() > 62:
        return ranks
    return ranks @ len(values) ** np.arange(width, dtype=INT64)[::-1]


def _along(x: Array, axis: int | None) -> tuple[Array, int]:
    """Without an axis, the operators work on the flattened tensor."""
    return (x.ravel(), 0) if axis is None else (x, axis_of(axis, x.ndim))
