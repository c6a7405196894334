"""Operators that write cells at positions given by another tensor."""

from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import BOOL, INT32, INT64, UINT64
from onnx_plaidml.ops.common.checks import (
    as_indices,
    axis_of,
    require,
    require_one_of,
    require_shape,
)
from onnx_plaidml.ops.common.precision import require_number, widen
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.gathering import element_positions, tuple_positions
from onnx_plaidml.tile import Aggregate, Function, Index, Tensor
from onnx_plaidml.tile.functions import common_type
from onnx_plaidml.tile.tensors import Position

_AGGREGATES = {
    "add": Aggregate.SUM,
    "mul": Aggregate.PRODUCT,
    "max": Aggregate.MAX,
    "min": Aggregate.MIN,
}
_ON_BOOL = _AGGREGATES | {"add": Aggregate.MAX, "mul": Aggregate.MIN}


@operator("Scatter", since=9, any_size=True)
def scatter(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0) -> Tensor:
    return scatter_elements(x, indices, updates, axis=axis)


@operator("ScatterElements", since=11, any_size=True)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    cell, positions = element_positions(x, indices, axis)
    return _written(x, positions, updates, cell, reduction)


@operator("ScatterND", since=11, any_size=True)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    which, chosen = tuple_positions(indices, x.shape)
    rest = tile.indexes("k", x.shape[len(chosen) :])
    return _written(x, (*chosen, *rest), updates, (*which, *rest), reduction)


@operator("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    require_one_of("mode", mode, ("linear", "circular"))
    axis = axis_of(axis, cache.rank)
    require(axis, "axis must not be the batch axis")
    batch, capacity = cache.shape[0], cache.shape[axis]
    fits = update.rank == cache.rank and update.shape[axis] <= capacity
    require(fits, f"update {tile.describe(update.shape)} does not fit {tile.describe(cache.shape)}")
    length = update.shape[axis]
    starts = tile.zeros([batch], INT64) if starts is None else as_indices("write_indices", starts)
    require_shape("write_indices", starts, (batch,))
    if mode == "linear":
        outside = (starts < 0) | (starts > capacity - length)
        starts = tile.checked(starts, outside, "the update does not fit the cache at write_indices")
    else:
        starts = tile.apply(Function.REM, starts, capacity) + capacity
    places = tile.along(starts, 0, 2) + tile.iota(length, starts.dtype)
    if mode == "circular":
        places = tile.apply(Function.REM, places, capacity)
    cell = tile.indexes("i", (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    positions: list[Position] = list(cell)
    positions[axis] = places[cell[0], cell[axis]]
    return _written(cache, positions, update, cell, "none")


def _written(
    x: Tensor, positions: Sequence[Position], updates: Tensor, cell: Sequence[Index], reduction: str
) -> Tensor:
    """`x` after `updates[cell]` has been combined with `x[positions]`."""
    require_one_of("reduction", reduction, ("none", *_AGGREGATES, "mean"))
    require_shape("updates", updates, tuple(index.extent for index in cell))
    dtype = common_type([x.dtype, updates.dtype])
    if reduction == "none":
        return tile.scatter(x, positions, updates[cell])
    if reduction == "mean":
        return tile.demote(_mean(x, positions, updates, cell), dtype)
    aggregate = (_ON_BOOL if dtype == BOOL else _AGGREGATES)[reduction]
    return tile.demote(tile.scatter(widen(x), positions, widen(updates)[cell], aggregate), dtype)


def _mean(
    x: Tensor, positions: Sequence[Position], updates: Tensor, cell: Sequence[Index]
) -> Tensor:
    """Each cell's mean with its updates, also where their sum would overflow."""

    def total(base: Tensor, terms: Tensor) -> Tensor:
        return tile.scatter(base, positions, terms[cell], Aggregate.SUM)

    require_number(x)
    is_float = dtypes.is_float(x.dtype)
    wide = dtypes.widened(x.dtype) if is_float or x.dtype == UINT64 else INT64
    x, updates = tile.cast(x, wide), tile.cast(updates, wide)
    counts = tile.cast(
        total(tile.full(x.shape, 1, INT32), tile.full(updates.shape, 1, INT32)), wide
    )
    shares = tile.gather(cell, counts, positions)
    quotients = total(x / counts, updates / shares)
    if is_float:
        sums = total(x, updates)
        return tile.where(abs(sums) < dtypes.highest(wide), sums / counts, quotients)
    rest = total(tile.apply(Function.REM, x, counts), tile.apply(Function.REM, updates, shares))
    rounded_up = tile.apply(Function.REM, rest, counts) < 0
    return quotients + rest / counts - tile.cast(rounded_up, wide)
