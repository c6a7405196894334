"""Contractions, views and joins in forms that PlaidML gets right."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import BOOL, INT8
from onnx_plaidml.engines.plaidml.legalise import products
from onnx_plaidml.engines.plaidml.legalise.padding import in_range, padded_sum, past_primes
from onnx_plaidml.tile import Aggregate, Index, Read, Size, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import bounds
from onnx_plaidml.tile.integers import substitute

_MAX_TERMS = {1: 2048, 2: 4608}
"""By the number of reads, the longest sum that is left to PlaidML's single accumulator."""
_TERMS_IN_A_PIECE = 512
_MAX_PARTIAL_PRODUCTS = 64
_MAX_PIECES = 4  # each piece of a join is padded to the whole result


def expanded(tensor: Tensor) -> Tensor:
    match tensor:
        case t.View(fill=Tensor() as fill):
            return tile.view(tensor.axes, in_range(tensor.read, fill))
        case t.Concat():
            return _joined(tensor.pieces, tensor.axis)
        case t.Contraction():
            return _contraction(tensor)
    return tensor


def _joined(pieces: Sequence[Tensor], axis: int) -> Tensor:
    if len(pieces) > _MAX_PIECES:
        size = math.ceil(len(pieces) / _MAX_PIECES)
        pieces = [_joined(pieces[n : n + size], axis) for n in range(0, len(pieces), size)]
    return tile.concat(pieces, axis)


def _contraction(tensor: t.Contraction) -> Tensor:
    aggregate, axes = tensor.aggregate, tensor.axes
    reads = [in_range(read, aggregate.identity(tensor.dtype)) for read in tensor.reads]
    if aggregate is Aggregate.SUM:
        return _sum(axes, reads)
    if aggregate is Aggregate.PRODUCT:
        return tile.contract(aggregate, axes, reads[0])
    return _extreme(aggregate, axes, reads[0])


def _extreme(aggregate: Aggregate, axes: Sequence[Index], read: Read) -> Tensor:
    """Every maximum and minimum as a minimum of signed numbers, the one that works everywhere."""
    x, dtype = read.tensor, read.tensor.dtype

    def of(aggregate: Aggregate, source: Tensor) -> Tensor:
        return _extreme(aggregate, axes, source[read.positions])

    if dtype == BOOL:
        return of(aggregate, tile.cast(x, INT8)) > 0
    if dtype.kind == "u":
        signed = np.dtype(f"i{dtype.itemsize}")
        sign = tile.constant(dtypes.lowest(signed), signed)
        return tile.cast(of(aggregate, tile.cast(x, signed) ^ sign) ^ sign, dtype)
    if aggregate is Aggregate.MAX:
        return ~of(Aggregate.MIN, ~x) if dtype.kind == "i" else -of(Aggregate.MIN, -x)
    least = tile.contract(Aggregate.MIN, axes, read)
    if dtype.kind == "i":
        return least
    # PlaidML skips NaN and starts from the largest finite number, so those cells are counted apart.
    nan, number, infinity = (tile.constant(order, INT8) for order in range(3))
    kind = of(Aggregate.MIN, tile.where(x < np.inf, number, tile.where(x > 0, infinity, nan)))
    special = tile.where(tile.equal(kind, nan), tile.constant(np.nan, dtype), np.inf)
    return tile.where(tile.equal(kind, number), least, special)


def _sum(axes: Sequence[Index], reads: Sequence[Read]) -> Tensor:
    plain = t.Contraction(
        tuple(axis.extent for axis in axes),
        reads[0].tensor.dtype,
        tuple(axes),
        Aggregate.SUM,
        tuple(reads),
    )
    terms = tile.product(index.extent for index in plain.reduced)
    if dtypes.is_float(plain.dtype) and terms > _MAX_TERMS[len(reads)]:
        pieces = tile.ceil_divide(terms, _TERMS_IN_A_PIECE)
        is_few = len(reads) == 2 and pieces <= _MAX_PARTIAL_PRODUCTS
        return _in_pieces(plain, int(pieces)) if is_few else _in_blocks(plain)
    if len(reads) == 2:
        return products.arranged(plain)
    return padded_sum(axes, reads, past_primes(axes))


def _in_pieces(whole: t.Contraction, count: int) -> Tensor:
    """A product as the sum of a few shorter ones. Unlike blocks, they reach the matrix kernels."""
    longest = _longest(whole)
    extent = int(longest.extent)
    width = _even(math.ceil(extent / count))
    ends = sorted({*range(0, extent, width), extent - extent % 2, extent})
    first, *others = (
        _part(whole, Index(f"{longest.name}_piece", end - start) + start)
        for start, end in itertools.pairwise(ends)
    )
    return sum(others, first)


def _in_blocks(whole: t.Contraction) -> Tensor:
    """A long sum as a sum of partial sums, which keeps the rounding error small."""
    longest = _longest(whole)
    width = _even(math.isqrt(int(longest.extent)))
    count, rest = divmod(int(longest.extent), width)
    name = f"{longest.name}_"
    block, within = Index(f"{name}block", count), Index(f"{name}within", width)
    total = _sum(whole.axes, [_part(whole, block * width + within, block)[block, *whole.axes]])
    return total + _part(whole, Index(f"{name}rest", rest) + count * width) if rest else total


def _even(width: int) -> int:
    """The matrix kernels need an even number of terms."""
    return width - width % 2 or 1


def _longest(whole: t.Contraction) -> Index:
    return max(whole.reduced, key=lambda index: int(index.extent))


def _part(whole: t.Contraction, position: Size, *kept: Index) -> Tensor:
    """The sum of the terms whose longest index has this form."""
    at = {_longest(whole): position}
    reads = [read.tensor[[substitute(p, at) for p in read.positions]] for read in whole.reads]
    return _sum((*kept, *whole.axes), list(map(_cropped, reads)))


def _cropped(read: Read) -> Read:
    """Only the weights that a piece reads, since it may get a padded copy of its own."""
    if not isinstance(read.tensor, t.Constant):
        return read
    spans, positions = [], []
    for position in read.positions:
        low, high = bounds(position)
        assert isinstance(low, int) and isinstance(high, int)
        spans.append(slice(low, high + 1))
        positions.append(position - low)
    return tile.constant(read.tensor.array[tuple(spans)], read.tensor.dtype)[positions]
