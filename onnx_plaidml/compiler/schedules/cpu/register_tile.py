"""One tile of a product: what the loops that accumulate it need, and what follows them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.recipes import Zeros
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common import spreading
from onnx_plaidml.compiler.schedules.common.panels import Panels
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.cpu.tiling import Footprint, Tiling
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Index, Size, ceil_divide, least, product
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.sizes import estimate, unravel

_MAX_UNROLLED_FINISH = 12
"""A longer formula after the sum is written once, in a loop, to keep compilation quick."""
_SHALLOW = 128
"""Up to this depth, finishing in a loop is a noticeable part of a tile's time."""
_CELLS_IN_A_LINE = 16
_CELLS_AHEAD = 384

Sums = Sequence[Sequence[v.Variable]]


class Method(Protocol):
    """A way to accumulate a tile. Making one packs the weights."""

    footprint: Footprint

    def prepare(self, k: KernelBuilder) -> Sequence[Stage | Kernel]:
        """What must run before the tiles. A serial kernel may get it written instead."""

    def accumulate(self, tile: RegisterTile) -> Sums:
        """For each row, its vectors of results."""


@dataclass(frozen=True)
class RegisterTile:
    k: KernelBuilder
    problem: Product
    tiling: Tiling
    batch: dict[Index, Size]
    first_row: Size
    column: Size
    """Counted in tiles."""
    turn: Size
    """Counts the tiles that this work item has computed with the same weights."""

    def emit(self, method: Method) -> None:
        problem, tiling, sums = self.problem, self.tiling, method.accumulate(self)
        is_short = len(v.subvalues(problem.stage.value)) <= _MAX_UNROLLED_FINISH
        columns = problem.column.extent
        if is_short and columns % tiling.width == 0:
            self._finish_from_registers(sums)
        elif (
            is_short
            and estimate(problem.depth_count) <= _SHALLOW
            and estimate(columns) > tiling.width
        ):
            with self.k.when((columns - (self.column + 1) * tiling.width,)):
                self._finish_from_registers(sums)
            with self.k.otherwise():
                self._finish_in_a_loop(sums)
        else:
            self._finish_in_a_loop(sums)

    @functools.cached_property
    def rows(self) -> Sequence[Size]:
        """Rows past the end repeat the last one. First ask for this outside any loop."""
        count, rows = self.problem.row_count, [self.first_row + n for n in range(self.tiling.rows)]
        if count % self.tiling.rows == 0:
            return rows
        return [self.k.let("row", least(row, count - 1), count) for row in rows]

    def for_each_row(self, value: Value) -> list[Value]:
        """Addresses simplify once, in terms of the flat row, and not again for each row."""
        row, cell = self._flat
        value = v.substitute(value, cell)
        return [v.substitute(value, {row: position}) for position in self.rows]

    def new_sums(self, initial: Value) -> Sums:
        k, tiling = self.k, self.tiling
        return [
            [k.variable("sum", initial, tiling.lanes) for _ in range(tiling.vectors)]
            for _ in range(tiling.rows)
        ]

    @functools.cached_property
    def panels(self) -> Sequence[Size]:
        """Each vector's. Those past the end repeat the last one."""
        vectors, lanes = self.tiling.vectors, self.tiling.lanes
        count = ceil_divide(self.problem.column.extent, lanes)
        numbers = [self.column * vectors + n for n in range(vectors)]
        return numbers if count % vectors == 0 else [least(n, count - 1) for n in numbers]

    def pointers(self, panels: Panels, step: Size) -> list[Buffer]:
        """To the weights of each vector, `step` vectors in."""
        starts = (panels.start(self.batch, number) + step * panels.lanes for number in self.panels)
        return [self.k.pointer(panels.buffer, start) for start in starts]

    def prefetch(self, panels: Panels, step: Size, number: int = 0) -> None:
        """Tiles share the job of fetching the next weights. `number` counts unrolled steps.

        A tile that is alone with its weights fetches its own, a little ahead.
        """
        tiling = self.tiling
        is_alone = tiling.tiles_per_item == 1
        share = tiling.lanes if is_alone else -(-tiling.width // tiling.tiles_per_item)
        if not tiling.prefetches or number * share % _CELLS_IN_A_LINE >= share:
            return
        if is_alone:
            starts = [panels.start(self.batch, panel) + _CELLS_AHEAD for panel in self.panels]
        else:
            start = panels.start(self.batch, (self.column + 1) * tiling.vectors)
            start += self.turn * panels.steps * share
            starts = [start + offset for offset in range(0, share, _CELLS_IN_A_LINE)]
        for start in starts:
            self.k.prefetch(panels.buffer, start + step * share)

    @functools.cached_property
    def _flat(self) -> tuple[Index, Mapping[Index, Size]]:
        """An index for the rows, and the positions in terms of it."""
        problem, row = self.problem, self.k.index("row", self.problem.row_count)
        positions = unravel(row, [axis.extent for axis in problem.rows])
        return row, self.batch | dict(zip(problem.rows, positions, strict=True))

    @functools.cached_property
    def _flat_stage(self) -> Stage:
        return self.problem.stage.finishing_at(self._flat[1])

    def _stage_at(self, position: Size) -> Stage:
        return self._flat_stage.finishing_at({self._flat[0]: position})

    def _finish_from_registers(self, sums: Sums) -> None:
        problem, lanes = self.problem, self.tiling.lanes
        for row, totals in zip(self.rows, sums, strict=True):
            stage = self._stage_at(row)
            for n, total in enumerate(totals):
                column = self.column * self.tiling.width + n * lanes
                spreading.finish_run(self.k, stage, total, problem.column, column, lanes)

    def _finish_in_a_loop(self, sums: Sums) -> None:
        k, problem, tiling = self.k, self.problem, self.tiling
        results = k.private(problem.reduction.dtype, tiling.rows * tiling.width)
        for n, total in enumerate(total for row in sums for total in row):
            k.store(results, n * tiling.lanes, total)
        first_column = self.column * tiling.width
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


def longest_run(depth: Sequence[Index], data: Value) -> tuple[list[Index], dict[Index, Size]]:
    """The depth, with its last axes joined as far as they run on in memory, and their positions."""
    start = len(depth) - 1
    while start and isinstance(data, v.Load):
        first, second = depth[start - 1 : start + 1]
        step = coefficient(data.address, second)
        if step is None or coefficient(data.address, first) != step * second.extent:
            break
        start -= 1
    return joined(depth, start)


def joined(depth: Sequence[Index], start: int) -> tuple[list[Index], dict[Index, Size]]:
    """The depth with one axis for all from `start` on, and their positions in terms of it."""
    if start == len(depth) - 1:
        return list(depth), {}
    axes, extents = depth[start:], [axis.extent for axis in depth[start:]]
    run = Index("".join(axis.name for axis in axes), product(extents), is_axis=False)
    return [*depth[:start], run], dict(zip(axes, unravel(run, extents), strict=True))


def row_reader(
    k: KernelBuilder, value: Value, along: Index, padding: Buffer | None = None
) -> Value:
    """The same value through a pointer, for a loop `along` an index.

    Padding is then tested once, before the loop, by pointing at zeros instead, or at a buffer of
    the `padding`. Pointers also keep LLVM from computing addresses in the vector registers that
    the sums need.
    """
    conditions: v.Conditions = ()
    load = value
    if isinstance(value, v.Guarded) and (padding or value.outside is v.literal(0, value.dtype)):
        conditions, load = value.conditions, value.inside
    if not isinstance(load, v.Load) or any(along in indexes_in(c) for c in conditions):
        return value
    step = coefficient(load.address, along)
    if step is None:
        return value
    if conditions and not padding:
        if not (isinstance(step, int) and isinstance(along.extent, int) and step >= 0):
            return value
        padding = _zeros(step * (along.extent - 1) + 1, load.dtype)
    pointer = k.pointer(load.buffer, load.address - step * along, conditions, padding)
    return v.load(pointer, step * along)


@functools.lru_cache(maxsize=64)
def _zeros(size: int, dtype: DType) -> Buffer:
    return Buffer(dtype, size, Zeros(size, dtype))
