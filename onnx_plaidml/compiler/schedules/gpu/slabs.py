"""Bring a slab of one factor of a product into local memory, by way of registers."""

from collections.abc import Sequence

import numpy as np

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import constant_cells
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.recipes import Padded
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.common.vectors import vectorise
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.compiler.schedules.gpu.access import LANES, below
from onnx_plaidml.tile import Index, Size, ceil_divide, least
from onnx_plaidml.tile.sizes import estimate, ravel

_LONGEST_RUN = 16


class Slab:
    """`depth` terms of `width` rows or columns, held as [term, row or column].

    Whichever way the factor lies in memory, neighbouring work items read neighbouring cells.
    Rows or columns past the end repeat the last one. Terms past the end are zero.
    """

    def __init__(
        self,
        k: KernelBuilder,
        factor: Value,
        axes: tuple[Sequence[Index], Sequence[Index]],
        shape: tuple[int, int],
        first: Size,
        threads: tuple[Size, int],
        memory: tuple[Buffer, int],
    ) -> None:
        """`axes` and `shape` are for the terms, then the rows or columns, from `first` on."""
        self._k, (self._depth, width), (self._cells, self._start) = k, shape, memory
        strides = [access.stride_along([factor], group) for group in axes]
        self._along_terms = strides[0] < strides[1]
        self._term, terms = access.flattened("term", axes[0])
        self._side, sides = access.flattened("side", axes[1])
        self._factor = v.substitute(factor, terms | sides)
        fast, length = (self._term, self._depth) if self._along_terms else (self._side, width)
        self._lanes = lanes = access.lanes_along([self._factor], fast, length)
        # The padding spreads a transposing store over the banks of local memory.
        self._pitch = width + LANES * (self._along_terms and width >= LANES)

        thread, count = threads
        vectors = self._depth * width // lanes
        self._is_needed = below(thread, vectors)
        self._pieces = []
        for offset in range(0, vectors, count):
            number, per_line = thread + offset, length // lanes
            if self._along_terms:
                # Longer runs of terms would meet in the same banks.
                run = min(per_line, _LONGEST_RUN // lanes)
                term = (number // (run * width) * run + number % run) * lanes
                side = number // run % width
            else:
                term, side = number // per_line, number % per_line * lanes
            unit = 1 if self._along_terms else lanes
            limit = self._side.extent // unit
            source = k.let("source", least((first + side) // unit, limit - 1), limit) * unit
            self._pieces.append((term, side, source))
        self._registers: list[v.Variable] = []

    def fetch(self, number: Size) -> None:
        """Read the slab with that number into registers."""
        values = [self._read(number * self._depth + term, at) for term, _, at in self._pieces]
        if not self._registers:
            self._registers = [self._k.variable("next", value, self._lanes) for value in values]
            return
        for register, value in zip(self._registers, values, strict=True):
            self._k.assign(register, value)

    def publish(self, offset: Size) -> None:
        """Move what was fetched into local memory, so far from its start."""
        with self._k.when(self._is_needed):
            for register, (term, side, _) in zip(self._registers, self._pieces, strict=True):
                value = v.cast(register, v.HALF) if self._cells.dtype == v.HALF else register
                if not self._along_terms or self._lanes == 1:
                    self._k.store(self._cells, self._address(offset, term, side), value)
                    continue
                for lane in range(self._lanes):
                    address = self._address(offset, term + lane, side)
                    self._k.store(self._cells, address, v.Lanes(value, (lane,)))

    def at(self, offset: Size, term: Size, side: Size, lanes: int) -> Value:
        return v.load(self._cells, self._address(offset, term, side), lanes)

    def _address(self, offset: Size, term: Size, side: Size) -> Size:
        return self._start + offset + term * self._pitch + side

    def _read(self, term: Size, side: Size) -> Value:
        if self._along_terms:
            along_side = v.substitute(self._factor, {self._side: side})
            value = vectorise(along_side, self._term, term, self._lanes)
        else:
            along_term = v.substitute(self._factor, {self._term: term})
            value = vectorise(along_term, self._side, side, self._lanes)
        conditions = (*self._is_needed, *below(term, self._term.extent))
        return v.guarded(conditions, value, v.literal(0, value.dtype))


def arranged_weights(problem: Product) -> tuple[Value, Index]:
    """The weights and their column. Constants become [batch, term, column], in whole vectors."""
    axes = (*problem.batch, *problem.depth)
    cells = constant_cells(problem.weights, (*axes, problem.column))
    if cells is None:
        return problem.weights, problem.column
    column = Index("column", ceil_divide(problem.column.extent, LANES) * LANES)
    shape = [estimate(axis.extent) for axis in (*axes, column)]
    dtype = problem.weights.dtype
    buffer = Buffer(dtype, int(np.prod(shape)), Padded(cells, shape[-1]))
    return v.load(buffer, ravel([*axes, column], shape)), column
