"""Halve the depth of a quantised product, on a CPU.

Its factors are int32, but hold 8-bit values less a zero point. Two of those fit in one int32, and
x86 multiplies both pairs and adds the results in one instruction. The result is exact.
"""

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import INT32
from onnx_plaidml.tile import Function, Index, Program
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.integers import indexes_in, substitute, terms_of
from onnx_plaidml.tile.layout import data_and_weights

_LARGEST_HALF = 2**15 - 1
_MAX_LOOKBACK = 8


class PairedProduct(t.Contraction):
    """A sum of products whose factors each hold two 16-bit numbers, multiplied pairwise."""


def pair_integers(program: Program) -> Program:
    return program.rewritten(_paired)


def _paired(tensor: t.Tensor) -> t.Tensor:
    if not isinstance(tensor, t.Contraction) or len(tensor.reads) < 2 or tensor.dtype != INT32:
        return tensor
    if any(_magnitude(operand) > _LARGEST_HALF for operand in tensor.operands):
        return tensor
    data, _ = data_and_weights(tensor)
    for index in reversed(data.indexes):
        if index in tensor.reduced and isinstance(index.extent, int) and index.extent % 2 == 0:
            pair = Index(f"{index.name}pair", index.extent // 2)
            first, second = (_in_pairs(read, index, pair) for read in tensor.reads)
            if first and second:
                return PairedProduct(
                    tensor.shape, INT32, tensor.axes, tensor.aggregate, (first, second)
                )
    return tensor


def _magnitude(tensor: t.Tensor, lookback: int = _MAX_LOOKBACK) -> float:
    """A bound on the absolute values of an integer tensor."""
    if not dtypes.is_integer(tensor.dtype):
        return np.inf
    if isinstance(tensor, t.Constant):
        return max(-int(tensor.array.min()), int(tensor.array.max()))
    if tensor.dtype.itemsize == 1:
        return 255
    function = tensor.function if isinstance(tensor, t.Elementwise) else None
    adds = function in (Function.CAST, Function.ADD, Function.SUB) and tensor.dtype == INT32
    if lookback and (adds or isinstance(tensor, t.View | t.Reshape)):
        return sum(_magnitude(operand, lookback - 1) for operand in tensor.operands)
    return np.inf


def _in_pairs(read: t.Read, index: Index, pair: Index) -> t.Read | None:
    """A read of the tensor with neighbours along `index` packed together, if they line up."""
    axes = [axis for axis, position in enumerate(read.positions) if index in indexes_in(position)]
    if len(axes) != 1:
        return None
    (axis,), source = axes, read.tensor
    position = substitute(read.positions[axis], {i: 0 for i in read.indexes if i.extent == 1})
    size, rest = source.shape[axis], position - index
    odd = any(factor % 2 for factor in terms_of(rest).values()) or size % 2 != 0
    if odd or coefficient(position, index) != 1:
        return None
    if isinstance(source, t.Constant):
        low, high = (np.take(source.array, range(n, int(size), 2), axis) for n in (0, 1))
        packed = tile.constant(low & 0xFFFF | high << 16)
    else:
        even, uneven = (tile.narrow(source, axis, n, size // 2, 2) for n in (0, 1))
        packed = even & 0xFFFF | uneven << 16
    return packed[*read.positions[:axis], rest // 2 + pair, *read.positions[axis + 1 :]]
