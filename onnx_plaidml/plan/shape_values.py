"""Work out, while lowering, the contents of tensors that follow from sizes alone."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import INT32, INT64, Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile import Function, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import Poly
from onnx_plaidml.tile.program import walk
from onnx_plaidml.tile.sizes import Dimensions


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


class _Pinning(Mapping[str, int]):
    """The example sizes. Looking one up makes the program rely on it."""

    def __init__(self, dimensions: Dimensions) -> None:
        self._dimensions = dimensions

    def __getitem__(self, name: str) -> int:
        return int(self._dimensions.symbol(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._dimensions.examples)

    def __len__(self) -> int:
        return len(self._dimensions.examples)


class ShapeValues:
    """Keeps integers as expressions where it can, and pins the dimensions where it cannot.

    An array that holds expressions has dtype object.
    """

    def __init__(self, dimensions: Dimensions) -> None:
        self._interpreter = Interpreter(_Pinning(dimensions))
        self._known: dict[t.Tensor, Array] = {}

    def sizes(self, tensor: t.Tensor) -> tuple[Size, ...]:
        array = self._contents(tensor)
        # The first opsets give shapes and repeats as floats.
        if not dtypes.is_integer(tensor.dtype) and (array % 1 != 0).any():
            raise ModelError(f"expected integers, but got {array.tolist()}")
        return tuple(v if isinstance(v, Poly) else int(v) for v in array.ravel().tolist())

    def numbers(self, tensor: t.Tensor) -> tuple[Size | float, ...]:
        return tuple(self._contents(tensor).ravel().tolist())

    def array(self, tensor: t.Tensor) -> Array:
        return _pinned(self._contents(tensor), tensor)

    def _contents(self, tensor: t.Tensor) -> Array:
        for needed in walk([tensor], skip=self._known.__contains__):
            self._known[needed] = self._evaluate(needed)
        return self._known[tensor]

    def _evaluate(self, tensor: t.Tensor) -> Array:
        operands = [self._known[operand] for operand in tensor.operands]
        if isinstance(tensor, t.Sizes):
            return _objects(tensor.values).reshape([int(size) for size in tensor.shape])
        pairs = list(zip(operands, tensor.operands, strict=True))
        if any(array.dtype != operand.dtype for array, operand in pairs):
            symbolic = self._evaluate_on_sizes(tensor, operands)
            if symbolic is not None:
                return symbolic
        return self._interpreter.evaluate(tensor, [_pinned(*pair) for pair in pairs])

    def _evaluate_on_sizes(self, tensor: t.Tensor, operands: list[Array]) -> Array | None:
        match tensor:
            case t.View() | t.Reshape() | t.Concat():
                return self._interpreter.evaluate(tensor, [o.astype(object) for o in operands])
            case t.Gather():
                tables = map(_pinned, operands[1:], tensor.operands[1:])
                return self._interpreter.evaluate(tensor, [operands[0], *tables])
            case t.Elementwise() if tensor.function in _ON_SIZES:
                if tensor.function is Function.CAST and tensor.dtype not in (INT32, INT64):
                    return None
                cells = np.broadcast_arrays(*(operand.astype(object) for operand in operands))
                results = _objects(map(_ON_SIZES[tensor.function], *(c.flat for c in cells)))
                results = results.reshape(cells[0].shape)
                return results if dtypes.is_integer(tensor.dtype) else _pinned(results, tensor)
            case t.Contraction() if len(operands) == 1 and _reduces_all(tensor):
                value = functools.reduce(_ON_SIZES[tensor.aggregate.function], operands[0].flat)
                return _objects([value]).reshape([1] * tensor.rank)
        return None


def _reduces_all(tensor: t.Contraction) -> bool:
    read = tensor.reads[0]
    whole = tuple(index.extent for index in read.indexes) == read.tensor.shape
    return tensor.size == 1 and whole and read.positions == read.indexes


def _objects(values: Any) -> Array:
    return np.fromiter(values, object)


def _pinned(array: Array, tensor: t.Tensor) -> Array:
    if array.dtype == tensor.dtype:
        return array
    return np.array([int(value) for value in array.flat]).astype(tensor.dtype).reshape(array.shape)
