"""16-bit floats by integer arithmetic: bfloat16 everywhere, and float16 on the oldest processors.

LLVM would call functions for these that a process may lack.
"""

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import BFLOAT16, FLOAT32, FLOAT64, UINT16, UINT32, DType
from onnx_plaidml.tile import Function

_EXPONENT_SHIFT = (127 - 15) << 23


def decoded(bits: Value, dtype: DType) -> Value:
    """The float32 for the uint16 bits of a `dtype`."""
    bits = v.cast(bits, UINT32)
    if dtype == BFLOAT16:
        return v.bitcast(bits << 16, FLOAT32)
    size = bits & 0x7FFF
    normal = (size << 13) + _EXPONENT_SHIFT
    subnormal = v.bitcast(v.bitcast(size + (126 << 23), FLOAT32) - 0.5, UINT32)
    finite = v.select(size < 0x400, subnormal, normal)
    magnitude = v.select(size < 0x7C00, finite, normal + _EXPONENT_SHIFT)
    return v.bitcast(magnitude | (bits & 0x8000) << 16, FLOAT32)


def encoded(real: Value, dtype: DType) -> Value:
    """The uint16 bits of the `dtype` nearest to a float32, ties to even."""
    bits = v.bitcast(real, UINT32)
    size = bits & 0x7FFFFFFF
    is_nan = size > 0x7F800000
    if dtype == BFLOAT16:
        rounded = v.select(is_nan, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
        return v.cast(rounded >> 16, UINT16)
    normal = size - _EXPONENT_SHIFT + 0xFFF + (size >> 13 & 1) >> 13
    # Beside 0.5, a float32 has the same steps as a subnormal float16.
    subnormal = v.bitcast(v.bitcast(size, FLOAT32) + 0.5, UINT32) - (126 << 23)
    finite = v.select(size < (113 << 23), subnormal, v.call(Function.MIN, normal, 0x7C00))
    return v.cast(v.select(is_nan, 0x7E00, finite) | bits >> 16 & 0x8000, UINT16)


def rounded_to_odd(double: Value) -> Value:
    """A float32 that rounds to the same float16 as the double does. The nearest one may not."""
    nearest = v.cast(double, FLOAT32)
    size, wanted = (v.call(Function.ABS, x) for x in (v.cast(nearest, FLOAT64), double))
    bits = v.bitcast(nearest, UINT32)
    odd = v.select(size > wanted, bits - 1 | 1, v.select(size < wanted, bits | 1, bits))
    return v.bitcast(odd, FLOAT32)
