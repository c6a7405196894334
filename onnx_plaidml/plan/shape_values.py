"""Work out, while lowering, the contents of tensors that follow from sizes alone."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.errors import LimitError, ModelError
from onnx_plaidml.ops.registry import Ratio
from onnx_plaidml.plan.computed_sizes import AreWhole, Integers, StayTheSame, result_of
from onnx_plaidml.plan.open_sizes import holds_sizes
from onnx_plaidml.tile import Function, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import Poly
from onnx_plaidml.tile.program import walk
from onnx_plaidml.tile.sizes import Dimensions

_MOST_NUMBERS = 2**20  # each becomes a Python object
_DENOMINATOR = 2**36  # makes a whole number of any float32 from 2**-12 on
_LARGEST_RATIO = 2**20


def _divide(a: Size, b: Size) -> Size:
    """Rounded toward zero."""
    if not b:
        return 0
    return abs(a) // abs(b) * (1 if (a >= 0) == (b >= 0) else -1)


_ON_SIZES: dict[Function, Callable[..., Any]] = {
    Function.NEG: operator.neg,
    Function.ABS: abs,
    Function.ADD: operator.add,
    Function.SUB: operator.sub,
    Function.MUL: operator.mul,
    Function.DIV: _divide,
    Function.REM: lambda a, b: a - _divide(a, b) * b if b else 0,
    Function.MIN: tile.least,
    Function.MAX: tile.greatest,
    Function.EQUAL: tile.same,
    Function.LESS: operator.lt,
    Function.LESS_EQUAL: operator.le,
    Function.SELECT: lambda condition, a, b: a if condition else b,
    Function.CAST: lambda a: a,
}


class NeedsSizes(Exception):
    """A statement depends on a named dimension, so it is not a constant."""


class NoSizes(dict[str, int]):
    def __missing__(self, name: str) -> int:
        raise NeedsSizes


class ShapeValues:
    """Keeps integers as expressions. Those that have no formula become derived dimensions.

    An array that holds expressions has dtype object. Other contents that vary with the sizes, such
    as floats, are None here: the interpreter computes them anew for each set of sizes.
    """

    def __init__(self, dimensions: Dimensions) -> None:
        self._dimensions = dimensions
        self._interpreter = Interpreter(NoSizes())
        self._known: dict[t.Tensor, Array | None] = {}

    def sizes(self, tensor: t.Tensor) -> tuple[Size, ...]:
        # The first opsets give shapes and repeats as floats.
        numbers = self.numbers(tensor)
        if any(isinstance(number, float) and not number.is_integer() for number in numbers):
            raise ModelError(f"expected integers, but got {list(numbers)}")
        return tuple(number if isinstance(number, Poly) else int(number) for number in numbers)

    def numbers(self, tensor: t.Tensor) -> tuple[Size | float, ...]:
        if not dtypes.is_arithmetic(tensor.dtype):
            raise ModelError(f"expected numbers, but got {dtypes.name_of(tensor.dtype)}")
        if (count := self._dimensions.example(tensor.size)) > _MOST_NUMBERS:
            raise LimitError(
                f"a list of sizes or axes has {count:,} entries; {_MOST_NUMBERS:,} fit"
            )
        contents = self._contents(tensor)
        if contents is None:
            whole = self._dimensions.passes(AreWhole(tile.Program((), (tensor,))))
            contents = self._derived(tensor) if whole else self.array(tensor)
        return tuple(contents.ravel().tolist())

    def array(self, tensor: t.Tensor) -> Array:
        """The present contents. The program then holds for the sizes that give the same."""
        contents = self._contents(tensor)
        if contents is not None:
            return _pinned(contents, tensor)
        program = tile.Program((), (tensor,))
        present = result_of(program, self._dimensions.examples)
        self._dimensions.passes(StayTheSame(program, present))
        return present

    def ratios(self, tensor: t.Tensor) -> Array:
        """Like `array`, but positive floats that vary are Ratios, and may go on varying."""
        is_few = tensor.dtype == FLOAT32 and tile.is_static(tensor.shape) and 0 < tensor.size <= 64
        if is_few and self._contents(tensor) is None:
            is_usual = (tensor > 0) & (tensor < _LARGEST_RATIO)
            scaled = tile.where(is_usual, tile.cast(tensor, FLOAT64) * _DENOMINATOR, 0.5)
            if self._dimensions.passes(AreWhole(tile.Program((), (scaled,)))):
                numerators = self._derived(scaled)
                ratios = _objects(Ratio(number, _DENOMINATOR) for number in numerators.flat)
                return ratios.reshape(numerators.shape)
        return self.array(tensor)

    def _contents(self, tensor: t.Tensor) -> Array | None:
        for needed in walk([tensor], skip=self._known.__contains__):
            contents = self._evaluate(needed)
            if contents is None and holds_sizes(needed):
                contents = self._derived(needed)
            self._known[needed] = contents
        return self._known[tensor]

    def _derived(self, tensor: t.Tensor) -> Array:
        shape = [int(size) for size in tensor.shape]
        sizes = self._dimensions.derive(Integers(tile.Program((), (tensor,))))
        return _objects(sizes).reshape(shape)

    def _evaluate(self, tensor: t.Tensor) -> Array | None:
        if isinstance(tensor, t.Scan):
            return None
        if isinstance(tensor, t.Sizes):
            return _objects(tensor.values).reshape([int(size) for size in tensor.shape])
        operands = [a for o in tensor.operands if (a := self._known[o]) is not None]
        if len(operands) < len(tensor.operands):
            return None
        pairs = list(zip(operands, tensor.operands, strict=True))
        try:
            if all(_is_fixed(array) for array in operands):
                return self._interpreter.evaluate(tensor, [_pinned(*pair) for pair in pairs])
            return self._evaluate_on_sizes(tensor, operands)
        except NeedsSizes:
            return None

    def _evaluate_on_sizes(self, tensor: t.Tensor, operands: list[Array]) -> Array | None:
        match tensor:
            case t.View() | t.Reshape() | t.Concat():
                return self._interpreter.evaluate(tensor, [o.astype(object) for o in operands])
            case t.Gather() if all(map(_is_fixed, operands[1:])):
                tables = map(_pinned, operands[1:], tensor.operands[1:])
                return self._interpreter.evaluate(tensor, [operands[0], *tables])
            case t.Elementwise() if tensor.function in _ON_SIZES:
                if tensor.function is Function.CAST and tensor.dtype not in (INT32, INT64):
                    return None
                cells = np.broadcast_arrays(*(operand.astype(object) for operand in operands))
                results = _objects(map(_ON_SIZES[tensor.function], *(c.flat for c in cells)))
                results = results.reshape(cells[0].shape)
                return results if dtypes.is_integer(tensor.dtype) else _pinned(results, tensor)
            case t.Contraction(reads=[read]) if tensor.size == 1 and read.is_whole:
                value = functools.reduce(_ON_SIZES[tensor.aggregate.function], operands[0].flat)
                return _objects([value]).reshape([1] * tensor.rank)
        return None


def _is_fixed(array: Array) -> bool:
    return array.dtype != object or tile.is_static(array.flat)


def _objects(values: Any) -> Array:
    return np.fromiter(values, object)


def _pinned(array: Array, tensor: t.Tensor) -> Array:
    if array.dtype == tensor.dtype:
        return array
    return np.array([int(value) for value in array.flat]).astype(tensor.dtype).reshape(array.shape)
