"""How types, numbers and outside functions are written in LLVM IR."""

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir.values import Literal
from onnx_plaidml.dtypes import BOOL, FLOAT32, FLOAT64, DType
from onnx_plaidml.tile import Function as F

FROM_THE_LIBRARY = {
    function: "fmod" if function is F.REM else function.value
    for function in (
        *(F.REM, F.POW, F.EXP, F.EXPM1, F.LOG, F.LOG1P, F.ERF),
        *(F.SIN, F.COS, F.TAN, F.ASIN, F.ACOS, F.ATAN),
        *(F.SINH, F.COSH, F.TANH, F.ASINH, F.ACOSH, F.ATANH),
    )
}
"""The C library's names for the functions of doubles."""
LIBRARY_FUNCTIONS = [name + suffix for name in FROM_THE_LIBRARY.values() for suffix in ("", "f")]


def external(name: str) -> str:
    """All users of llvmlite in a process, numba among them, share one table of symbols."""
    return f"onnx_plaidml_{name}"


def stored_type(dtype: DType, lanes: int = 1) -> str:
    """The type of cells in memory. Whatever the processor does not compute with is an integer."""
    name = {FLOAT32: "float", FLOAT64: "double"}.get(dtype) or f"i{8 * dtype.itemsize}"
    return with_lanes(name, lanes)


def value_type(dtype: DType, lanes: int = 1) -> str:
    return with_lanes("i1", lanes) if dtype == BOOL else stored_type(dtypes.widened(dtype), lanes)


def with_lanes(name: str, lanes: int) -> str:
    return name if lanes == 1 else f"<{lanes} x {name}>"


def overload(dtype: DType, lanes: int) -> str:
    """The type as the name of an intrinsic has it."""
    name = f"{'f' if dtypes.is_float(dtype) else 'i'}{8 * dtypes.widened(dtype).itemsize}"
    return name if lanes == 1 else f"v{lanes}{name}"


def number(literal: Literal, lanes: int = 1) -> str:
    dtype = dtypes.widened(literal.dtype)
    if dtypes.is_float(dtype):
        # A float is written as the double that equals it, and only hexadecimal is exact.
        real = np.float64(dtype.type(literal.number))
        text = repr(float(real)) if abs(real) < 1e6 and real * 256 % 1 == 0 else _hexadecimal(real)
    elif dtype == BOOL:
        text = "true" if literal.number else "false"
    else:
        text = str(np.asarray(literal.number).view(f"i{dtype.itemsize}"))
    return text if lanes == 1 else f"splat ({value_type(dtype)} {text})"


def _hexadecimal(real: np.float64) -> str:
    return f"0x{int(real.view(np.uint64)):016X}"
