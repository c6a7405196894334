"""What each statement of Tile means."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onnx_plaidml.dtypes import INT64, Array
from onnx_plaidml.engines.numpy.functions import UFUNCS, call, widen
from onnx_plaidml.engines.numpy.loops import run_scan
from onnx_plaidml.errors import LimitError
from onnx_plaidml.limits import require_room
from onnx_plaidml.tile import Index, Program, Size, is_static
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.integers import evaluate, indexes_in, substitute
from onnx_plaidml.tile.precision import in_float32

_MOST_FLOAT32_TERMS = 8192
"""Some of NumPy's products add their terms one after another."""


class Interpreter:
    """Evaluates statements for given named dimensions. Results may be views of operands.

    Each result is rounded to its type, so `precision.in_float32` comes first where that matters.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes

    @np.errstate(all="ignore")
    def run(self, program: Program, inputs: Sequence[Array]) -> list[Array]:
        values: dict[t.Tensor, Array] = dict(zip(program.inputs, inputs, strict=True))
        waiting = {tensor: len(users) for tensor, users in program.users.items()}
        outputs = set(program.outputs)
        for tensor in program.tensors:
            if isinstance(tensor, t.Constant):
                values[tensor] = tensor.array
            elif tensor not in values:
                try:
                    values[tensor] = self._evaluate(tensor, [values[o] for o in tensor.operands])
                except (LimitError, MemoryError) as error:
                    raise LimitError(f"{tensor.origin or 'a statement'}: {error}") from error
            for operand in set(tensor.operands):
                waiting[operand] -= 1
                if not waiting[operand] and operand not in outputs:
                    del values[operand]
        return [values[output] for output in program.outputs]

    def evaluate(self, tensor: t.Tensor, operands: Sequence[Array]) -> Array:
        """One statement, given the values of its operands."""
        with np.errstate(all="ignore"):
            return self._evaluate(tensor, operands)

    def _evaluate(self, tensor: t.Tensor, operands: Sequence[Array]) -> Array:
        shape = self._values(tensor.shape)
        if not isinstance(tensor, t.Constant | t.View):
            require_room(shape, tensor.dtype)
        match tensor:
            case t.Constant():
                return tensor.array
            case _ if 0 in shape:
                return np.empty(shape, tensor.dtype)
            case t.Scatter() if not operands[1].size:
                return operands[0]
            case t.Contraction() if not all(operand.size for operand in operands):
                return np.full(shape, tensor.aggregate.identity(tensor.dtype), tensor.dtype)
            case t.Sizes():
                return np.array(self._values(tensor.values), INT64).reshape(shape)
            case t.Iota():
                return np.arange(shape[0], dtype=INT64)
            case t.Elementwise():
                return call(tensor.function, operands, tensor.dtype)
            case t.Contraction():
                return self._contract(tensor, operands)
            case t.View():
                fill = None if tensor.fill is None else operands[1]
                return self._read(operands[0], tensor.read.positions, tensor.axes, fill)
            case t.Reshape():
                return operands[0].reshape(shape)
            case t.Concat():
                return np.concatenate(operands, tensor.axis)
            case t.Gather():
                source, *tables = operands
                cells = self._cells(tensor.positions, tables, tensor.axes, source.shape)
                return np.broadcast_to(np.asarray(source[cells], source.dtype), shape)
            case t.Scatter():
                return self._scatter(tensor, operands)
            case t.Cumulate():
                ufunc, source = UFUNCS[tensor.aggregate.function], widen(operands[0])
                return ufunc.accumulate(source, tensor.axis, source.dtype).astype(tensor.dtype)
            case t.TopK():
                return _ranking(widen(operands[0]), tensor.largest)[..., : shape[-1]]
            case t.Scan():
                body = functools.partial(self.run, in_float32(tensor.body))
                return run_scan(tensor, lambda size: evaluate(size, self._sizes), operands, body)
            case t.Outcome():
                return operands[0][tensor.number]
        raise TypeError(f"{tensor} has no value of its own")

    def _values(self, sizes: Sequence[Size]) -> tuple[int, ...]:
        return tuple(evaluate(size, self._sizes) for size in sizes)

    def _read(
        self, array: Array, positions: Sequence[Size], axes: Sequence[Index], fill: Any = None
    ) -> Array:
        """`array[positions]` for all values of `axes`: a strided view, padded first if need be."""
        extents = self._values([axis.extent for axis in axes])
        if 0 in extents:
            return np.empty(extents, array.dtype)
        if _takes_all(array.shape, positions, axes, extents):
            return array.reshape(extents)
        if array.size and array.ndim and is_static(positions) and fill is None:  # as in shapes
            cell: list[Any] = [*positions, ...]
            return np.broadcast_to(array[*cell], extents)
        starts = self._values([substitute(p, dict.fromkeys(indexes_in(p), 0)) for p in positions])
        steps = np.zeros((len(positions), len(axes)), INT64)
        for row, position in enumerate(positions):
            for column, axis in enumerate(axes):
                step = coefficient(position, axis)
                assert step is not None
                steps[row, column] = evaluate(step, self._sizes) if extents[column] > 1 else 0
        reach = steps * (np.array(extents, INT64) - 1)
        before = np.maximum(0, -np.minimum(reach, 0).sum(1) - np.array(starts, INT64))
        ends = np.maximum(array.shape, np.maximum(reach, 0).sum(1) + starts + 1).astype(INT64)
        if before.any() or (ends > array.shape).any():
            assert fill is not None
            require_room((before + ends).tolist(), array.dtype)
            padded = np.full(before + ends, fill, array.dtype)
            padded[tuple(map(slice, before, before + array.shape))] = array
            array = padded
        corner: list[Any] = [slice(b + s, None) for b, s in zip(before, starts, strict=True)]
        first = array[*corner, ...]
        return _strided(first, extents, (np.array(array.strides, INT64) @ steps).tolist())

    def _contract(self, tensor: t.Contraction, operands: Sequence[Array]) -> Array:
        identity = tensor.aggregate.identity(tensor.dtype)
        # Axes of size 1 are left out, because einsum names at most 52.
        used = [[i for i in read.indexes if i.extent != 1] for read in tensor.reads]
        factors = [
            self._read(widen(array), read.positions, axes, identity)
            for array, read, axes in zip(operands, tensor.reads, used, strict=True)
        ]
        present = list(dict.fromkeys(index for axes in used for index in axes))
        kept = [present.index(axis) for axis in tensor.axes if axis in present]
        if len(factors) == 1:
            ufunc = UFUNCS[tensor.aggregate.function]
            others = [axis for axis in range(len(present)) if axis not in kept]
            terms = factors[0].transpose(kept + others)
            trailing = tuple(range(len(kept), terms.ndim))
            # Sums along a strided axis are sequential in NumPy, so they need more digits.
            exact = np.float64 if terms.dtype == np.float32 and ufunc is np.add else terms.dtype
            result = ufunc.reduce(terms, trailing, exact)
        else:
            left, right = ([present.index(index) for index in axes] for axes in used)
            length = math.prod(self._values([index.extent for index in tensor.reduced]))
            if length > _MOST_FLOAT32_TERMS and factors[0].dtype == np.float32:
                factors = [factor.astype(np.float64) for factor in factors]
            result = np.einsum(factors[0], left, factors[1], right, kept, optimize=True)
        spread = self._values([axis.extent if axis in present else 1 for axis in tensor.axes])
        result = np.asarray(result).astype(tensor.dtype, copy=False).reshape(spread)
        return np.broadcast_to(result, self._values(tensor.shape))

    def _cells(
        self,
        positions: Sequence[t.Position],
        tables: Sequence[Array],
        axes: Sequence[Index],
        shape: Sequence[int],
    ) -> tuple[Array, ...]:
        """For each position, its value at all values of `axes`, as arrays that broadcast."""
        remaining = iter(tables)
        cells = []
        for position, size in zip(positions, shape, strict=True):
            if isinstance(position, t.Read):
                table, read = next(remaining), position.positions
            else:
                table, read = np.arange(size), (position,)
            used = frozenset().union(*map(indexes_in, read))
            spread = [axis if axis in used else Index("unused", 1) for axis in axes]
            cells.append(np.clip(self._read(table, read, spread), 0, size - 1).astype(INT64))
        return tuple(cells)

    def _scatter(self, tensor: t.Scatter, operands: Sequence[Array]) -> Array:
        base, updates, *tables = operands
        cells = self._cells(tensor.positions, tables, tensor.axes, base.shape)
        offsets = np.ravel_multi_index(cells, base.shape) if cells else np.zeros((), INT64)
        targets = np.broadcast_to(offsets, updates.shape).ravel()
        result = base.flatten()
        if tensor.aggregate is None:
            result[targets] = updates.ravel()
        else:
            UFUNCS[tensor.aggregate.function].at(result, targets, updates.ravel())
        return result.reshape(base.shape)


def _takes_all(
    shape: Sequence[int], positions: Sequence[Size], axes: Sequence[Index], extents: Sequence[int]
) -> bool:
    """Whether a read has all cells in their order, give or take axes of size 1."""
    wanted = [(axis, n) for axis, n in zip(axes, extents, strict=True) if n != 1]
    cells = zip(positions, shape, strict=True)
    return wanted == [(p, n) for p, n in cells if n != 1 or not (p == 0 or isinstance(p, Index))]


def _strided(first: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    if first.dtype.hasobject or issubclass(first.dtype.type, np.number):
        return as_strided(first, shape, strides, writeable=False)
    # as_strided loses the types that ml_dtypes adds.
    bits = first.view(f"u{first.itemsize}")
    return as_strided(bits, shape, strides, writeable=False).view(first.dtype)


def _ranking(array: Array, largest: bool) -> Array:
    if not largest:
        return np.argsort(array, kind="stable").astype(INT64)
    backward = np.argsort(array[..., ::-1], kind="stable")[..., ::-1]
    return (array.shape[-1] - 1 - backward).astype(INT64)
