"""Quantised weights as words of 32 bits, each of which holds consecutive terms of one column.

Four terms make a *quad*, with one term in each byte, as dot products take them. Codes of 4 or 2
bits leave room in the same bytes for further quads.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import is_constant
from onnx_plaidml.compiler.ir.decodings import BYTES, affine, extremes, plus, reads_codes
from onnx_plaidml.compiler.ir.values import Value, is_call
from onnx_plaidml.compiler.schedules.common.panels import Panels, pack
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.dtypes import FLOAT32, INT32, UINT8
from onnx_plaidml.tile import Function, Index, Size, ceil_divide, least
from onnx_plaidml.tile.algebra import Quotient
from onnx_plaidml.tile.integers import Atom, Operation, terms_of

QUAD = 4
_EXPONENT_OF_WHOLE_STEPS = 150
"""The last digit of such a float32 counts 1."""
_MOST_LANES = 16
_EACH_BYTE = 0x01010101
_TERMS_IN_A_PLAIN_BLOCK = 32


@dataclass(frozen=True)
class Words:
    """The words of the `terms` along an axis. Each block of terms starts a new word."""

    terms: int
    block: int
    bits: int
    low: int
    """The least code, which a narrow field counts from. A whole byte is the code itself."""
    overlaps: bool = False
    """Whether a last, short quad is moved back to end with the last term. Repeats are then 0."""

    @staticmethod
    def of(codes: Value, terms: int, block: int) -> "Words":
        low, high = extremes(codes)
        low, high = min(low, 0), max(high, 0)
        bits = next(bits for bits in (2, 4, 8) if high - low < 1 << bits)
        return Words(terms, min(block, terms), bits, low)

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @functools.cached_property
    def axes(self) -> tuple[Index, Index]:
        """The block, and the word in it."""
        counts = ceil_divide(self.terms, self.block), ceil_divide(self.block, self.per_word)
        return Index("block", counts[0], is_axis=False), Index("word", counts[1], is_axis=False)

    def start_of(self, quad: Size) -> Size:
        """Within its block."""
        is_moved = self.overlaps and self.terms % QUAD
        return least(quad * QUAD, self.terms - QUAD) if is_moved else quad * QUAD

    def word(self, codes: Value, axis: Index) -> Value:
        """The word at `axes`. Where there is no term, its code is 0."""
        block, word = (0 if index.extent == 1 else index for index in self.axes)
        fields = []
        for term in range(self.per_word):
            quad = word * (self.per_word // QUAD) + term // QUAD
            within = self.start_of(quad) + term % QUAD
            at = block * self.block + within
            exists = self.terms - 1 - at, self.block - 1 - within, within - quad * QUAD
            code = v.guarded(exists, v.substitute(codes, {axis: at}), v.literal(0, codes.dtype))
            if self.bits == 8:
                field = v.cast(code if code.dtype == UINT8 else v.bitcast(code, UINT8), INT32)
            else:
                field = plus(v.cast(code, INT32), -self.low)
            fields.append(field << int(self._shift(term)) if term else field)
        return functools.reduce(functools.partial(v.call, Function.OR), fields)

    def code(self, word: Value, term: Size) -> Value:
        """One term of a word, as int32."""
        if self.bits == 8 and self.low < 0:
            return word << _int32(24 - self._shift(term)) >> 24
        return plus(word >> _int32(self._shift(term)) & (1 << self.bits) - 1, self.low)

    def real(self, word: Value, term: Size, zero: int) -> Value:
        """One term less `zero`, masked into the digits of a float32, which beats converting it."""
        half, shift = _int32(self._shift(term) // 16 * 16), _int32(self._shift(term) % 16)
        power = _EXPONENT_OF_WHOLE_STEPS - shift << 23
        sign = v.literal(128 if self.bits == 8 and self.low < 0 else 0, INT32) << shift
        field = word >> half & v.literal((1 << self.bits) - 1, INT32) << shift
        low = -128 * (self.low < 0) if self.bits == 8 else self.low
        digits = v.bitcast(v.call(Function.XOR, field, power | sign), FLOAT32)
        return digits - (v.bitcast(power, FLOAT32) + (zero - low))

    def quad(self, word: Value, number: int) -> Value:
        """The bytes of one quad of a word."""
        if self.bits == 8:
            return word
        fields = (word >> number * self.bits if number else word) & _bytes((1 << self.bits) - 1)
        if self.low == 0:
            return fields
        return v.call(Function.XOR, fields + _bytes(128 + self.low), _bytes(128))  # never carries

    def _shift(self, term: Size) -> Size:
        return term % QUAD * 8 + term // QUAD * self.bits


def _int32(size: Size) -> Value:
    return v.literal(size, INT32) if isinstance(size, int) else v.cast(v.Integer(size), INT32)


def _bytes(byte: int) -> int:
    """An int32 with four such bytes."""
    return (byte * _EACH_BYTE + 2**31) % 2**32 - 2**31


@dataclass(frozen=True)
class Decoding:
    """Constant weights as a formula of one code each, and of parameters that a block shares."""

    problem: Product
    codes: Value
    parameters: tuple[Value, ...]
    block: int

    @property
    def axis(self) -> Index:
        return self.problem.depth[-1]

    @functools.cached_property
    def words(self) -> Words:
        return Words.of(self.codes, int(self.axis.extent), self.block)

    def packed_codes(self, codes: Value, words: Words, lanes: int) -> Panels:
        depth = (*self.problem.depth[:-1], *words.axes)
        return pack(words.word(codes, self.axis), self.problem, depth, lanes)

    def packed_parameter(self, value: Value, words: Words, lanes: int) -> Panels:
        block = words.axes[0]
        value = v.substitute(value, {self.axis: block * words.block if block.extent != 1 else 0})
        depth = [axis for axis in (*self.problem.depth[:-1], block) if axis in value.indexes]
        return pack(value, self.problem, depth, lanes)

    def weights(
        self, word: Value, term: Size, parameters: Sequence[Value], at: Mapping[Index, Size]
    ) -> Value:
        """The formula for one term of a word. `at` serves whatever else it reads."""
        words, known = self.words, dict(zip(self.parameters, parameters, strict=True))
        code, form = words.code(word, term), affine(self.problem.weights)
        known[v.cast(self.codes, INT32)] = code
        known[v.cast(self.codes, FLOAT32)] = words.real(word, term, 0)
        if form and form.codes is self.codes and max(map(abs, extremes(form.zero))) <= 255:
            centred = v.cast(form.centred, FLOAT32)
            if isinstance(form.zero, v.Literal):
                known[centred] = words.real(word, term, int(form.zero.number))
            elif is_call(form.zero, Function.CAST) and form.zero.parts[0] in self.parameters:
                zero = v.cast(known[form.zero.parts[0]], FLOAT32)
                known[centred] = words.real(word, term, 0) - zero
        known[self.codes] = v.cast(code, self.codes.dtype)
        names = {old: v.Variable(f"part{n}", old.dtype, 1) for n, old in enumerate(known)}
        formula = v.substitute(v.replace(self.problem.weights, names), at)
        return v.replace(formula, {names[old]: new for old, new in known.items()})


def decoding_of(problem: Product) -> Decoding | None:
    weights, axis = problem.weights, problem.depth[-1]
    indexes = (*problem.batch, *problem.depth, problem.column)
    if not (reads_codes(weights) and is_constant(weights) and weights.indexes <= {*indexes}):
        return None
    is_plain = all(isinstance(x, v.Load | v.Call | v.Literal) for x in v.subvalues(weights))
    if not is_plain or not all(isinstance(index.extent, int) for index in indexes):
        return None
    periods = {leaf: _period(leaf, axis) for leaf in _leaves(weights, problem.column)}
    for leaf, period in list(periods.items()):
        if period == 1 and _period(leaf, problem.column) % _MOST_LANES == 0:
            del periods[leaf]  # blocks run along the columns, so a vector has just one
    codes = [leaf for leaf, period in periods.items() if period == 1]
    if len(codes) != 1 or codes[0].dtype not in BYTES:
        return None
    del periods[codes[0]]
    block = math.gcd(*periods.values()) or _TERMS_IN_A_PLAIN_BLOCK
    return Decoding(problem, codes[0], tuple(periods), block)


def _leaves(value: Value, column: Index) -> list[Value]:
    """The largest parts that vary with the column, and are bytes or reads."""
    if column not in value.indexes:
        return []
    if value.dtype in BYTES or isinstance(value, v.Load):
        return [value]
    return [leaf for part in value.parts for leaf in _leaves(part, column)]


def _period(value: Value, axis: Index) -> int:
    """How many consecutive positions along an axis share the value; 0 if all do."""
    if axis not in value.indexes:
        return 0
    sizes = (size for part in v.subvalues(value) for size in part.sizes)
    atoms = (atom for size in sizes for atom in _atoms(size) if isinstance(atom, Quotient))
    for period in sorted({a.right for a in atoms if isinstance(a.right, int)}, reverse=True):
        block = Index("block", ceil_divide(axis.extent, period), is_axis=False)
        within = Index("within", period)
        if within not in v.substitute(value, {axis: block * period + within}).indexes:
            return period
    return 1


def _atoms(size: Size) -> list[Atom]:
    atoms = [atom for monomial in terms_of(size) for atom in monomial]
    return atoms + [a for atom in atoms if isinstance(atom, Operation) for a in _atoms(atom.left)]
