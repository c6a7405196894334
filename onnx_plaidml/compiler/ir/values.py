"""Expressions inside a kernel: scalars and vectors computed from memory.

Values are interned, so equal expressions are one object and are computed once.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from onnx_plaidml.compiler.ir.recipes import Recipe
from onnx_plaidml.dtypes import BOOL, INT32, INT64, UINT32, DType
from onnx_plaidml.locks import new_lock
from onnx_plaidml.tile import Function, Index, Size, integers
from onnx_plaidml.tile.algebra import proves_nonnegative, recombined
from onnx_plaidml.tile.functions import COMPARISONS
from onnx_plaidml.tile.integers import Atom, Bounds, as_poly, indexes_in

Conditions: TypeAlias = tuple[Size, ...]
"""Holds when none of these is negative."""

HALF: DType = np.dtype([("half", np.float16)])
"""float16 that is also computed in 16 bits. Only devices with `cl_khr_fp16` have it."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat array: in device memory, unless a kernel declares it itself."""

    dtype: DType
    size: Size
    contents: Recipe | None = None
    """Makes the cells of a constant buffer, when they are about to be uploaded."""


@dataclass(frozen=True)
class Dot:
    """A dot product of bytes, four of which lie side by side in an int32. It never saturates."""

    left: DType
    right: DType
    largest: int
    """No product of two terms is greater in size."""


_VALUES: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_INTERNING = new_lock()
_NO_INDEXES: frozenset[Index] = frozenset()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        if (value := _VALUES.get(key := (cls, fields))) is None:
            value = super().__call__(*fields)
            value.fields = fields
            with _INTERNING:  # or two threads could each keep their own
                value = _VALUES.setdefault(key, value)
        return value


