"""What each elementwise function of Tile means."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.tile import Function


def _divide(a: Array, b: Array) -> Array:
    if not dtypes.is_integer(a.dtype):
        return a / b
    return (a - np.fmod(a, b)) // b


_erf = np.vectorize(math.erf, otypes=[np.float64])

UFUNCS: dict[Function, np.ufunc] = {
    Function.ADD: np.add,
    Function.MUL: np.multiply,
    Function.MIN: np.minimum,
    Function.MAX: np.maximum,
}
"""The functions that aggregations repeat."""

_MEANING: dict[Function, Callable[..., Array]] = {
    **UFUNCS,
    Function.NEG: np.negative,
    Function.ABS: np.abs,
    Function.SUB: np.subtract,
    Function.DIV: _divide,
    Function.REM: np.fmod,
    Function.POW: np.float_power,  # np.power takes a root for 0.5, which differs at -inf
    Function.SQRT: np.sqrt,
    Function.EXP: np.exp,
    Function.EXPM1: np.expm1,
    Function.LOG: np.log,
    Function.LOG1P: np.log1p,
    Function.SIN: np.sin,
    Function.COS: np.cos,
    Function.TAN: np.tan,
    Function.ASIN: np.arcsin,
    Function.ACOS: np.arccos,
    Function.ATAN: np.arctan,
    Function.SINH: np.sinh,
    Function.COSH: np.cosh,
    Function.TANH: np.tanh,
    Function.ASINH: np.arcsinh,
    Function.ACOSH: np.arccosh,
    Function.ATANH: np.arctanh,
    Function.ERF: _erf,
    Function.FLOOR: np.floor,
    Function.CEIL: np.ceil,
    Function.RINT: np.rint,
    Function.EQUAL: np.equal,
    Function.LESS: np.less,
    Function.LESS_EQUAL: np.less_equal,
    Function.NOT: np.invert,
    Function.AND: np.bitwise_and,
    Function.OR: np.bitwise_or,
    Function.XOR: np.bitwise_xor,
    Function.SHIFT_LEFT: np.left_shift,
    Function.SHIFT_RIGHT: np.right_shift,
    Function.SELECT: np.where,
    Function.CAST: np.asarray,
    Function.DEMOTE: np.asarray,
}


def widen(array: Array) -> Array:
    """The array in the type that arithmetic on it uses."""
    return array.astype(dtypes.widened(array.dtype), copy=False)


def call(function: Function, arguments: Sequence[Array], dtype: DType) -> Array:
    if function is Function.BITCAST:
        return arguments[0].view(dtype)
    return np.asarray(_MEANING[function](*map(widen, arguments))).astype(dtype, copy=False)
