"""Gathers, scatters, running aggregates and rankings in plain Tile."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import INT32, INT64, UINT64
from onnx_plaidml.tile import Aggregate, Index, Read, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.sizes import strides_of

_MAX_PAIRS = 2**20
"""Scatters and rankings compare all pairs of cells. Beyond this many, the host does it better."""


def expanded(tensor: Tensor) -> Tensor:
    match tensor:
        case t.Gather():
            return _gather(tensor)
        case t.Scatter():
            return _scatter(tensor)
        case t.Cumulate():
            return _cumulate(tensor.aggregate, tensor.source, tensor.axis)
        case t.TopK():
            return _top_k(tensor)
    return tensor


def _gather(tensor: t.Gather) -> Tensor:
    axes, positions, shape = leading_axes(tensor.axes, tensor.positions, tensor.source.shape)
    rows = tile.reshape(tensor.source, (tile.product(shape), *tensor.source.shape[len(shape) :]))
    return tile.reshape(_take_rows(rows, _offsets(axes, positions, shape)), tensor.shape)


def leading_axes(
    axes: Sequence[Index], positions: Sequence[t.Position], shape: Sequence[tile.Size]
) -> tuple[Sequence[Index], Sequence[t.Position], Sequence[tile.Size]]:
    """A read's axes, positions and source shape, without the last axes that it copies whole."""
    while axes and positions and _is_copied_whole(axes[-1], positions, shape):
        axes, positions, shape = axes[:-1], positions[:-1], shape[:-1]
    return axes, positions, shape


def _is_copied_whole(
    axis: Index, positions: Sequence[t.Position], shape: Sequence[tile.Size]
) -> bool:
    """Whether `axis` runs over the source's last axis, and moves nothing else."""
    others = (p.indexes if isinstance(p, Read) else indexes_in(p) for p in positions[:-1])
    return positions[-1] == axis and axis.extent == shape[-1] and all(axis not in o for o in others)


def _take_rows(rows: Tensor, offsets: Tensor) -> Tensor:
    """Tile's own gather, for int32 offsets that are in range."""
    if offsets.size == 1:  # which crashes PlaidML's OpenCL generator
        twice = tile.broadcast_to(tile.reshape(offsets, ()), [2])
        first = tile.narrow(tile.take(rows, twice, 0), 0, 0, 1)
        return tile.reshape(first, (*offsets.shape, *rows.shape[1:]))
    return tile.take(rows, offsets, 0)


def _offsets(
    axes: Sequence[Index], positions: Sequence[t.Position], shape: Sequence[tile.Size]
) -> Tensor:
    """For all values of `axes`, the row-major offset of the cell that the positions select."""
    terms = []
    for position, size, stride in zip(positions, shape, strides_of(shape), strict=True):
        if isinstance(position, Read):
            read = _clamped(position.tensor, int(size))[position.positions]
        else:
            read = tile.constant(np.arange(int(size)), INT32)[position]
        spread = [a if a in read.indexes else Index(f"unused{n}", 1) for n, a in enumerate(axes)]
        terms.append(tile.view(spread, read) if stride == 1 else tile.view(spread, read) * stride)
    total = sum(terms[1:], terms[0]) if terms else tile.constant(0, INT32)
    return tile.broadcast_to(total, [axis.extent for axis in axes])


def _clamped(table: Tensor, size: int) -> Tensor:
    if table.dtype not in (INT32, UINT64):
        table = tile.cast(table, INT64)
    return tile.cast(tile.clamp(table, 0, size - 1), INT32)


def _scatter(tensor: t.Scatter) -> Tensor:
    """Each cell looks through all updates. Tile's own scatter can only add."""
    cells, count = int(tensor.size), int(tensor.updates.size)
    if cells * count > _MAX_PAIRS:
        return tensor
    targets = tile.reshape(_offsets(tensor.axes, tensor.positions, tensor.shape), [count])
    hits = tile.equal(_counting(cells, 1), targets)
    base, updates = tile.reshape(tensor.base, [cells]), tile.reshape(tensor.updates, [count])
    if aggregate := tensor.aggregate:
        terms = tile.where(hits, updates, aggregate.identity(tensor.dtype))
        result = tile.apply(aggregate.function, base, _along_last(aggregate, terms))
    else:
        latest = _along_last(Aggregate.MAX, tile.where(hits, _counting(count), -1))
        result = tile.where(latest < 0, base, _take_rows(updates, tile.maximum(latest, 0)))
    return tile.reshape(result, tensor.shape)


def _cumulate(aggregate: Aggregate, x: Tensor, axis: int) -> Tensor:
    """Each round doubles the number of cells that every result covers."""
    cell = tile.indexes("i", x.shape)
    for round_ in range(math.ceil(math.log2(x.shape[axis]))):
        earlier = x[*cell[:axis], cell[axis] - 2**round_, *cell[axis + 1 :]]
        shifted = tile.view(cell, earlier, aggregate.identity(x.dtype))
        x = tile.apply(aggregate.function, shifted, x)
    return x


def _top_k(tensor: t.TopK) -> Tensor:
    x = tensor.source
    *batch, size = map(int, x.shape)
    count, places = int(tensor.shape[-1]), _counting(size)
    if count == 1:
        best = _along_last(Aggregate.MIN, tile.where(_is_best(x, tensor.largest), places, size))
        return tile.reshape(tile.cast(best, INT64), tensor.shape)
    if x.size * size > _MAX_PAIRS:
        return tensor
    mine, other = tile.reshape(x, (*batch, size, 1)), tile.reshape(x, (*batch, 1, size))
    worse, better = (mine, other) if tensor.largest else (other, mine)
    comes_first = places < _counting(size, 1)
    beaten = tile.where(comes_first, ~_is_below(better, worse), _is_below(worse, better))
    ranks = tile.reshape(_along_last(Aggregate.SUM, tile.cast(beaten, INT32)), (*batch, 1, size))
    chosen = tile.where(tile.equal(ranks, _counting(count, 1)), places, 0)
    return tile.cast(_along_last(Aggregate.SUM, chosen), INT64)


def _is_below(a: Tensor, b: Tensor) -> Tensor:
    """`a < b`, where NaN is above every number."""
    return (a < b) | (tile.is_nan(b) & ~tile.is_nan(a)) if dtypes.is_float(a.dtype) else a < b


def _is_best(x: Tensor, largest: bool) -> Tensor:
    last = [x.rank - 1]
    if largest:
        return ~_is_below(x, tile.reduce(Aggregate.MAX, x, last))
    if not dtypes.is_float(x.dtype):
        return tile.equal(x, tile.reduce(Aggregate.MIN, x, last))
    least = tile.reduce(Aggregate.MIN, tile.where(tile.is_nan(x), np.inf, x), last)
    return tile.equal(x, least) | tile.reduce(Aggregate.MIN, tile.is_nan(x), last)


def _counting(count: int, trailing_axes: int = 0) -> Tensor:
    return tile.constant(np.arange(count).reshape(count, *[1] * trailing_axes), INT32)


def _along_last(aggregate: Aggregate, x: Tensor) -> Tensor:
    return tile.reduce(aggregate, x, [x.rank - 1], keep_axes=False)
