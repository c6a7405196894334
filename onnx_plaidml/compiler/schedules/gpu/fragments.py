"""Bring one factor of a product into local memory, and from there into a matrix unit's registers.

Each row or column is a line of terms, which move in chunks of 16 bytes whatever their type.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.fast_paths import Layout, MatrixUnit
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import constant_cells, tabulated
from onnx_plaidml.compiler.ir.decodings import bytes_in
from onnx_plaidml.compiler.ir.kernel import Address, KernelBuilder, Operation
from onnx_plaidml.compiler.ir.recipes import InLines
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.common.vectors import vectorise
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.compiler.schedules.gpu.access import below
from onnx_plaidml.dtypes import UINT32
from onnx_plaidml.tile import Function, Index, Size, ceil_divide, integers, least, product
from onnx_plaidml.tile.sizes import ravel

CHUNK = 4
"""In words."""
_CHUNKS_IN_THE_BANKS = 8
_LINES_IN_A_MATRIX = 8


class Group(Protocol):
    """A work-group, and its position along the axes that both factors have."""

    k: KernelBuilder
    batch: Mapping[Index, Size]
    thread: Size
    threads: int


@dataclass(frozen=True)
class Factor:
    value: Value
    term: Index
    line: Index
    lies_along_terms: bool
    is_copied: bool
    """Whether its chunks lie in memory just as the unit takes them."""
    padding: Value | None = None
    """The byte that a copied factor has where it is guarded, if that is not 0."""


def factors_of(problem: Product, unit: MatrixUnit) -> tuple[Factor, Factor]:
    """The data and the weights. Constant weights are packed so that they can be copied."""
    data = _padded_codes(problem, unit) or factor_of(
        problem.data, problem.depth, problem.rows, unit
    )
    outer = (*problem.batch, problem.column)
    cells = constant_cells(problem.weights, (*outer, *problem.depth))
    if cells is None:
        return data, factor_of(problem.weights, problem.depth, [problem.column], unit)
    step = CHUNK * unit.terms_in_a_word
    term = Index("packed", ceil_divide(problem.depth_count, step) * step, is_axis=False)
    shape = [axis.extent for axis in (*outer, term)]
    packed = InLines(cells, len(outer), int(term.extent), unit.operand)
    weights = v.load(Buffer(unit.operand, product(shape), packed), ravel([*outer, term], shape))
    return data, factor_of(weights, [term], [problem.column], unit)


def _padded_codes(problem: Product, unit: MatrixUnit) -> Factor | None:
    """Terms past the end get the padding too, which the weights' zeros make harmless."""
    codes = bytes_in(problem.data)
    if not isinstance(codes, v.Guarded) or not isinstance(codes.outside, v.Literal):
        return None
    plain = v.guarded(codes.conditions, codes.inside, v.literal(0, codes.dtype))
    factor = factor_of(plain, problem.depth, problem.rows, unit)
    is_copied = factor.is_copied and plain is not codes
    return dataclasses.replace(factor, padding=codes.outside) if is_copied else None