def _binary(function: Function, swapped: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        return call(function, *((other, self) if swapped else (self, other)))

    return method


class Value(metaclass=_Interned):
    """float16 and bfloat16 values are held as float32, and round when stored or cast."""

    _serials = itertools.count()
    fields: tuple[Any, ...]
    """What it was made from."""

    def __init__(
        self, dtype: DType, lanes: int = 1, parts: Sequence[Value] = (), sizes: Sequence[Size] = ()
    ) -> None:
        self.dtype, self.lanes, self.parts, self.sizes = dtype, lanes, tuple(parts), tuple(sizes)
        indexes, is_variable = _NO_INDEXES, False
        for part in parts:
            indexes = indexes | part.indexes if indexes else part.indexes
            is_variable = is_variable or part.is_variable
        for size in sizes:
            indexes = indexes | indexes_in(size) if indexes else indexes_in(size)
        self.indexes: frozenset[Index] = indexes
        self.is_variable: bool = is_variable
        self.serial = next(self._serials)

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return self

    def with_parts(self, change: Callable[[Value], Value]) -> Value:
        parts = tuple(map(change, self.parts))
        return self if parts == self.parts else self.rebuilt(parts, self.sizes)

    __add__, __radd__ = _binary(Function.ADD), _binary(Function.ADD, True)
    __sub__, __rsub__ = _binary(Function.SUB), _binary(Function.SUB, True)
    __mul__, __rmul__ = _binary(Function.MUL), _binary(Function.MUL, True)
    __truediv__, __and__, __or__ = (
        _binary(Function.DIV),
        _binary(Function.AND),
        _binary(Function.OR),
    )
    __lshift__, __rshift__ = _binary(Function.SHIFT_LEFT), _binary(Function.SHIFT_RIGHT)
    __lt__, __gt__ = _binary(Function.LESS), _binary(Function.LESS, True)


class Literal(Value):
    def __init__(self, dtype: DType, bits: bytes) -> None:
        super().__init__(dtype)
        self.number = np.frombuffer(bits, dtype)[0]


class Integer(Value):
    """An index expression used as data."""

    def __init__(self, size: Size) -> None:
        super().__init__(INT64, sizes=(size,))

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return Integer(sizes[0])


class Variable(Value):
    def __init__(self, name: str, dtype: DType, lanes: int) -> None:
        super().__init__(dtype, lanes)
        self.name, self.is_variable = name, True


class Load(Value):
    """`lanes` neighbouring cells of a buffer."""

    def __init__(self, buffer: Buffer, address: Size, lanes: int) -> None:
        super().__init__(buffer.dtype, lanes, sizes=(address,))
        self.buffer, self.address = buffer, address

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return load(self.buffer, sizes[0], self.lanes)


class Spaced(Load):
    """The cells at small offsets from an address. A lane whose mask is false reads nothing."""

    def __init__(
        self, buffer: Buffer, address: Size, offsets: tuple[int, ...], mask: Value | None
    ) -> None:
        Value.__init__(self, buffer.dtype, len(offsets), (mask,) if mask else (), (address,))
        self.buffer, self.address, self.offsets, self.mask = buffer, address, offsets, mask

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return Spaced(self.buffer, sizes[0], self.offsets, parts[0] if parts else None)


class Words(Value):
    """The bits of a buffer's cells from an aligned address on, as `lanes` words of 32 bits."""

    def __init__(self, buffer: Buffer, address: Size, lanes: int) -> None:
        super().__init__(UINT32, lanes, sizes=(address,))
        self.buffer, self.address = buffer, address

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return Words(self.buffer, sizes[0], self.lanes)


class Call(Value):
    """A function of Tile. Scalar arguments are spread over the lanes of the others."""

    def __init__(self, function: Function, dtype: DType, arguments: tuple[Value, ...]) -> None:
        super().__init__(dtype, max(argument.lanes for argument in arguments), arguments)
        self.function = function

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return Call(self.function, self.dtype, tuple(parts))


class MultiplyAdd(Value):
    """`a*b + c`, the one place where the compiler may round once instead of twice."""

    def __init__(self, a: Value, b: Value, c: Value) -> None:
        super().__init__(c.dtype, max(a.lanes, b.lanes, c.lanes), (a, b, c))

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return MultiplyAdd(*parts)


class Quad(Value):
    """A vector of four bytes as one int32, the first lowest."""

    def __init__(self, cells: Value) -> None:
        super().__init__(INT32, 1, (cells,))

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return Quad(parts[0])


class DotProduct(Value):
    """`total`, plus the products of the bytes in some pairs of cells, each left before right."""

    def __init__(self, dot: Dot, total: Value, *cells: Value) -> None:
        super().__init__(INT32, max(part.lanes for part in (total, *cells)), (total, *cells))
        self.dot = dot

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return DotProduct(self.dot, *parts)


class Guarded(Value):
    """`inside` where the conditions hold, else `outside`. Only the chosen one is evaluated."""

    def __init__(self, conditions: Conditions, inside: Value, outside: Value) -> None:
        lanes = max(inside.lanes, outside.lanes)
        super().__init__(inside.dtype, lanes, (inside, outside), conditions)
        self.conditions, self.inside, self.outside = conditions, inside, outside

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return guarded(sizes, *parts)


class Vector(Value):
    """Scalars side by side."""

    def __init__(self, items: tuple[Value, ...]) -> None:
        super().__init__(items[0].dtype, len(items), items)

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return Vector(tuple(parts))


class Lanes(Value):
    """Some lanes of a vector, in any order."""

    def __init__(self, vector: Value, chosen: tuple[int, ...]) -> None:
        super().__init__(vector.dtype, len(chosen), (vector,))
        self.chosen = chosen

    def rebuilt(self, parts: Sequence[Value], sizes: Sequence[Size]) -> Value:
        return Lanes(parts[0], self.chosen)


DATA = Index("data", 2)
"""Stands, among an expression's indexes, for its dependence on memory."""


class Lookup(Atom):
    """An integer value inside an index expression, clamped to `0 <= value < limit`."""

    value: Value
    limit: Size

    def __new__(cls, value: Value, limit: Size) -> Self:
        self = super().__new__(cls, f"lookup{value.serial:012}<{limit}")
        self.value, self.limit, self.indexes = value, limit, value.indexes | {DATA}
        return self

    def bounds(self) -> Bounds:
        return 0, self.limit - 1

    def substitute(self, values: Mapping[Index, Size]) -> Size:
        return as_poly(Lookup(substitute(self.value, values), self.limit))


class Argument(Atom):
    """A size that the host passes in, so that kernels which differ only in it are one."""

    size: Size

    def __new__(cls, size: Size) -> Self:
        self = super().__new__(cls, f"argument({integers.spell(size, str.__str__)})")
        self.size, self.judge = size, integers.judge_of(size)
        return self

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        return integers.evaluate(self.size, sizes)


def literal(number: Any, dtype: DType) -> Value:
    return Literal(dtype, np.asarray(number, dtype).tobytes())


def load(buffer: Buffer, address: Size, lanes: int = 1) -> Value:
    return Load(buffer, recombined(address), lanes)


def call(function: Function, *operands: Value | float) -> Value:
    """Numbers take the type of the last value among the operands."""
    dtype = [operand.dtype for operand in operands if isinstance(operand, Value)][-1]
    arguments = tuple(o if isinstance(o, Value) else literal(o, dtype) for o in operands)
    return Call(function, BOOL if function in COMPARISONS else dtype, arguments)


def is_call(value: Value, *functions: Function) -> bool:
    return isinstance(value, Call) and value.function in functions


def cast(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else Call(Function.CAST, dtype, (value,))


def bitcast(value: Value, dtype: DType) -> Value:
    return Call(Function.BITCAST, dtype, (value,))


def select(condition: Value, yes: Value | float, no: Value | float) -> Value:
    return call(Function.SELECT, condition, yes, no)


def open_conditions(conditions: Iterable[Size]) -> Conditions | None:
    """Those that are not always true, or None if one is never true."""
    remaining = tuple(dict.fromkeys(c for c in conditions if not proves_nonnegative(c)))
    return None if any(proves_nonnegative(-c - 1) for c in remaining) else remaining


def guarded(conditions: Iterable[Size], inside: Value, outside: Value) -> Value:
    if isinstance(inside, Guarded) and inside.outside is outside:
        conditions, inside = (*conditions, *inside.conditions), inside.inside
    remaining = open_conditions(conditions)
    if remaining is None:
        return outside
    return Guarded(remaining, inside, outside) if remaining else inside


def transform(value: Value, rule: Callable[[Value, Callable[[Value], Value]], Value]) -> Value:
    """Rewrite an expression. `rule` gets a value, and a function that rewrites its parts."""
    done: dict[Value, Value] = {}

    def visit(value: Value) -> Value:
        if value not in done:
            done[value] = rule(value, visit)
        return done[value]

    return visit(value)


def substitute(value: Value, positions: Mapping[Index, Size]) -> Value:
    """Replace indexes by expressions, which must stay within the indexes' extents."""
    positions = integers.Substitution.of(positions)
    return value if value.indexes.isdisjoint(positions.indexes) else _substituted(value, positions)


def _substituted(value: Value, positions: integers.Substitution) -> Value:
    if (result := positions.results.get(value)) is None:
        parts = [
            part if part.indexes.isdisjoint(positions.indexes) else _substituted(part, positions)
            for part in value.parts
        ]
        sizes = [integers.substitute(size, positions) for size in value.sizes]
        result = positions.results[value] = value.rebuilt(parts, sizes)
    return result


def replace(value: Value, replacements: Mapping[Value, Value]) -> Value:
    """Replace parts of an expression. Looked-up positions stay as they are."""

    def rule(value: Value, visit: Callable[[Value], Value]) -> Value:
        return replacements[value] if value in replacements else value.with_parts(visit)

    return transform(value, rule)


def lookups_in(size: Size) -> Iterator[Lookup]:
    if DATA in indexes_in(size):
        assert isinstance(size, integers.Poly)
        for atom in size.atoms():
            if isinstance(atom, Lookup):
                yield atom
            elif isinstance(atom, integers.Operation):
                yield from (*lookups_in(atom.left), *lookups_in(atom.right))


def subvalues(*roots: Value) -> list[Value]:
    """The roots and every value inside them, each once."""
    found = dict.fromkeys(roots)
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        looked_up = (atom.value for size in value.sizes for atom in lookups_in(size))
        for part in (*value.parts, *looked_up):
            if part not in found:
                found[part] = None
                waiting.append(part)
    return list(found)


def loads_in(*roots: Value) -> list[Load]:
    return [value for value in subvalues(*roots) if isinstance(value, Load)]
