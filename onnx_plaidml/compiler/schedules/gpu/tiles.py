"""What the two kinds of product share: a work-group's tile of results, and how it is finished.

Where there are few tiles, the work-group is cut into slices, which each take some of the terms.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.common.spreading import finish_run
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.compiler.schedules.gpu.access import LANES, below, count_of
from onnx_plaidml.compiler.schedules.gpu.splitting import most_splits, split
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import DType, is_float
from onnx_plaidml.tile import Index, Size, ceil_divide

LEAST_GAIN_OF_A_SPLIT = 2
"""A second launch also costs the host, and a pause on the device, which no rough model knows."""
_MOST_SPLITS = 64
_FEWEST_TERMS_PER_SPLIT = 128


class Extents(NamedTuple):
    """All that the choice of a tile depends on, so that equal layers are decided once."""

    batch: int
    rows: int
    columns: int
    terms: int
    is_open: bool
    """Whether another run may have any number of terms."""
    dtype: DType
    most_splits: int

    @staticmethod
    def of(problem: Product, target: Target) -> "Extents":
        groups = problem.batch, problem.rows, [problem.column], problem.depth
        batch, rows, columns, terms = map(count_of, groups)
        is_open = not isinstance(problem.depth_count, int)
        most = most_splits(problem.stage, target)
        return Extents(batch, rows, columns, terms, is_open, problem.reduction.dtype, most)

    def tiles(self, height: int, width: int) -> int:
        return self.batch * math.ceil(self.rows / height) * math.ceil(self.columns / width)

    def splits(self, room: int, slab: int) -> int:
        """Up to `room` work-groups for each tile, none of which would go without a `slab`."""
        useful = min(room, self.terms // _FEWEST_TERMS_PER_SPLIT, self.most_splits, _MOST_SPLITS)
        slabs = math.ceil(self.terms / slab)
        return math.ceil(slabs / math.ceil(slabs / max(1, useful)))

    def needs_blocks(self, most_terms: int) -> bool:
        """Whether the sums need partial sums to keep their digits."""
        return is_float(self.dtype) and (self.is_open or self.terms > most_terms)


class Run(NamedTuple):
    """Neighbouring results that a work item holds, and where they start in the tile."""

    row: Size
    column: Size
    sums: Value


class Tile:
    def __init__(
        self, problem: Product, shape: tuple[int, int], threads: int, slices: int, splits: int
    ) -> None:
        self.k = k = KernelBuilder()
        self._problem, self._shape, self.threads, self._slices = problem, shape, threads, slices
        k.multiplications += problem.stage.multiplications
        self.share, stage, self._remaining = split(k, problem.stage, splits)
        self.batch: Mapping[Index, Size] = {a: k.parallel(a.name, a.extent) for a in problem.batch}
        height, width = shape
        self.first_row = k.parallel("down", ceil_divide(problem.row_count, height)) * height
        self.first_column = k.parallel("across", ceil_divide(problem.column.extent, width)) * width
        self.thread = k.work_group(threads)
        self.slice, self.place = (
            self.thread // (threads // slices),
            self.thread % (threads // slices),
        )
        self._row, positions = access.flattened("row", problem.rows)
        self._stage = stage.finishing_at(self.batch).finishing_at(positions)

    @property
    def cells_to_join(self) -> int:
        return math.prod(self._shape) * self._slices if self._slices > 1 else 0

    def finish(self, schedule: str, runs: Sequence[Run], cells: Buffer) -> list[Kernel | Stage]:
        """The kernel, and if it is split, a stage that joins the parts.

        The slices are added up in `cells`, whose contents are no longer needed.
        """
        if self._slices == 1:
            self._store(runs)
        else:
            self._join(runs, cells)
        return [self.k.finish(schedule, self._stage.origins), *self._remaining]

    def _join(self, runs: Sequence[Run], cells: Buffer) -> None:
        k, (height, width), dtype = self.k, self._shape, self._problem.reduction.dtype
        k.barrier()
        for row, column, sums in runs:
            k.store(cells, (self.slice * height + row) * width + column, _as(sums, cells.dtype))
        k.barrier()
        lanes = min(LANES, width, max(1, height * width // self.threads))
        count = height * width // lanes
        with k.loop("turn", ceil_divide(count, self.threads)) as turn:
            number = turn * self.threads + self.thread
            with k.when(below(number, count)):
                at = k.let("cell", number, count) * lanes
                parts = (v.load(cells, n * height * width + at, lanes) for n in range(self._slices))
                first, *others = (_as(part, dtype) for part in parts)
                self._store([Run(at // width, at % width, k.variable("sum", sum(others, first)))])

    def _store(self, runs: Sequence[Run]) -> None:
        k, axis, lanes = self.k, self._problem.column, runs[0].sums.lanes
        is_whole = axis.extent % lanes == 0 and access.suits_vectors(self._stage.value)
        width = lanes if is_whole else 1
        for row, in_row in itertools.groupby(runs, lambda run: run.row):
            position = self.first_row + row
            with k.when(below(position, self._row.extent)):
                at = k.let("row", position, self._row.extent)
                stage = self._stage.finishing_at({self._row: at})
                for (_, column, sums), lane in itertools.product(in_row, range(0, lanes, width)):
                    position = self.first_column + column + lane
                    result = sums if width == lanes else v.Lanes(sums, (lane,))
                    with k.when(below(position, axis.extent)):
                        at = k.let("column", position // width, axis.extent // width) * width
                        finish_run(k, stage, result, axis, at, width)


@contextlib.contextmanager
def slab_loop(
    k: KernelBuilder, sums: Sequence[v.Variable], count: Size, block: int | None
) -> Iterator[Size]:
    """A loop whose body adds to `sums`. They start again from 0 after each `block` of trips."""
    zero = v.literal(0, sums[0].dtype)
    wholes = [k.variable("whole", zero, total.lanes) for total in sums if block]
    with k.loop("slab", count) as number:
        yield number
        if block:
            with k.when((-((number + 1) % block),)):
                for whole, total in zip(wholes, sums, strict=True):
                    k.assign(whole, whole + total)
                    k.assign(total, zero)
    for whole, total in zip(wholes, sums, strict=False):
        k.assign(total, whole + total)


def _as(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else v.bitcast(value, dtype)
