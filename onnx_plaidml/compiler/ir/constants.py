"""Turn a value that reads only constants into a recipe, or a constant buffer of its own."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.recipes import Recipe, Strided
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.tables import FUNCTIONS, Formula, Tabulated
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.dtypes import BOOL, INT64, DType
from onnx_plaidml.tile import Aggregate, Function, Index, Size, algebra, integers, product
from onnx_plaidml.tile.sizes import is_static, ravel

_OPERATIONS = {algebra.Quotient: "quotient", algebra.Remainder: "remainder", algebra.Least: "min"}


class _NotConstant(Exception):
    pass


def is_constant(value: Value) -> bool:
    return not value.is_variable and all(load.buffer.contents for load in v.loads_in(value))


def constant_cells(value: Value, axes: Sequence[Index]) -> Recipe | None:
    """If `value` is a plain read of a constant, its cells for all of `axes`."""
    if not isinstance(value, v.Load) or not (contents := value.buffer.contents):
        return None
    offset = integers.substitute(value.address, dict.fromkeys(axes, 0))
    steps = [algebra.coefficient(value.address, axis) for axis in axes]
    numbers = [offset, *steps, *(axis.extent for axis in axes)]
    if not all(isinstance(number, int) for number in numbers):
        return None
    shape = tuple(int(axis.extent) for axis in axes)
    return Strided(contents, int(offset), shape, tuple(int(step or 0) for step in steps))


def tabulated(
    value: Value, axes: Sequence[Index], summed: Sequence[Index] = (), dtype: DType | None = None
) -> v.Load | None:
    """A read of a constant with the value, or its sums, for all `axes`, if there can be one."""
    extents, dtype = [axis.extent for axis in (*axes, *summed)], dtype or value.dtype
    if not is_static(extents):
        return None
    try:
        formula = _Translator((*axes, *summed)).formula(value)
    except _NotConstant:
        return None
    shape = tuple(map(int, extents))
    contents = Tabulated(formula, shape, dtype, len(summed))
    return _read(Buffer(dtype, math.prod(shape[: len(axes)]), contents), axes)


def stored(
    value: Value,
    axes: Sequence[Index],
    origins: tuple[Any, ...],
    summed: Sequence[Index] = (),
    dtype: DType | None = None,
) -> tuple[v.Load, list[Stage]]:
    """Like `tabulated`, with the stage that fills the buffer in each run if it is no constant."""
    if load := tabulated(value, axes, summed, dtype):
        return load, []
    load = _read(Buffer(dtype or value.dtype, product(axis.extent for axis in axes)), axes)
    reduction = Reduction(Aggregate.SUM, tuple(summed), (value,)) if summed else None
    result = reduction.result if reduction else value
    stage = Stage(origins, tuple(axes), load.buffer, load.address, result, reduction)
    return load, [stage.at({axis: 0 for axis in (*axes, *summed) if axis.extent == 1})]


def _read(buffer: Buffer, axes: Sequence[Index]) -> v.Load:
    cell = [0 if axis.extent == 1 else axis for axis in axes]
    return v.Load(buffer, ravel(cell, [axis.extent for axis in axes]), 1)


class _Translator:
    def __init__(self, axes: Sequence[Index]) -> None:
        self._axes = axes
        self._numbers: Mapping[Index, int] = {axis: n for n, axis in enumerate(axes)}

    def formula(self, value: Value) -> Formula:
        match value:
            case v.Literal():
                return _number(value)
            case v.Load() if value.buffer.contents:
                return self._load(value)
            case v.Call() if value.function.value in FUNCTIONS or _is_bitcast_of_a_byte(value):
                parts = tuple(map(self.formula, value.parts))
                return Formula(value.function.value, value.dtype, parts)
            case v.Guarded():
                least = _chained("min", [*map(self._size, value.conditions)])
                holds = Formula("less_equal", BOOL, (self._size(0), least))
                return Formula("select", value.dtype, (holds, *map(self.formula, value.parts)))
        raise _NotConstant

    def _load(self, load: v.Load) -> Formula:
        address, contents = load.address, load.buffer.contents
        offset = integers.substitute(address, dict.fromkeys(self._axes, 0))
        steps = tuple(algebra.coefficient(address, axis) for axis in self._axes)
        is_affine = all(isinstance(number, int) for number in (offset, *steps))
        if is_affine and algebra.is_below(address, load.buffer.size):
            return Formula("strided", load.dtype, (contents, offset, steps))
        return Formula("read", load.dtype, (contents, self._size(address)))

    def _size(self, size: Size) -> Formula:
        terms = [
            _chained("mul", [_number(v.literal(factor, INT64)), *map(self._atom, atoms)])
            for atoms, factor in sorted(integers.terms_of(size).items())
        ]
        return _chained("add", terms or [_number(v.literal(0, INT64))])

    def _atom(self, atom: integers.Atom) -> Formula:
        if isinstance(atom, integers.Operation):
            operands = self._size(atom.left), self._size(atom.right)
            return Formula(_OPERATIONS[type(atom)], INT64, operands)
        if isinstance(atom, integers.Counter) and atom.owner in self._numbers:
            return Formula("axis", INT64, (self._numbers[atom.owner],))
        raise _NotConstant


def _is_bitcast_of_a_byte(call: v.Call) -> bool:
    return call.function is Function.BITCAST and call.dtype.itemsize == 1


def _number(literal: Value) -> Formula:
    assert isinstance(literal, v.Literal)
    return Formula("number", literal.dtype, (literal.number.tobytes(),))


def _chained(operation: str, operands: Sequence[Formula]) -> Formula:
    return functools.reduce(lambda a, b: Formula(operation, INT64, (a, b)), operands)
