"""Short names for the statements that lowerings write again and again."""

from collections.abc import Callable, Iterable, Sequence

from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile import build
from onnx_plaidml.tile.functions import Aggregate, Function
from onnx_plaidml.tile.integers import Index, Size
from onnx_plaidml.tile.sizes import broadcast_shape, describe, indexes, same_shape
from onnx_plaidml.tile.tensors import Operand, Read, Tensor


def _function(function: Function) -> Callable[..., Tensor]:
    return lambda *operands: build.apply(function, *operands)


minimum = _function(Function.MIN)
maximum = _function(Function.MAX)
equal = _function(Function.EQUAL)
where = _function(Function.SELECT)
power = _function(Function.POW)
sqrt = _function(Function.SQRT)
exp = _function(Function.EXP)
log = _function(Function.LOG)
tanh = _function(Function.TANH)
erf = _function(Function.ERF)
floor = _function(Function.FLOOR)
ceil = _function(Function.CEIL)
rint = _function(Function.RINT)


def is_nan(x: Tensor) -> Tensor:
    return ~equal(x, x)


def clamp(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def sum_over(axes: Sequence[Index], term: Read | tuple[Read, Read]) -> Tensor:
    """`result[axes] += term`."""
    return build.contract(Aggregate.SUM, axes, term)


def reduce(aggregate: Aggregate, x: Tensor, axes: Iterable[int], keep_axes: bool = True) -> Tensor:
    """Aggregate along some axes, which stay with size 1 unless `keep_axes` is false."""
    axes = set(axes)
    if not axes:
        return x
    cell = indexes("i", x.shape)
    kept = [Index(f"one{axis}", 1) if axis in axes else index for axis, index in enumerate(cell)]
    if not keep_axes:
        kept = [index for axis, index in enumerate(cell) if axis not in axes]
    return build.contract(aggregate, kept, x[cell])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """Axis `k` of the result is axis `order[k]` of `x`."""
    if sorted(order) != list(range(x.rank)):
        raise ModelError(f"{list(order)} is not an order of {x.rank} axes")
    cell = indexes("i", x.shape)
    return build.view([cell[axis] for axis in order], x[cell])


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    """Move one axis. Neither number is negative."""
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(target, source)
    return transpose(x, order)


def broadcast_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    if not same_shape(broadcast_shape(x.shape, tuple(shape)), shape):
        raise ModelError(f"shape {describe(x.shape)} does not broadcast to {describe(shape)}")
    cell = indexes("i", shape)
    return build.view(cell, x[broadcast_cell(x.shape, cell)])


def broadcast_cell(shape: Sequence[Size], cell: Sequence[Size]) -> list[Size]:
    """The cell of a tensor of `shape` that broadcasting pairs with `cell` of the result."""
    aligned = cell[len(cell) - len(shape) :]
    return [0 if size == 1 else position for size, position in zip(shape, aligned, strict=True)]


def narrow(x: Tensor, axis: int, start: Size, count: Size, step: Size = 1) -> Tensor:
    """`count` cells along one axis, from `start`, `step` apart."""
    cell = indexes("i", (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    position = start if cell[axis].extent == 1 else start + cell[axis] * step
    return build.view(cell, x[*cell[:axis], position, *cell[axis + 1 :]])


def take(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """Replace one axis by the axes of `positions`, which are clamped into range."""
    before, after = indexes("i", x.shape[:axis]), indexes("k", x.shape[axis + 1 :])
    chosen = indexes("j", positions.shape)
    return build.gather((*before, *chosen, *after), x, (*before, positions[chosen], *after))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of `rank`."""
    return build.reshape(vector, (vector.size, *[1] * (rank - axis - 1)))
