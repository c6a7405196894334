"""Matrix-shaped contractions on a GPU's matrix units, convolution included.

A work-group computes a tile of results, and each of its sub-groups a block of that. While one slab
of terms is multiplied, later ones are on their way into local memory, so a step has one barrier.
"""

import itertools
from collections.abc import Sequence

from onnx_plaidml.compiler.fast_paths import MatrixUnit
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder, Operation
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.gpu.access import LANES, below
from onnx_plaidml.compiler.schedules.gpu.fragments import CHUNK, Lines
from onnx_plaidml.compiler.schedules.gpu.matrix_blocking import Choice
from onnx_plaidml.compiler.schedules.gpu.tiles import Run, Tile, slab_loop
from onnx_plaidml.dtypes import FLOAT32, INT32, UINT32
from onnx_plaidml.tile import Function, Size, ceil_divide

_STEPS_IN_A_BLOCK = 128
_TF32_BITS, _SIGN_AND_EXPONENT, _HALF_OF_TF32S_LAST_BIT = 0xFFFFE000, 0xFF800000, 0x1000


def schedule(problem: Product, choice: Choice) -> list[Kernel | Stage]:
    work, factors, b = choice
    unit, words = work.unit, b.words(work.unit)
    tile = Tile(problem, b.shape, b.threads(unit), b.slices, b.splits)
    k, lane, group = tile.k, tile.thread % unit.lanes, tile.place // unit.lanes
    top, left = group // b.across * b.rows, group % b.across * b.columns
    cells, block = k.shared(UINT32, b.local_bytes(work) // 4), _Block(k, unit, b.rows, b.columns)
    shapes = [(b.slabs_held(work, side), b.shape[side], words // CHUNK) for side in (0, 1)]
    sources = (lambda n: tile.first_row + n), (lambda n: tile.first_column + block.column_of(n))
    offsets = 0, shapes[0][0] * b.shape[0] * words
    rows, columns = (
        Lines(tile, unit, factors[side], sources[side], shapes[side], (cells, offsets[side]))
        for side in (0, 1)
    )
    count = ceil_divide(problem.depth_count, words * unit.terms_in_a_word * b.splits)
    pipeline = _Pipeline(k, unit, (rows, columns), (tile.share * count, count), b.slabs)
    period = max(1, _STEPS_IN_A_BLOCK // b.steps) if b.sums_in_blocks(work.extents) else None
    with slab_loop(k, block.sums, count, period) as number:
        pipeline.advance(number)
        for step in range(b.steps):
            word = (tile.slice * b.steps + step) * unit.words
            block.multiply(
                rows.fragments(unit.left, lane, number, (top, word), block.down),
                columns.fragments(unit.right, lane, number, (left, word), block.across),
            )
    return tile.finish("matrices", block.runs(lane, top, left), cells)


class _Pipeline:
    """Asynchronous copies run several slabs ahead, and loads into registers one."""

    def __init__(
        self,
        k: KernelBuilder,
        unit: MatrixUnit,
        factors: Sequence[Lines],
        slabs: tuple[Size, Size],
        held: int,
    ) -> None:
        """`slabs` are the work-group's first one and their count."""
        self._k, self._unit, (self._first, self._count), self._ahead = k, unit, slabs, held - 1
        self._copied = [lines for lines in factors if lines.is_asynchronous]
        self._fetched = [lines for lines in factors if not lines.is_asynchronous]
        for number in range(self._ahead):
            self._copy(number)
        for lines in self._fetched:
            lines.fetch(self._first)

    def advance(self, number: Size) -> None:
        """Afterwards, that slab is in local memory."""
        k = self._k
        for lines in self._fetched:
            lines.publish(number)
        if self._copied:
            k.instruction(self._unit, Operation.AWAIT, v.literal(self._ahead - 1, INT32))
        k.barrier()
        self._copy(number + self._ahead)
        if self._fetched and v.open_conditions(below(number + 1, self._count)) is not None:
            with k.when(below(number + 1, self._count)):
                following = k.let("following", number + 1, self._count)
                for lines in self._fetched:
                    lines.fetch(self._first + following)

    def _copy(self, number: Size) -> None:
        """A group of copies is committed even if it is empty, since they are awaited by count."""
        if not self._copied:
            return
        if v.open_conditions(below(number, self._count)) is not None:
            with self._k.when(below(number, self._count)):
                slab = self._k.let("following", number, self._count)
                for lines in self._copied:
                    lines.copy(self._first + slab, slab)
        self._k.instruction(self._unit, Operation.COMMIT)


class _Block:
    """The results that one sub-group holds, as matrices of the unit's shape."""

    def __init__(self, k: KernelBuilder, unit: MatrixUnit, rows: int, columns: int) -> None:
        self._k, self._unit, self._zero = k, unit, v.literal(0, unit.accumulator)
        self.down, self.across = rows // unit.sums.shape[0], columns // unit.sums.shape[1]
        self._together = min(LANES // unit.sums.neighbours, self.across)
        self.sums = [self._zeros("sum") for _ in range(self.down * self.across)]
        self._corrections = [self._zeros("small") for _ in self.sums if unit.passes > 1]

    def column_of(self, line: Size) -> Size:
        """A few matrices interleave their columns, so that a lane's results lie side by side."""
        own, width, together = self._unit.sums.neighbours, self._unit.sums.shape[1], self._together
        inside = (line % width // own * together + line // width % together) * own + line % own
        return line // (width * together) * (width * together) + inside

    def multiply(self, lefts: Sequence[Value], rights: Sequence[Value]) -> None:
        k, sides = self._k, (lefts, rights)
        if self._corrections:
            self._multiply_in_parts(lefts, rights)
            return
        if self._unit.operand == FLOAT32:
            lefts, rights = ([k.variable("near", _rounded(x)) for x in side] for side in sides)
        for total, factors in zip(self.sums, itertools.product(lefts, rights), strict=True):
            self._add(total, *factors)

    def runs(self, lane: Size, top: Size, left: Size) -> list[Run]:
        layout, runs = self._unit.sums, []
        for total, small in zip(self.sums, self._corrections, strict=False):
            # An infinite factor makes the small parts NaN.
            is_finite = v.call(Function.ABS, total) < float("inf")
            self._k.assign(total, v.select(is_finite, total + small, total))
        for i, register, j in itertools.product(
            range(self.down),
            range(0, layout.registers, layout.neighbours),
            range(0, self.across, self._together),
        ):
            row, column = layout.cell(lane, register)
            matrices = self.sums[i * self.across + j :][: self._together]
            own = range(register, register + layout.neighbours)
            cells = tuple(v.Lanes(matrix, (n,)) for matrix in matrices for n in own)
            column = left + self.column_of(j * layout.shape[1] + column)
            sums = v.Vector(cells) if len(cells) > 1 else cells[0]
            runs.append(Run(top + i * layout.shape[0] + row, column, sums))
        return runs

    def _multiply_in_parts(self, lefts: Sequence[Value], rights: Sequence[Value]) -> None:
        """The unit's own sums are cut, not rounded, so the large parts are added outside it."""
        k = self._k
        parts = ([(x, k.variable("rest", _rest(x))) for x in side] for side in (lefts, rights))
        pairs = zip(self.sums, self._corrections, itertools.product(*parts), strict=True)
        for total, small, ((a, a_rest), (b, b_rest)) in pairs:
            self._add(small, a_rest, b)
            self._add(small, a, b_rest)
            self._add(large := self._zeros("large"), a, b)
            k.assign(total, total + large)

    def _add(self, total: v.Variable, left: Value, right: Value) -> None:
        self._k.instruction(self._unit, Operation.MULTIPLY, left, right, total, result=total)

    def _zeros(self, name: str) -> v.Variable:
        return self._k.variable(name, self._zero, self._unit.sums.registers)


def _rounded(bits: Value) -> Value:
    """What the unit will cut to the nearest TF32. Adding to the bits would lose a NaN."""
    power = v.bitcast(bits & _SIGN_AND_EXPONENT, FLOAT32)
    half = v.literal(2.0**-11, FLOAT32)
    return v.bitcast(v.MultiplyAdd(power, half, v.bitcast(bits, FLOAT32)), UINT32)


def _rest(bits: Value) -> Value:
    """What the unit cuts off a finite number, ready to be cut to the nearest TF32 in turn."""
    rest = v.bitcast(bits, FLOAT32) - v.bitcast(bits & _TF32_BITS, FLOAT32)
    return v.bitcast(rest, UINT32) + _HALF_OF_TF32S_LAST_BIT
