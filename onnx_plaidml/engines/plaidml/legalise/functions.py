"""Elementwise functions in terms of those that PlaidML gets right."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import BOOL, INT32, INT64, DType
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile import Tensor, equal, where
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.functions import COMPARISONS

NATIVE = frozenset(
    {F.NEG, F.ADD, F.SUB, F.MUL, F.DIV, F.POW, F.SQRT, F.EXP, F.LOG, F.FLOOR, F.CEIL}
    | {F.SIN, F.COS, F.TAN, F.ASIN, F.ACOS, F.ATAN, F.SINH, F.COSH, F.TANH}
    | {F.AND, F.OR, F.XOR, F.SHIFT_LEFT, F.SHIFT_RIGHT, F.SELECT, F.CAST, *COMPARISONS}
)
"""What PlaidML has, at least for the operands that `expanded` leaves to it."""

_LARGE = 2.0**28  # from here on, x*x + 1 is x*x even in float64
# Abramowitz and Stegun, formula 7.1.26: within 1.5e-7.
_ERFC_STEP = 0.3275911
_ERFC_TERMS = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(7)
]


def expanded(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, t.Elementwise):
        return tensor
    function, arguments = tensor.function, tensor.arguments
    dtype = arguments[-1].dtype
    if function is F.CAST:
        return _cast(arguments[0], tensor.dtype)
    if function is F.ERF and dtype == dtypes.FLOAT64:
        return tensor
    rules = _ON_BOOL if dtype == BOOL else _ON_FLOATS if dtypes.is_float(dtype) else _ON_INTEGERS
    return rules[function](*arguments) if function in rules else tensor


def _cast(x: Tensor, dtype: DType) -> Tensor:
    if dtype == BOOL:
        return _not(equal(x, 0))
    if x.dtype == BOOL:
        return where(x, tile.constant(1, dtype), 0)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtype.itemsize < 4:
        x = tile.cast(x, INT32)  # so that a value out of range wraps, as on the other engines
    elif dtypes.is_float(x.dtype) and dtype == dtypes.UINT32:
        x = tile.cast(x, INT64)
    return tile.cast(x, dtype)


def _not(a: Tensor) -> Tensor:
    return equal(a, False)


def _and(a: Tensor, b: Tensor) -> Tensor:
    return where(a, b, a)


def _or(a: Tensor, b: Tensor) -> Tensor:
    return where(a, a, b)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """The processor traps on a divisor of 0, and on the lowest integer divided by -1."""
    if isinstance(b, t.Constant) and (b.array > 0).all():
        return a / b
    zero = equal(b, 0)
    if a.dtype.kind == "u":
        return where(zero, 0, a / where(zero, 1, b))
    minus_one = equal(b, -1)
    return where(zero, 0, where(minus_one, -a, a / where(_or(zero, minus_one), 1, b)))


def _bitwise(function: F) -> Callable[[Tensor, Tensor], Tensor]:
    """A cast takes the result for unsigned, unless arithmetic comes between them."""

    def with_sign(a: Tensor, b: Tensor) -> Tensor:
        bits = tile.apply(function, a, b)
        return bits + 0 if bits.dtype.kind == "i" else bits

    return with_sign


def _shift(function: F, a: Tensor, count: Tensor) -> Tensor:
    width = 8 * a.dtype.itemsize
    fits = tile.cast(count, dtypes.unsigned_like(count.dtype)) < width
    shifted = tile.apply(function, a, where(fits, count, width - 1))
    keeps_sign = function is F.SHIFT_RIGHT and a.dtype.kind == "i"
    return shifted if keeps_sign else where(fits, shifted, 0)


def _extreme(a: Tensor, b: Tensor, largest: bool) -> Tensor:
    """The larger or smaller one, or NaN if either is."""
    if _has_no_nan(b):
        a, b = b, a
    wins = a > b if largest else a < b
    return where(wins, a, b if _has_no_nan(a) else where(equal(a, a), b, a))


def _has_no_nan(x: Tensor) -> bool:
    return not dtypes.is_float(x.dtype) or (
        isinstance(x, t.Constant) and not np.isnan(x.array).any()
    )


def _abs(x: Tensor) -> Tensor:
    return where(x <= 0, 0 - x, x)  # unlike -x, this clears the sign of a zero


def _odd(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """An odd function, from its values at 0 and above."""

    def whole(x: Tensor) -> Tensor:
        y = function(where(x < 0, -x, x))
        return where(x < 0, -y, y)

    return whole


def _rint(x: Tensor) -> Tensor:
    below = tile.floor(x)
    rest = x - below
    is_odd = tile.floor(below * 0.5) * 2 < below
    return where(where(is_odd, rest >= 0.5, rest > 0.5), tile.ceil(x), below)


def _expm1(x: Tensor) -> Tensor:
    half = tile.tanh(x * 0.5)
    return where(x * x < 1, 2 * half / (1 - half), tile.exp(x) - 1)


def _log1p(x: Tensor) -> Tensor:
    """Near 0, the quotient cancels the rounding of 1 + x."""
    u = 1 + x
    return where(equal(u, 1), x, tile.log(u) * where(x < 1, x / (u - 1), 1))


def _asinh(x: Tensor) -> Tensor:
    small = _log1p(x + x * x / (1 + tile.sqrt(1 + x * x)))
    return where(x < _LARGE, small, tile.log(x) + math.log(2))


def _acosh(x: Tensor) -> Tensor:
    above = x - 1
    small = _log1p(above + tile.sqrt(above) * tile.sqrt(x + 1))
    return where(x < _LARGE, small, tile.log(x) + math.log(2))


def _atanh(x: Tensor) -> Tensor:
    return 0.5 * _log1p(2 * x / (1 - x))


def _erf(x: Tensor) -> Tensor:
    square, step = x * x, 1 / (1 + _ERFC_STEP * x)
    tail = step * _polynomial(step, _ERFC_TERMS) * tile.exp(-square)
    return where(x < 0.6, x * _polynomial(square, _ERF_SERIES), 1 - tail)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    result = tile.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


_Rules = dict[F, Callable[..., Tensor]]

_ON_BOOL: _Rules = {
    F.NOT: _not,
    F.AND: _and,
    F.MIN: _and,
    F.OR: _or,
    F.MAX: _or,
    F.XOR: lambda a, b: _not(equal(a, b)),
    F.LESS: lambda a, b: _and(_not(a), b),
    F.LESS_EQUAL: lambda a, b: _or(_not(a), b),
}
_ON_NUMBERS: _Rules = {
    F.ABS: _abs,
    F.MIN: lambda a, b: _extreme(a, b, largest=False),
    F.MAX: lambda a, b: _extreme(a, b, largest=True),
}
_ON_INTEGERS: _Rules = {
    **_ON_NUMBERS,
    F.DIV: _divide,
    F.REM: lambda a, b: where(equal(b, 0), 0, a - _divide(a, b) * b),
    **{function: _bitwise(function) for function in (F.AND, F.OR, F.XOR)},
    F.NOT: lambda a: _bitwise(F.XOR)(a, tile.constant(~np.zeros((), a.dtype))),
    F.SHIFT_LEFT: lambda a, b: _shift(F.SHIFT_LEFT, a, b),
    F.SHIFT_RIGHT: lambda a, b: _shift(F.SHIFT_RIGHT, a, b),
}
_ON_FLOATS: _Rules = {
    **_ON_NUMBERS,
    F.RINT: _rint,
    F.EXPM1: _expm1,
    F.LOG1P: _log1p,
    F.ASINH: _odd(_asinh),
    F.ACOSH: _acosh,
    F.ATANH: _odd(_atanh),
    F.ERF: _odd(_erf),
}
