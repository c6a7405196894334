"""Matrix-shaped contractions on a GPU, convolution included.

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
from onnx_plaidml.compiler.schedules.common.spreading import finish_run
from onnx_plaidml.compiler.schedules.common.vectors import across_lanes
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.compiler.schedules.gpu.access import LANES, below
from onnx_plaidml.compiler.schedules.gpu.blocking import Blocking, sums_in_blocks
from onnx_plaidml.compiler.schedules.gpu.slabs import Slab, arranged_weights
from onnx_plaidml.compiler.schedules.gpu.splitting import split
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

    def read(self, k: KernelBuilder, term: Size, dtype: DType) -> list[Value]:
        cells = (self.slab.at(term, start, self.lanes) for start in self.starts)
        return [k.variable("factor", v.cast(vector, dtype)) for vector in cells]


def schedule(problem: Product, blocking: Blocking, target: Target) -> list[Kernel | Stage]:
    """The product's kernel, and if it is split, a stage that joins the parts."""
    k, b, reduction = KernelBuilder(), blocking, problem.reduction
    k.multiplications += problem.stage.multiplications
    share, stage, remaining = split(k, problem.stage, b.splits)
    batch = {axis: k.parallel(axis.name, axis.extent) for axis in problem.batch}
    first_row = k.parallel("down", ceil_divide(problem.row_count, b.height)) * b.height
    first_column = k.parallel("across", ceil_divide(problem.column.extent, b.width)) * b.width
    thread = k.work_group(b.threads)
    in_half = _is_computed_in_half(problem, target)

    def side(factor: Value, axes: tuple, first: Size, place: Size, cells: int, count: int) -> _Side:
        slab = Slab(
            k,
            v.substitute(factor, batch),
            (problem.depth, axes),
            (b.depth, cells * count),
            first,
            (thread, b.threads),
            v.HALF if in_half else reduction.dtype,
        )
        lanes = min(LANES, cells)
        return _Side(slab, [(n * count + place) * lanes for n in range(cells // lanes)], lanes)

    weights, column = arranged_weights(problem)
    down, across = thread // b.threads_across, thread % b.threads_across
    rows = side(problem.data, problem.rows, first_row, down, b.rows, b.threads_down)
    columns = side(weights, (column,), first_column, across, b.columns, b.threads_across)
    block = _Block(k, reduction, rows, columns, b.depth)
    slabs = ceil_divide(problem.depth_count, b.depth * b.splits)
    block.accumulate(share * slabs, slabs, in_half, sums_in_blocks(problem, b.splits))
    block.store(problem, stage.finishing_at(batch), first_row, first_column)
    return [k.finish("product", stage.origins), *remaining]


def _is_computed_in_half(problem: Product, target: Target) -> bool:
    is_narrow = problem.data.dtype == problem.weights.dtype == FLOAT16
    is_long = access.count_of(problem.depth) >= _FEWEST_TERMS_IN_HALF
    return target.computes_in_half and is_narrow and is_long


class _Block:
    """The results that one work item holds."""

    def __init__(
        self, k: KernelBuilder, reduction: Reduction, rows: _Side, columns: _Side, depth: int
    ) -> None:
        self._k, self._reduction, self._depth = k, reduction, depth
        self._rows, self._columns = rows, columns
        count = len(rows.starts) * rows.lanes * len(columns.starts)
        self._sums = [k.variable("sum", reduction.identity, columns.lanes) for _ in range(count)]

    def accumulate(self, first: Size, count: Size, in_half: bool, in_blocks: bool) -> None:
        """Add the terms of `count` slabs."""
        k, slabs = self._k, (self._rows.slab, self._columns.slab)
        for slab in slabs:
            slab.fetch(first)
        zero = self._reduction.identity
        wholes = [k.variable("whole", zero, total.lanes) for total in self._sums if in_blocks]
        with k.loop("slab", count) as number:
            for slab in slabs:
                slab.publish()
            k.barrier()
            if count != 1:
                with k.when(below(number + 1, count)):
                    following = k.let("following", number + 1, count)
                    for slab in slabs:
                        slab.fetch(first + following)
            if in_half:
                self._multiply_in_half()
            else:
                self._multiply(self._sums, unrolled=True)
            if in_blocks:
                with k.when((-((number + 1) % max(1, _TERMS_IN_A_BLOCK // self._depth)),)):
                    for whole, total in zip(wholes, self._sums, strict=True):
                        k.assign(whole, whole + total)
                        k.assign(total, zero)
            k.barrier()
        for whole, total in zip(wholes, self._sums, strict=False):
            k.assign(total, whole + total)

    def store(self, problem: Product, stage: Stage, first_row: Size, first_column: Size) -> None:
        k, extent, lanes = self._k, problem.column.extent, self._columns.lanes
        row, positions = access.flattened("row", problem.rows)
        stage = stage.finishing_at(positions)
        width = lanes if extent % lanes == 0 and access.suits_vectors(stage.value) else 1
        sums = iter(self._sums)
        for start, offset in itertools.product(self._rows.starts, range(self._rows.lanes)):
            position = first_row + start + offset
            with k.when(below(position, row.extent)):
                one_row = stage.finishing_at({row: k.let("row", position, row.extent)})
                for column, total in zip(self._columns.starts, sums, strict=False):
                    for lane in range(0, lanes, width):
                        position = first_column + column + lane
                        result = total if width == lanes else v.Lanes(total, (lane,))
                        with k.when(below(position, extent)):
                            at = k.let("column", position // width, extent // width) * width
                            finish_run(k, one_row, result, problem.column, at, width)

    def _multiply(self, sums: list[v.Variable], unrolled: bool) -> None:
        k, dtype, lanes = self._k, sums[0].dtype, self._rows.lanes
        with k.loop("term", self._depth, unrolled=unrolled) as term:
            scalars = [
                v.Lanes(vector, (lane,)) if lanes > 1 else vector
                for vector in self._rows.read(k, term, dtype)
                for lane in range(lanes)
            ]
            pairs = itertools.product(scalars, self._columns.read(k, term, dtype))
            for total, factors in zip(sums, pairs, strict=True):
                k.assign(total, self._reduction.step(total, factors))

    def _multiply_in_half(self) -> None:
        """Sum one slab in 16 bits, and again in 32 if that overflowed."""
        k, zero = self._k, v.literal(0, v.HALF)
        parts = [k.variable("part", zero, self._columns.lanes) for _ in self._sums]
        self._multiply(parts, unrolled=True)
        probe = zero
        for part in parts:
            probe = v.MultiplyAdd(part, zero, probe)
        probe = across_lanes(Aggregate.SUM, v.cast(probe, FLOAT32))
        with k.when(v.call(Function.EQUAL, probe, 0)):
            for total, part in zip(self._sums, parts, strict=True):
                k.assign(total, total + v.cast(part, FLOAT32))
        with k.otherwise():
            self._multiply(self._sums, unrolled=False)
