"""Operators that choose each cell by comparing its position with something."""

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT64
from onnx_plaidml.graph import dtype_of
from onnx_plaidml.ops.common.checks import (
    as_indices,
    axis_of,
    only,
    require,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.registry import Numbers, operator, register
from onnx_plaidml.tile import Size, Tensor


@register("OneHot", since=11, numbers=["depth"])
def one_hot(indices: Tensor, depth: Numbers, values: Tensor, *, axis: int = -1) -> Tensor:
    indices = tile.cast(indices, INT64)
    indices = tile.where(indices < 0, indices + _class_count(depth), indices)
    return one_hot_from_front(indices, depth, values, axis=axis)


@register("OneHot", since=9, numbers=["depth"])
def one_hot_from_front(
    indices: Tensor, depth: Numbers, values: Tensor, *, axis: int = -1
) -> Tensor:
    require_shape("values", values, [2])
    axis = axis_of(axis, indices.rank + 1)
    classes = tile.along(tile.iota(_class_count(depth)), axis, indices.rank + 1)
    chosen = tile.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    off, on = tile.view((), values[0]), tile.view((), values[1])
    return tile.where(tile.equal(tile.cast(chosen, INT64), classes), on, off)


def _class_count(depth: Numbers) -> Size:
    count = only("depth", depth.values)
    if not isinstance(count, int | float):
        return count
    require(0 <= count < 2**63, f"depth is {count}; expected a number of classes")
    return int(count)


@operator("EyeLike", since=9, shapes=["x"])
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require_rank("the input", x, 2)
    rows, columns = _positions(x)
    return tile.cast(tile.equal(rows + k, columns), x.dtype if dtype is None else dtype_of(dtype))


@operator("Trilu", since=14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.rank >= 2, f"the input has rank {x.rank}; expected 2 or more")
    diagonal, columns = _positions(x)
    if k is not None:
        require(k.size == 1, f"k has shape {tile.describe(k.shape)}; expected a scalar")
        k = tile.cast(as_indices("k", k), INT64)
        diagonal += tile.clamp(tile.reshape(k, ()), -x.shape[-2], x.shape[-1])
    kept = columns >= diagonal if upper else columns <= diagonal
    return tile.where(kept, x, tile.zeros((), x.dtype))


def _positions(x: Tensor) -> tuple[Tensor, Tensor]:
    """Row and column numbers that broadcast over the last two axes."""
    return tile.along(tile.iota(x.shape[-2]), 0, 2), tile.iota(x.shape[-1])