def factor_of(
    value: Value, terms: Sequence[Index], lines: Sequence[Index], unit: MatrixUnit
) -> Factor:
    value = bytes_in(value) or value
    along_terms = access.stride_along([value], terms) <= access.stride_along([value], lines)
    (term, by_term), (line, by_line) = (
        access.flattened(n, a) for n, a in (("k", terms), ("m", lines))
    )
    value, step = v.substitute(value, by_term | by_line), CHUNK * unit.terms_in_a_word
    start = Index("chunk", term.extent // step, is_axis=False) * step
    is_whole = isinstance(term.extent, int) and term.extent % step == 0
    is_copied = is_whole and _plain_read(vectorise(value, term, start, step), unit) is not None
    return Factor(value, term, line, along_terms or is_copied, is_copied)


def _plain_read(chunk: Value, unit: MatrixUnit) -> tuple[v.Load, v.Conditions] | None:
    """The aligned load that gives a chunk, and the conditions without which the chunk is zeros."""
    conditions: v.Conditions = ()
    if isinstance(chunk, v.Guarded) and chunk.outside is v.literal(0, chunk.dtype):
        conditions, chunk = chunk.conditions, chunk.inside
    if not isinstance(chunk, v.Load) or chunk.dtype != unit.operand or chunk.lanes == 1:
        return None
    is_aligned = all(n % chunk.lanes == 0 for n in integers.terms_of(chunk.address).values())
    return (chunk, conditions) if is_aligned else None


class Lines:
    """A factor's lines in local memory, for a few slabs of terms at a time.

    Lines past the end repeat the last one. Terms past the end are zero.
    """

    def __init__(
        self,
        group: Group,
        unit: MatrixUnit,
        factor: Factor,
        source: Callable[[Size], Size],
        shape: tuple[int, int, int],
        memory: tuple[Buffer, int],
    ) -> None:
        """`shape` counts slabs, lines and chunks. `source` says which row or column a line is."""
        self._k, self._unit, self._factor = group.k, unit, factor
        self._value = v.substitute(factor.value, group.batch)
        self._slabs, self._lines, self._chunks = shape
        self._cells, self._offset = memory
        filling = tabulated(factor.padding, [Index("byte", 4 * CHUNK)]) if factor.padding else None
        self._filler = filling.buffer if filling else None
        self.is_asynchronous = factor.is_copied and unit.copies_asynchronously
        count = self._lines * self._chunks
        self._is_needed = below(group.thread, count)
        self._pieces = []
        for number in (group.thread + offset for offset in range(0, count, group.threads)):
            if factor.lies_along_terms:
                line, chunk = number // self._chunks, number % self._chunks
            else:
                line, chunk = number % self._lines, number // self._lines
            self._pieces.append((line, chunk, self._named(source(line))))
        self._registers: list[list[v.Variable]] = []

    def copy(self, number: Size, slot: Size) -> None:
        """Start to copy the slab with that number. `slot` counts the work-group's own slabs."""
        k, filler = self._k, self._filler
        with k.when(self._is_needed):
            for line, chunk, at in self._pieces:
                load, conditions = self._copied(number, chunk, at)
                source = k.pointer(load.buffer, load.address, conditions, filler or load.buffer)
                outside = v.literal(filler is not None, UINT32)
                is_inside = v.guarded(conditions, v.literal(1, UINT32), outside)
                to = Address(self._cells, self._address(slot, line, chunk), is_written=True)
                k.instruction(self._unit, Operation.COPY, to, Address(source, 0), is_inside)

    def fetch(self, number: Size) -> None:
        """Read the slab with that number into registers."""
        k, values = self._k, [self._read(number, chunk, at) for _, chunk, at in self._pieces]
        if not self._registers:
            self._registers = [[k.variable("next", part) for part in parts] for parts in values]
            return
        for registers, parts in zip(self._registers, values, strict=True):
            for register, part in zip(registers, parts, strict=True):
                k.assign(register, part)

    def publish(self, slot: Size) -> None:
        """Move what was fetched into local memory."""
        with self._k.when(self._is_needed):
            for registers, (line, chunk, _) in zip(self._registers, self._pieces, strict=True):
                words = registers[0] if self._factor.is_copied else packed(registers, self._unit)
                self._k.store(self._cells, self._address(slot, line, chunk), words)

    def fragments(
        self, layout: Layout, lane: Size, slot: Size, first: tuple[Size, Size], count: int
    ) -> list[Value]:
        """A work item's registers for `count` matrices, from the `first` line and word on."""
        height = layout.shape[0]

        def cell(lane: Size, number: Size) -> Size:
            line, word = layout.cell(lane, number % layout.registers)
            line, word = first[0] + number // layout.registers * height + line, first[1] + word
            return self._address(slot, line, word // CHUNK) + word % CHUNK

        k, total, words = self._k, count * layout.registers, []
        by_matrices = self._unit.loads_matrices and total % CHUNK == 0
        width = CHUNK if by_matrices else min(CHUNK, layout.neighbours)
        for number in range(0, total, width):
            if by_matrices:  # each lane points at a line of one of the four matrices
                at = cell(lane % _LINES_IN_A_MATRIX * CHUNK, number + lane // _LINES_IN_A_MATRIX)
                loaded = k.variable("words", v.literal(0, UINT32), CHUNK)
                k.instruction(self._unit, Operation.LOAD, Address(self._cells, at), result=loaded)
            else:
                loaded = k.variable("words", v.load(self._cells, cell(lane, number), width))
            words += _scalars(loaded)
        starts = range(0, total, layout.registers)
        return [v.Vector(tuple(words[start : start + layout.registers])) for start in starts]

    def _named(self, source: Size) -> Size:
        limit = self._factor.line.extent
        return self._k.let("source", least(source, limit - 1), limit)

    def _position(self, number: Size, chunk: Size, at: Size) -> tuple[Size, Size, v.Conditions]:
        """The factor's line and chunk for a piece of a slab, and when that line exists."""
        return at, number * self._chunks + chunk, ()

    def _address(self, slot: Size, line: Size, chunk: Size) -> Size:
        """Each line is rotated, so that eight lines have the same chunk in different banks."""
        turned = (chunk + line // max(1, _CHUNKS_IN_THE_BANKS // self._chunks)) % self._chunks
        lines = slot % self._slabs * self._lines + line
        return self._offset + (lines * self._chunks + turned) * CHUNK

    def _terms(self, number: Size, chunk: Size, at: Size, offset: int, lanes: int) -> Value:
        factor, (at, chunk, exists) = self._factor, self._position(number, chunk, at)
        start = chunk * CHUNK * self._unit.terms_in_a_word + offset
        value = vectorise(v.substitute(self._value, {factor.line: at}), factor.term, start, lanes)
        conditions = (*self._is_needed, *exists, *below(start, factor.term.extent))
        return v.guarded(conditions, value, v.literal(0, value.dtype))

    def _copied(self, number: Size, chunk: Size, at: Size) -> tuple[v.Load, v.Conditions]:
        terms = self._terms(number, chunk, at, 0, CHUNK * self._unit.terms_in_a_word)
        if read := _plain_read(terms, self._unit):
            return read
        # The chunk is known to lie outside.
        return v.Load(v.loads_in(self._value)[0].buffer, 0, terms.lanes), (-1,)

    def _read(self, number: Size, chunk: Size, at: Size) -> list[Value]:
        if self._factor.is_copied:
            load, conditions = self._copied(number, chunk, at)
            words = v.Words(load.buffer, load.address, CHUNK)
            byte = self._factor.padding
            bits = int(byte.number) % 256 if isinstance(byte, v.Literal) else 0
            outside = v.literal(bits * 0x01010101, UINT32)
            return [_spread(v.guarded(conditions, words, outside), CHUNK)]
        lanes = access.lanes_along([self._value], self._factor.term)
        offsets = range(0, CHUNK * self._unit.terms_in_a_word, lanes)
        return [_spread(self._terms(number, chunk, at, n, lanes), lanes) for n in offsets]


class WholeLines(Lines):
    """Each slab has further lines, with all their terms. Lines past the end are zero."""

    def crosswise(self, lane: Size, slot: Size, first: tuple[Size, Size]) -> list[Value]:
        """Two right factors whose terms are lines, from the `first` line and cell on.

        The lines come in the order in which a lane holds the columns of its sums.
        """
        k, unit, (top, left) = self._k, self._unit, first
        if unit.terms_in_a_word > 1:
            lines, chunk_cells = unit.words * unit.terms_in_a_word, CHUNK * unit.terms_in_a_word
            at = self._address(slot, top + lane % lines, left // chunk_cells + lane // lines)
            loaded = k.variable("words", v.literal(0, UINT32), CHUNK)
            k.instruction(unit, Operation.LOAD_TRANSPOSED, Address(self._cells, at), result=loaded)
            return [v.Lanes(loaded, (0, 1)), v.Lanes(loaded, (2, 3))]

        def word(matrix: int, register: int) -> Value:
            line = top + unit.sums.cell(lane, register)[1]
            cell = left + matrix * unit.right.shape[0] + unit.right.cell(lane, register)[0]
            return v.load(self._cells, self._address(slot, line, cell // CHUNK) + cell % CHUNK)

        return [k.variable("words", v.Vector((word(n, 0), word(n, 1)))) for n in (0, 1)]

    def _named(self, source: Size) -> Size:
        return source

    def _position(self, number: Size, chunk: Size, at: Size) -> tuple[Size, Size, v.Conditions]:
        line = number * self._lines + at
        return line, chunk, below(line, self._factor.line.extent)


def packed(cells: Sequence[Value], unit: MatrixUnit) -> Value:
    """Terms, in vectors or not, as the words of a factor."""
    operand, step = unit.operand, unit.terms_in_a_word
    terms = [v.cast(term, operand) for each in cells for term in _scalars(each)]
    bits = [v.cast(v.bitcast(term, dtypes.unsigned_like(operand)), UINT32) for term in terms]
    words = []
    for start in range(0, len(bits), step):
        word = bits[start]
        for n in range(1, step):
            word = v.call(Function.OR, word, bits[start + n] * 2 ** (32 // step * n))
        words.append(word)
    return v.Vector(tuple(words))


def _scalars(vector: Value) -> list[Value]:
    return [v.Lanes(vector, (n,)) for n in range(vector.lanes)] if vector.lanes > 1 else [vector]


def _spread(value: Value, lanes: int) -> Value:
    return value if value.lanes == lanes else v.Vector((value,) * lanes)
