"""Sizes as plain data, cut loose from the program whose named dimensions they use."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx_plaidml.compiler.ir.values import Argument
from onnx_plaidml.tile import Size, algebra, integers

Expression: TypeAlias = int | str | tuple[Any, ...]
"""A number, the name of a dimension or of a Repeat's counter, or an operation and its operands."""
Evaluator: TypeAlias = Callable[[Expression], int]

_SIGNS = {algebra.Quotient: "//", algebra.Remainder: "%", algebra.Least: "min"}
# Only a position in an empty tensor, which nothing reads, divides by zero.
_OPERATIONS: dict[str, Callable[[Sequence[int]], int]] = {
    "+": sum,
    "*": math.prod,
    "//": lambda pair: pair[1] and pair[0] // pair[1],
    "%": lambda pair: pair[1] and pair[0] % pair[1],
    "min": min,
}


def expression_of(size: Size) -> Expression:
    terms = [
        _joined("*", [*map(_of_atom, monomial), *([] if monomial and factor == 1 else [factor])])
        for monomial, factor in sorted(integers.terms_of(size).items())
    ]
    return _joined("+", terms)


def evaluator(sizes: Mapping[str, int]) -> Evaluator:
    """It remembers its results, since a model's layers use the same few formulas."""
    return functools.partial(_value, dict(sizes.items()))


def _value(known: dict[Any, int], expression: Expression) -> int:
    if isinstance(expression, int):
        return expression
    if isinstance(expression, str):
        return known[expression]
    if (value := known.get(expression)) is None:
        operands = [_value(known, each) for each in expression[1:]]
        value = known[expression] = _OPERATIONS[expression[0]](operands)
    return value


def _joined(sign: str, operands: Sequence[Expression]) -> Expression:
    return operands[0] if len(operands) == 1 else (sign, *operands)


def _of_atom(atom: integers.Atom) -> Expression:
    if isinstance(atom, integers.Operation):
        return _SIGNS[type(atom)], expression_of(atom.left), expression_of(atom.right)
    return expression_of(atom.size) if isinstance(atom, Argument) else atom.spell(str)
