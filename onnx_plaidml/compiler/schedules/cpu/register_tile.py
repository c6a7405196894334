"""One tile of a product: the loop that accumulates it in registers, and what follows that loop."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.recipes import Zeros
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common import spreading
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.cpu import summing
from onnx_plaidml.compiler.schedules.cpu.panels import Panels
from onnx_plaidml.compiler.schedules.cpu.tiling import Tiling
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Index, Size, least
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.sizes import estimate, ravel, unravel

_MAX_UNROLLED_DEPTH = 4
_MAX_UNROLLED_FINISH = 12
"""A longer formula after the sum is written once, in a loop, to keep compilation quick."""
_SHALLOW = 128
"""Up to this depth, finishing in a loop is a noticeable part of a tile's time."""

Sums = Sequence[Sequence[v.Variable]]


@dataclass(frozen=True)
class RegisterTile:
    k: KernelBuilder
    problem: Product
    tiling: Tiling
    panels: Panels
    batch: dict[Index, Size]
    first_row: Size
    panel: Size

    def emit(self, turn: Size) -> None:
        """`turn` counts the tiles that this work item has computed with the same panel."""
        problem, tiling = self.problem, self.tiling
        rows = [self.first_row + n for n in range(tiling.rows)]
        if problem.row_count % tiling.rows != 0:  # rows past the end repeat the last one
            last = problem.row_count - 1
            rows = [self.k.let("row", least(row, last), problem.row_count) for row in rows]
        sums = self._accumulate([self._data_at(row) for row in rows], turn)
        is_short = len(v.subvalues(problem.stage.value)) <= _MAX_UNROLLED_FINISH
        columns = problem.column.extent
        if is_short and columns % tiling.width == 0:
            self._finish_from_registers(rows, sums)
        elif (
            is_short
            and estimate(problem.depth_count) <= _SHALLOW
            and estimate(columns) > tiling.width
        ):
            with self.k.when((columns - (self.panel + 1) * tiling.width,)):
                self._finish_from_registers(rows, sums)
            with self.k.otherwise():
                self._finish_in_a_loop(sums)
        else:
            self._finish_in_a_loop(sums)

    @functools.cached_property
    def _flat(self) -> tuple[Index, Value, Stage]:
        """An index for the rows, and the data and the stage in terms of it.

        Addresses simplify here once, and not again for each row.
        """
        problem, row = self.problem, self.k.index("row", self.problem.row_count)
        positions = unravel(row, [axis.extent for axis in problem.rows])
        cell = self.batch | dict(zip(problem.rows, positions, strict=True))
        return row, v.substitute(problem.data, cell), problem.stage.finishing_at(cell)

    def _data_at(self, position: Size) -> Value:
        row, data, _ = self._flat
        return v.substitute(data, {row: position})

    def _stage_at(self, position: Size) -> Stage:
        row, _, stage = self._flat
        return stage.finishing_at({row: position})

    def _accumulate(self, data: Sequence[Value], turn: Size) -> Sums:
        k, tiling, reduction = self.k, self.tiling, self.problem.reduction
        sums = [
            [k.variable("sum", reduction.identity, tiling.lanes) for _ in range(tiling.vectors)]
            for _ in data
        ]
        depth, data = _with_longest_run(self.problem.depth, data)
        *outer, inner = depth
        start = self.panels.start(self.batch, self.panel)
        share = -(-tiling.width // tiling.tiles_per_item)
        with summing.runs(k, depth, [total for row in sums for total in row]) as run:
            positions = dict(zip(outer, run.outer, strict=True))
            data = [row_reader(k, v.substitute(value, positions), inner) for value in data]
            done = ravel([*run.outer, 0], [axis.extent for axis in depth])
            weights = k.pointer(self.panels.buffer, start + done * tiling.width)
            ahead = (
                start + self.panels.panel_size + (turn * self.problem.depth_count + done) * share
            )
            divides = inner.extent % tiling.unroll == 0 and run.limit % tiling.unroll == 0
            unroll = tiling.unroll if divides else 1
            if isinstance(inner.extent, int) and inner.extent <= _MAX_UNROLLED_DEPTH:
                unroll = inner.extent
            with k.loop(inner.name, run.length // unroll, run.limit // unroll) as passes:
                for n in range(unroll):
                    position = run.start + passes * unroll + n
                    if tiling.prefetches and (n * share) % 16 < share:
                        k.prefetch(self.panels.buffer, ahead + position * share)
                    scalars = [v.substitute(value, {inner: position}) for value in data]
                    self._step(sums, scalars, weights, position * tiling.width)
        return sums

    def _step(self, sums: Sums, scalars: Sequence[Value], weights: Buffer, address: Size) -> None:
        lanes = self.tiling.lanes
        for scalar, row in zip(scalars, sums, strict=True):
            for n, total in enumerate(row):
                vector = v.load(weights, address + n * lanes, lanes)
                self.k.assign(total, self.problem.reduction.step(total, (scalar, vector)))

    def _finish_from_registers(self, rows: Sequence[Size], sums: Sums) -> None:
        problem, lanes = self.problem, self.tiling.lanes
        for row, totals in zip(rows, sums, strict=True):
            stage = self._stage_at(row)
            for n, total in enumerate(totals):
                column = self.panel * self.tiling.width + n * lanes
                spreading.finish_run(self.k, stage, total, problem.column, column, lanes)

    def _finish_in_a_loop(self, sums: Sums) -> None:
        k, problem, tiling = self.k, self.problem, self.tiling
        results = k.private(problem.reduction.dtype, tiling.rows * tiling.width)
        for n, total in enumerate(total for row in sums for total in row):
            k.store(results, n * tiling.lanes, total)
        first_column = self.panel * tiling.width
        rows = _inside(problem.row_count, self.first_row, tiling.rows)
        columns = _inside(problem.column.extent, first_column, tiling.width)
        with k.loop("n", rows, tiling.rows) as row:
            stage = self._stage_at(k.let("row", self.first_row + row, problem.row_count))
            extent = problem.column.extent
            for at, lanes in spreading.vector_runs(
                k, 0, columns, tiling.width, tiling.lanes, extent
            ):
                result = v.load(results, row * tiling.width + at, lanes)
                spreading.finish_run(k, stage, result, problem.column, first_column + at, lanes)


def _inside(extent: Size, start: Size, count: int) -> Size:
    """How many of the `count` positions from `start` exist."""
    return count if extent % count == 0 else least(extent - start, count)


def _with_longest_run(
    depth: Sequence[Index], data: Sequence[Value]
) -> tuple[Sequence[Index], Sequence[Value]]:
    """Join the last axes of the depth for as long as they run on in memory."""
    while len(depth) > 1 and all(isinstance(value, v.Load) for value in data):
        *outer, first, second = depth
        step = coefficient(data[0].sizes[0], second)
        if step is None or coefficient(data[0].sizes[0], first) != step * second.extent:
            break
        both = Index(f"{first.name}{second.name}", first.extent * second.extent, is_axis=False)
        positions = {first: both // second.extent, second: both % second.extent}
        depth, data = [*outer, both], [v.substitute(value, positions) for value in data]
    return depth, data


def row_reader(k: KernelBuilder, value: Value, along: Index) -> Value:
    """The same value through a pointer, for a loop `along` an index.

    Padding is then tested once, before the loop, by pointing at zeros instead. Pointers also keep
    LLVM from computing addresses in the vector registers that the sums need.
    """
    conditions: v.Conditions = ()
    load = value
    if isinstance(value, v.Guarded) and value.outside is v.literal(0, value.dtype):
        conditions, load = value.conditions, value.inside
    if not isinstance(load, v.Load) or any(along in indexes_in(c) for c in conditions):
        return value
    step = coefficient(load.address, along)
    if step is None:
        return value
    zeros = None
    if conditions:
        if not (isinstance(step, int) and isinstance(along.extent, int) and step >= 0):
            return value
        zeros = _zeros(step * (along.extent - 1) + 1, load.dtype)
    pointer = k.pointer(load.buffer, load.address - step * along, conditions, zeros)
    return v.load(pointer, step * along)


@functools.lru_cache(maxsize=64)
def _zeros(size: int, dtype: DType) -> Buffer:
    return Buffer(dtype, size, Zeros(size, dtype))
