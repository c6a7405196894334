"""Views and joins without Tile's `default` clause, which kills PlaidML's OpenCL generator."""

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT32, Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.engines.plaidml.legalise.lookups import leading_axes
from onnx_plaidml.tile import Index, Size, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.text import is_zero

_LARGE = 4096
_LONG_ROW = 8


def expanded(tensor: Tensor) -> Tensor:
    match tensor:
        case t.View():
            return _view(tensor)
        case t.Concat():
            return _concat(tensor)
    return tensor


def _view(view: t.View) -> Tensor:
    result = _by_rows(view)
    if result is None:
        if view.fill is None or is_zero(view.fill):
            return view
        result = tile.view(view.axes, view.read, 0)
    if view.fill is not None:
        for position, size in zip(view.read.positions, view.read.tensor.shape, strict=True):
            if not (inside := _inside(view, position, size)).all():
                result = tile.where(tile.constant(inside), result, view.fill)
    return result


def _by_rows(view: t.View) -> Tensor | None:
    """The view as a gather of whole rows, which is several times as fast as a contraction."""
    source = view.read.tensor
    axes, positions, shape = leading_axes(view.axes, view.read.positions, source.shape)
    row = source.shape[len(shape) :]
    if view.size < _LARGE or tile.product(row) < _LONG_ROW or not axes:
        return None
    count = int(tile.product(shape))
    numbers = tile.constant(np.arange(count).reshape(tuple(map(int, shape))), INT32)
    table = tile.view(axes, numbers[view.read.positions[: len(positions)]], 0)
    return tile.take(tile.reshape(source, (count, *row)), tile.constant(_computed(table)), 0)


def _inside(view: t.View, position: Size, size: Size) -> Array:
    """Where one position is in range, as an array that broadcasts to the view."""
    used = indexes_in(position)
    axes = [a if a in used else Index(f"unused{n}", 1) for n, a in enumerate(view.axes)]
    return _computed(tile.view(axes, tile.constant(np.ones(int(size), bool))[position], False))


def _computed(tensor: Tensor) -> Array:
    return Interpreter({}).run(tile.Program((), (tensor,)), [])[0]


def _concat(concat: t.Concat) -> Tensor:
    cell, axis = tile.indexes("i", concat.shape), concat.axis
    places = np.arange(int(concat.shape[axis])).reshape(-1, *[1] * (concat.rank - axis - 1))
    start, result = 0, None
    for piece in concat.pieces:
        read = piece[*cell[:axis], cell[axis] - start, *cell[axis + 1 :]]
        placed = expanded(tile.view(cell, read, 0))
        result = (
            placed if result is None else tile.where(tile.constant(places < start), result, placed)
        )
        start += int(piece.shape[axis])
    assert result is not None
    return result
