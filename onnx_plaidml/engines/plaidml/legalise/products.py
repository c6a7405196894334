"""Sums of two reads, in the forms that PlaidML's CPU compiler gets right and runs fast.

Only `O[m, n] += A[m, k] * B[k, n]`, with an even `n` and `k`, reaches its matrix kernels. They
are some 40 times as fast as its own loops.
"""

from onnx_plaidml import dtypes, tile
from onnx_plaidml.engines.plaidml.legalise.padding import padded_sum, past_primes, rounded_up
from onnx_plaidml.tile import Index, Read, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.integers import indexes_in

_WORTH_COPYING = 2**15  # multiplications
_ALIASING_STRIDE = 256  # rows of weights that are a multiple of this apart share their cache lines
_CACHE_LINE = 16


def arranged(product: t.Contraction) -> Tensor:
    """An equal tensor, for a product whose reads are in range."""
    axes, (left, right) = product.axes, product.reads
    longer = past_primes(axes)
    last = next((axis for axis in reversed(axes) if axis.extent != 1), None)
    left, right = sorted((left, right), key=lambda read: last in read.indexes)
    depth = _depth(product, left, right)
    work = tile.product(index.extent for index in (*axes, *product.reduced))
    is_matrix = last in right.indexes and last not in left.indexes and work >= _WORTH_COPYING
    if last is None or depth is None or not is_matrix or product.dtype != dtypes.FLOAT32:
        return padded_sum(axes, [left, right], longer)

    left, right = _ending_in(left, depth), _ending_in(right, last)
    if last.extent % 2:
        longer[last] = rounded_up(last, 8)
    if depth.extent % 2 and all(_spans_an_axis(read, depth) for read in (left, right)):
        longer[depth] = rounded_up(depth, 4)
    if isinstance(right.tensor, t.Constant):
        right = _without_aliasing(right)
    if any(
        axis in left.indexes and axis not in right.indexes and axis.extent != 1 for axis in axes
    ):
        return padded_sum(axes, [left, right], longer)
    # A vector is faster as two equal rows.
    row = Index("twin", 2)
    twice = tile.broadcast_to(left.tensor, (2, *left.tensor.shape))[row, *left.positions]
    return tile.view(axes, padded_sum((row, *axes), [twice, right], longer)[0, *axes])


def with_distinct_reads(tensor: Tensor) -> Tensor:
    """A product must not read one tensor twice, nor two that PlaidML finds to be the same."""
    if not isinstance(tensor, t.Contraction) or len(tensor.reads) == 1:
        return tensor
    first, second = tensor.operands
    given = any(isinstance(operand, t.Input | t.Constant) for operand in (first, second))
    if first is not second and (given or first.shape != second.shape):
        return tensor
    cell = tile.indexes("copy", second.shape)
    copy = t.View(second.shape, second.dtype, cell, second[cell], None)
    return tensor.with_operands([first, copy])


def _depth(product: t.Contraction, left: Read, right: Read) -> Index | None:
    """The summed index for `k`: preferably one along which `left` is contiguous already."""
    shared = [i for i in product.reduced if i in left.indexes and i in right.indexes]
    return max(
        (index for index in shared if index.extent != 1),
        key=lambda index: (
            any(coefficient(position, index) == 1 for position in left.positions),
            _spans_an_axis(left, index),
            int(index.extent),
        ),
        default=None,
    )


def _ending_in(read: Read, index: Index) -> Read:
    """The same cells, from a tensor whose last axis is the one that `index` runs along."""
    source = read.tensor
    order = sorted(range(source.rank), key=lambda axis: index in indexes_in(read.positions[axis]))
    moved = [axis for axis in order if source.shape[axis] != 1]
    if moved == sorted(moved):
        return read
    return tile.transpose(source, order)[[read.positions[axis] for axis in order]]


def _without_aliasing(weights: Read) -> Read:
    *others, width = weights.tensor.shape
    if width % _ALIASING_STRIDE:
        return weights
    cell = tile.indexes("i", (*others, width + _CACHE_LINE))
    return tile.view(cell, weights.tensor[cell], 0)[weights.positions]


def _spans_an_axis(read: Read, index: Index) -> bool:
    """Whether the read leaves its tensor exactly where `index` passes its extent."""
    pairs = zip(read.positions, read.tensor.shape, strict=True)
    return any(
        size == index.extent and coefficient(position, index) == 1 for position, size in pairs
    )
