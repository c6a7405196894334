"""Remove work that PlaidML would really do: it copies for each reshape and folds no constants.

Axes of size 1 are dropped, so that most reshapes vanish and a product meets its elementwise
followers in one shape, which PlaidML needs in order to fuse them.
"""

import dataclasses
from collections.abc import Hashable, Sequence

from onnx_plaidml import tile
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.tile import Index, Program, Read, Shape, Size, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.integers import indexes_in, substitute
from onnx_plaidml.tile.sizes import ravel, unravel

_SMALL = 1024  # a constant of so many cells is folded even if its operands are smaller


def simplified(program: Program) -> Program:
    scalars: dict[Hashable, Tensor] = {}

    def rule(tensor: Tensor) -> Tensor:
        tensor = _folded(tensor)
        if isinstance(tensor, t.Constant) and not tensor.rank:
            return scalars.setdefault((tensor.dtype, tensor.array.tobytes()), tensor)
        return _squeezed(tensor)

    return program.rewritten(rule)


def _folded(tensor: Tensor) -> Tensor:
    arrays = [operand.array for operand in tensor.operands if isinstance(operand, t.Constant)]
    if not arrays or len(arrays) < len(tensor.operands) or isinstance(tensor, t.Scan):
        return tensor
    if tensor.size > max(_SMALL, 2 * sum(array.size for array in arrays)):
        return tensor
    return tile.constant(Interpreter({}).evaluate(tensor, arrays))


def _squeezed(tensor: Tensor) -> Tensor:
    """The statement without axes of size 1, and a reshape that restores them."""
    result: Tensor
    match tensor:
        case t.Reshape():
            result = tensor.source
        case t.Elementwise():
            arguments = tuple(_aligned(argument, tensor.shape) for argument in tensor.arguments)
            shape = _without_ones(tensor.shape)
            result = dataclasses.replace(tensor, shape=shape, arguments=arguments)
        case t.View(fill=None):
            result = _view(_real(tensor.axes), _direct(tensor.read, through_views=True))
        case t.View():
            result = tile.view(_real(tensor.axes), _padding(tensor.read), tensor.fill)
        case t.Contraction():
            result = _contraction(tensor)
        case t.Concat():
            pieces = [_aligned(piece, tensor.shape, whole=True) for piece in tensor.pieces]
            result = tile.concat(pieces, len(_without_ones(tensor.shape[: tensor.axis])))
        case t.Gather():
            source, table = tensor.operands
            rows = _reshape(source, (source.shape[0], *_without_ones(source.shape[1:])))
            result = tile.take(rows, _reshape(table, _without_ones(table.shape)), 0)
        case _:
            return tensor
    return _reshape(result, tensor.shape)


def _contraction(tensor: t.Contraction) -> Tensor:
    alone = len(tensor.reads) == 1
    reads = tuple(_direct(read, through_views=False) for read in tensor.reads)
    axes, shape = _real(tensor.axes), _without_ones(tensor.shape)
    result = dataclasses.replace(tensor, shape=shape, axes=axes, reads=reads)
    return _view(axes, reads[0]) if alone and not result.reduced else result


def _view(axes: Sequence[Index], read: Read) -> Tensor:
    shape = [axis.extent for axis in axes]
    in_order = ravel(read.positions, read.tensor.shape) == ravel(axes, shape)
    if in_order and tile.product(shape) == read.tensor.size:
        return _reshape(read.tensor, shape)
    return tile.view(axes, read)


def _direct(read: Read, through_views: bool) -> Read:
    """A read that is in range, from as far up as affine positions allow."""
    source, positions = read.tensor, _without_constant_indexes(read.positions)
    while True:
        if isinstance(source, t.Reshape):
            moved = unravel(ravel(positions, source.shape), source.source.shape)
            if not all(coefficient(p, i) is not None for p in moved for i in indexes_in(p)):
                break
            source, positions = source.source, moved
        elif isinstance(source, t.View) and source.fill is None and through_views:
            values = dict(zip(source.axes, positions, strict=True))
            positions = tuple(substitute(p, values) for p in source.read.positions)
            source = source.read.tensor
        else:
            break
    return source[positions]


def _padding(read: Read) -> Read:
    """A read that may leave its tensor, without the axes of size 1 on which it does not."""
    pairs = zip(_without_constant_indexes(read.positions), read.tensor.shape, strict=True)
    kept = [(position, size) for position, size in pairs if (position, size) != (0, 1)]
    return _reshape(read.tensor, [size for _, size in kept])[[position for position, _ in kept]]


def _aligned(x: Tensor, shape: Shape, whole: bool = False) -> Tensor:
    """An operand, without the axes that have size 1 in the result's `shape`."""
    pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
    sizes = [size for size, result in pairs if result != 1]
    while not whole and sizes[:1] == [1]:
        del sizes[0]
    return _reshape(x, sizes)


def _reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return _folded(tile.reshape(x, shape))


def _without_constant_indexes(positions: Shape) -> Shape:
    return tuple(substitute(p, {i: 0 for i in indexes_in(p) if i.extent == 1}) for p in positions)


def _without_ones(shape: Sequence[Size]) -> Shape:
    return tuple(size for size in shape if size != 1)


def _real(axes: Sequence[Index]) -> tuple[Index, ...]:
    return tuple(axis for axis in axes if axis.extent != 1)
