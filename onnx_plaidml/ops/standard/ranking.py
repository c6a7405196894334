"""Finding the largest and smallest cells: ArgMax, ArgMin and TopK."""

from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import axis_of, only, require
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.reductions import max_along, min_along
from onnx_plaidml.tile import Size, Tensor


def attains(x: Tensor, extreme: Tensor) -> Tensor:
    """Which cells are their maximum or minimum. A NaN is both."""
    found = tile.equal(x, extreme)
    return found | tile.is_nan(x) if dtypes.is_float(x.dtype) else found


def index_type(count: Size) -> dtypes.DType:
    """The faster of the index types that hold `count`."""
    return dtypes.INT32 if count < 2**31 else dtypes.INT64


def counter(count: Size) -> Tensor:
    """0, 1, ..., count - 1."""
    return tile.iota(count, index_type(count))


@operator("ArgMax", since=1)
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    return _position(attains(x, max_along(x, [axis])), axis, keepdims, select_last_index)


@operator("ArgMin", since=1)
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    return _position(attains(x, min_along(x, [axis])), axis, keepdims, select_last_index)


def _position(found: Tensor, axis: int, keep_axis: int, last: int) -> Tensor:
    positions = tile.along(counter(found.shape[axis]), axis, found.rank)
    pick, never = (max_along, 0) if last else (min_along, dtypes.highest(positions.dtype))
    result = pick(tile.where(found, positions, never), [axis], bool(keep_axis))
    require(found.shape[axis] != 0 or 0 in result.shape, f"axis {axis} is empty")
    return tile.cast(result, dtypes.INT64)


@operator("TopK", since=10, sizes=["k"])
def top_k(
    x: Tensor, k: Sequence[Size], *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    axis = axis_of(axis, x.rank)
    ranked = tile.top_k(tile.move_axis(x, axis, x.rank - 1), only("K", k), bool(largest))
    positions = tile.move_axis(ranked, x.rank - 1, axis)
    cell = tile.indexes("i", positions.shape)
    return tile.gather(cell, x, (*cell[:axis], positions[cell], *cell[axis + 1 :])), positions


@operator("TopK", since=1)
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return top_k(x, [k], axis=axis)
