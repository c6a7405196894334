"""Matrix-shaped contractions on any GPU, convolution included.

A work-group computes a tile of results, and each of its work items a block of that in registers.
The terms pass through local memory in slabs; the next slab is fetched while one is multiplied.
A work item's vectors are interleaved with its neighbours', so that together they read local
memory without bank conflicts and write whole lines of the result.
"""

import itertools
from typing import NamedTuple

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.common.vectors import across_lanes, lane_of
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.compiler.schedules.gpu.access import LANES, below
from onnx_plaidml.compiler.schedules.gpu.blocking import Blocking
from onnx_plaidml.compiler.schedules.gpu.slabs import Slab, arranged_weights
from onnx_plaidml.compiler.schedules.gpu.tiles import Extents, Run, Tile, slab_loop
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT16, FLOAT32, DType
from onnx_plaidml.tile import Aggregate, Function, Size, ceil_divide

_FEWEST_TERMS_IN_HALF = 64
"""Shorter sums are bound by memory, so 16-bit arithmetic would only lose digits."""
_TERMS_IN_A_BLOCK = 256


class _Side(NamedTuple):
    """A work item's rows or columns: vectors of `lanes` at `starts` within the tile."""

    slab: Slab
    starts: list[Size]
    lanes: int

    def read(self, k: KernelBuilder, offset: Size, term: Size, dtype: DType) -> list[Value]:
        cells = (self.slab.at(offset, term, start, self.lanes) for start in self.starts)
        return [k.variable("factor", v.cast(vector, dtype)) for vector in cells]


def schedule(problem: Product, blocking: Blocking, target: Target) -> list[Kernel | Stage]:
    b, reduction, extents = blocking, problem.reduction, Extents.of(problem, target)
    tile = Tile(problem, (b.height, b.width), b.threads, b.slices, b.splits)
    k, depth, in_half = tile.k, b.depth * b.slices, _is_computed_in_half(problem, target)
    count = ceil_divide(problem.depth_count, depth * b.splits)
    held = 1 if isinstance(count, int) and count == 1 else b.slabs_held(extents, target)
    if in_half:
        cells = k.shared(v.HALF, held * b.slab_cells)
        joined = k.shared(FLOAT32, tile.cells_to_join) if tile.cells_to_join else cells
    else:
        cells = joined = k.shared(reduction.dtype, max(held * b.slab_cells, tile.cells_to_join))

    def side(factor: Value, axes: tuple, first: Size, place: Size, shape: tuple, at: int) -> _Side:
        own, threads = shape
        slab = Slab(
            k,
            v.substitute(factor, tile.batch),
            (problem.depth, axes),
            (depth, own * threads),
            first,
            (tile.thread, b.threads),
            (cells, at),
        )
        lanes = min(LANES, own)
        return _Side(slab, [(n * threads + place) * lanes for n in range(own // lanes)], lanes)

    weights, column = arranged_weights(problem)
    down, across = tile.place // b.threads_across, tile.place % b.threads_across
    rows = side(problem.data, problem.rows, tile.first_row, down, (b.rows, b.threads_down), 0)
    shape, after_rows = (b.columns, b.threads_across), depth * (b.height + LANES)
    columns = side(weights, (column,), tile.first_column, across, shape, after_rows)
    block, slabs = (
        _Block(k, reduction, rows, columns, tile.slice, b.depth),
        (rows.slab, columns.slab),
    )
    for slab in slabs:
        slab.fetch(tile.share * count)
    period = max(1, _TERMS_IN_A_BLOCK // b.depth) if b.sums_in_blocks(extents) else None
    with slab_loop(k, block.sums, count, period) as number:
        offset = number % held * b.slab_cells
        for slab in slabs:
            slab.publish(offset)
        k.barrier()
        if count != 1:
            with k.when(below(number + 1, count)):
                following = k.let("following", number + 1, count)
                for slab in slabs:
                    slab.fetch(tile.share * count + following)
        if in_half:
            block.multiply_in_half(offset)
        else:
            block.multiply(offset, block.sums, unrolled=True)
        if held == 1 and count != 1:
            k.barrier()
    return tile.finish("product", block.runs(), joined)


def _is_computed_in_half(problem: Product, target: Target) -> bool:
    is_narrow = problem.data.dtype == problem.weights.dtype == FLOAT16
    is_long = access.count_of(problem.depth) >= _FEWEST_TERMS_IN_HALF
    return target.computes_in_half and is_narrow and is_long


class _Block:
    """The results that one work item holds, for the `depth` terms of its slice of each slab."""

    def __init__(
        self,
        k: KernelBuilder,
        reduction: Reduction,
        rows: _Side,
        columns: _Side,
        own_slice: Size,
        depth: int,
    ) -> None:
        self._k, self._reduction, self._depth = k, reduction, depth
        self._rows, self._columns, self._first_term = rows, columns, own_slice * depth
        count = len(rows.starts) * rows.lanes * len(columns.starts)
        self.sums = [k.variable("sum", reduction.identity, columns.lanes) for _ in range(count)]

    def runs(self) -> list[Run]:
        rows = (start + lane for start in self._rows.starts for lane in range(self._rows.lanes))
        cells = itertools.product(rows, self._columns.starts)
        return [Run(*cell, total) for cell, total in zip(cells, self.sums, strict=True)]

    def multiply(self, offset: Size, sums: list[v.Variable], unrolled: bool) -> None:
        k, dtype, lanes = self._k, sums[0].dtype, self._rows.lanes
        with k.loop("term", self._depth, unrolled=unrolled) as step:
            term = self._first_term + step
            scalars = [
                lane_of(vector, lane)
                for vector in self._rows.read(k, offset, term, dtype)
                for lane in range(lanes)
            ]
            pairs = itertools.product(scalars, self._columns.read(k, offset, term, dtype))
            for total, factors in zip(sums, pairs, strict=True):
                k.assign(total, self._reduction.step(total, factors))

    def multiply_in_half(self, offset: Size) -> None:
        """Sum one slab in 16 bits, and again in 32 if that overflowed."""
        k, zero = self._k, v.literal(0, v.HALF)
        parts = [k.variable("part", zero, self._columns.lanes) for _ in self.sums]
        self.multiply(offset, parts, unrolled=True)
        probe = zero
        for part in parts:
            probe = v.MultiplyAdd(part, zero, probe)
        probe = across_lanes(Aggregate.SUM, v.cast(probe, FLOAT32))
        with k.when(v.call(Function.EQUAL, probe, 0)):
            for total, part in zip(self.sums, parts, strict=True):
                k.assign(total, total + v.cast(part, FLOAT32))
        with k.otherwise():
            self.multiply(offset, self.sums, unrolled=False)
