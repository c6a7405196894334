"""Mathematical functions of one tensor."""

import math

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.narrow_types import decoded, is_narrow_float
from onnx_plaidml.ops.common.precision import as_real, require_float
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.arithmetic import logical
from onnx_plaidml.tile import Function, Tensor


def _register(name: str, since: int, function: Function, any_size: bool = False) -> None:
    operator(name, since, any_size=any_size)(lambda x: tile.apply(function, x))


_register("Abs", 1, Function.ABS, any_size=True)
_register("Neg", 1, Function.NEG, any_size=True)
_register("BitwiseNot", 18, Function.NOT)
_register("Ceil", 1, Function.CEIL, any_size=True)
_register("Floor", 1, Function.FLOOR, any_size=True)
_register("Round", 11, Function.RINT, any_size=True)
_register("Sqrt", 1, Function.SQRT, any_size=True)
_register("Exp", 1, Function.EXP, any_size=True)
_register("Expm1", 29, Function.EXPM1)
_register("Log", 1, Function.LOG, any_size=True)
_register("Log1p", 29, Function.LOG1P)
_register("Sin", 7, Function.SIN, any_size=True)
_register("Cos", 7, Function.COS, any_size=True)
_register("Tan", 7, Function.TAN)
_register("Asin", 7, Function.ASIN)
_register("Acos", 7, Function.ACOS)
_register("Atan", 7, Function.ATAN)
_register("Sinh", 9, Function.SINH)
_register("Cosh", 9, Function.COSH)
_register("Tanh", 1, Function.TANH, any_size=True)
_register("Asinh", 9, Function.ASINH)
_register("Acosh", 9, Function.ACOSH)
_register("Atanh", 9, Function.ATANH)


@operator("Not", since=1, any_size=True)
def logical_not(x: Tensor) -> Tensor:
    return ~logical(x)


@operator("Erf", since=9, any_size=True)
def erf(x: Tensor) -> Tensor:
    return tile.demote(tile.erf(as_real(x)), x.dtype)


@operator("Reciprocal", since=1, any_size=True)
def reciprocal(x: Tensor) -> Tensor:
    require_float(x)
    return 1 / x


@operator("Sign", since=9, any_size=True)
def sign(x: Tensor) -> Tensor:
    if dtypes.is_integer(x.dtype):
        return tile.minimum(x, 1) if x.dtype.kind == "u" else tile.clamp(x, -1, 1)
    return tile.where(x > 0, 1, tile.where(x < 0, -1, abs(x)))  # zero and NaN stay


@operator("IsNaN", since=9, any_size=True)
def is_nan(x: Tensor) -> Tensor:
    return tile.is_nan(_comparable(x))


@operator("IsInf", since=10, any_size=True)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = _comparable(x)
    if detect_negative and detect_positive:
        return tile.equal(abs(x), math.inf)
    if detect_negative or detect_positive:
        return tile.equal(x, math.inf if detect_positive else -math.inf)
    return tile.zeros(x.shape, dtypes.BOOL)


def _comparable(x: Tensor) -> Tensor:
    if is_narrow_float(x.dtype):
        return decoded(x)
    require_float(x)
    return x
