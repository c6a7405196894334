"""The types that PlaidML holds values in: float32 for narrow floats, and bytes for the rest."""

import dataclasses

import ml_dtypes
import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.tile import Function, Program
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.precision import in_float32
from onnx_plaidml.tile.program import label


def can_hold(dtype: DType) -> bool:
    return dtypes.is_arithmetic(dtype) or dtype.itemsize == 1


def stored(dtype: DType) -> DType:
    return dtypes.widened(dtype) if dtypes.is_arithmetic(dtype) else dtypes.UINT8


def is_native(dtype: DType) -> bool:
    return stored(dtype) == dtype


def pack(array: Array) -> Array:
    if dtypes.is_arithmetic(array.dtype):
        return array.astype(stored(array.dtype), copy=False)
    return array.view(dtypes.UINT8)


def unpack(array: Array, dtype: DType) -> Array:
    """A new array of the type that `array` stands for."""
    with np.errstate(all="ignore"):
        return np.array(
            array if dtypes.is_arithmetic(dtype) else array.view(dtype), dtype, order="C"
        )


def in_storage_types(program: Program) -> Program:
    """The program with every tensor in its storage type. Outputs are not rounded."""
    program = in_float32(program)
    done: dict[t.Tensor, t.Tensor] = {}
    inputs = tuple(tile.placeholder(x.name, x.shape, stored(x.dtype)) for x in program.inputs)
    done.update(zip(program.inputs, inputs, strict=True))
    for tensor in program.tensors:
        if tensor not in done:
            result = _converted(tensor, [done[operand] for operand in tensor.operands])
            done[tensor] = label(result, tensor.origin)
    return Program(inputs, tuple(done[output] for output in program.outputs))


def _converted(tensor: t.Tensor, operands: list[t.Tensor]) -> t.Tensor:
    dtype = stored(tensor.dtype)
    match tensor:
        case t.Constant():
            return tile.constant(pack(tensor.array))
        case t.Elementwise(function=Function.CAST):
            return _cast(operands[0], tensor.dtype)
        case t.Elementwise(function=Function.DEMOTE):
            return operands[0]
        case t.Elementwise(function=Function.BITCAST):
            return _bitcast(operands[0], tensor.arguments[0].dtype, tensor.dtype)
        case t.Scan():
            tensor = dataclasses.replace(tensor, body=in_storage_types(tensor.body))
    return dataclasses.replace(tensor.with_operands(operands), dtype=dtype)


def _bitcast(x: t.Tensor, source: DType, target: DType) -> t.Tensor:
    if not dtypes.is_float(source) and not dtypes.is_float(target):
        return tile.cast(x, stored(target))
    return tile.cast(tile.bitcast(tile.cast(x, source), target), stored(target))


def _cast(x: t.Tensor, target: DType) -> t.Tensor:
    if is_native(target):
        return tile.cast(x, target)
    x = x if dtypes.is_float(x.dtype) else tile.cast(x, dtypes.FLOAT32)
    return tile.cast(_rounded(x, target), dtypes.FLOAT32)


def _rounded(x: t.Tensor, target: DType) -> t.Tensor:
    """The nearest value of a narrow float type, ties to even, in `x`'s own type."""
    narrow = ml_dtypes.finfo(target)
    # The logarithm is wrong only so close to a power of two that either spacing rounds to it.
    exponent = tile.floor(tile.log(abs(x)) * float(1 / np.log(2)))
    lowest, highest = narrow.minexp, narrow.maxexp
    exponent = tile.where(exponent > lowest, tile.minimum(exponent, highest - 1), lowest)
    powers = np.ldexp(1.0, np.arange(lowest, highest)).astype(x.dtype)
    power = tile.take(tile.constant(powers), tile.cast(exponent - lowest, dtypes.INT32), 0)
    steps = 2.0**narrow.nmant
    result = tile.rint(x / power * steps) / steps * power
    return tile.where(abs(result) > float(narrow.max), x * np.inf, result)
