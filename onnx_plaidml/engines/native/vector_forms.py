"""Functions of whole vectors, for the usual arguments. The C library serves the others.

They are within 2e-7 of the true value (relative), or 1e-15 for doubles. `compiler.lower.elementary`
has those that any CPU driver gets.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.lower.elementary import LN2_HIGH, LN2_LOW, polynomial
from onnx_plaidml.dtypes import FLOAT32, FLOAT64, INT32, INT64
from onnx_plaidml.tile import Function as F

# Coefficients are minimax fits, lowest power first.
_LOG1P = (
    -0.49999997,
    0.33333325,
    -0.25000778,
    0.20001632,
    -0.16627087,
    0.1419623,
    -0.13114196,
    0.12776813,
    -0.077769615,
)
_EXPM1 = (0.5, 0.16666578, 0.041666854, 0.008363162, 0.0013901253)
_SINE = (1.0, -1 / 6, 0.008333333, -0.00019841082, 2.7536153e-06, -2.4073794e-08)
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10  # the first has 33 bits
_WIDE_LN2_HIGH, _WIDE_LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_TAN_PI_8 = math.sqrt(2) - 1
_BITS_OF_ROOT_HALF = 0x3F3504F3


class Form(NamedTuple):
    result: Value
    holds: Value
    """Where the result is right."""


def _plus(a: Value, factor: float, b: Value) -> Value:
    return v.MultiplyAdd(b, v.literal(factor, b.dtype), a)


def _nearest_whole(x: Value) -> tuple[Value, Value]:
    """As a float, and as the low bits of an integer."""
    shift, whole = (1.5 * 2**52, INT64) if x.dtype == FLOAT64 else (1.5 * 2**23, INT32)
    return x + shift - shift, v.bitcast(x + shift, whole)


def _split(x: Value) -> tuple[Value, Value, Value]:
    """`n` and `f` near 0 with x = 2**n * (1 + f), and whether x is a positive normal number."""
    bits = v.bitcast(x, INT32)
    n = bits - _BITS_OF_ROOT_HALF >> 23
    is_usual = (x > 2.0**-126) & (x < math.inf)
    return v.cast(n, FLOAT32), v.bitcast(bits - (n << 23), FLOAT32) - 1.0, is_usual


def _log(x: Value) -> Form:
    n, f, is_usual = _split(x)
    small = v.MultiplyAdd(f * f, polynomial(_LOG1P, f), n * LN2_LOW)
    return Form(_plus(f + small, LN2_HIGH, n), is_usual)


def _log1p(x: Value) -> Form:
    rounded = x + 1.0
    log = _log(rounded)
    return Form(_keeping_zeros(x, log.result + (x - (rounded - 1.0)) / rounded), log.holds)


def _expm1(x: Value) -> Form:
    bounded = v.call(F.MAX, x, -30.0)
    n, bits = _nearest_whole(bounded * (1 / math.log(2)))
    r = _plus(_plus(bounded, -LN2_HIGH, n), -LN2_LOW, n)
    scale = v.bitcast(bits + 127 << 23, FLOAT32)
    result = v.MultiplyAdd(scale, v.MultiplyAdd(r * r, polynomial(_EXPM1, r), r), scale - 1.0)
    return Form(_keeping_zeros(x, result), x < 88.0)


def _keeping_zeros(x: Value, result: Value) -> Value:
    return v.select(v.call(F.EQUAL, x, 0.0), x, result)


def _sine(x: Value, half_turns: float = 0) -> Form:
    """Of x + half_turns * pi. Doubles keep the digits of what is left after whole half turns."""
    wide = v.cast(x, FLOAT64)
    n, bits = _nearest_whole(wide * (1 / math.pi) + half_turns)
    r = _plus(_plus(wide, -_PI_HIGH, n - half_turns), -_PI_LOW, n - half_turns)
    sine = v.call(F.XOR, v.bitcast(r * polynomial(_SINE, r * r), INT64), bits << 63)
    return Form(v.cast(v.bitcast(sine, FLOAT64), FLOAT32), v.call(F.ABS, x) < 2.0**20)


def _power(x: Value, y: Value) -> Form:
    """exp(y * log(x)) by series in doubles, so that an exact power comes out exact."""
    n, f, is_usual = _split(x)
    n, f, exponent = (v.cast(each, FLOAT64) for each in (n, f, y))
    s = f / (f + 2.0)
    log = _plus(s * polynomial([2 / odd for odd in range(1, 14, 2)], s * s), math.log(2), n)
    product = exponent * log
    doublings, bits = _nearest_whole(product * (1 / math.log(2)))
    r = _plus(product, -math.log(2), doublings)
    scale = v.bitcast(bits + 1023 << 52, FLOAT64)
    result = v.cast(polynomial([1 / math.factorial(n) for n in range(10)], r) * scale, FLOAT32)
    vanishes = v.call(F.EQUAL, v.bitcast(x, INT32), 0) & (y > 0.0)
    holds = is_usual & (v.call(F.ABS, product) < 200.0)
    return Form(v.select(vanishes, 0.0, result), vanishes | holds)


def _angle(y: Value, x: Value) -> Value:
    """Of the point (x, y), for doubles with x >= 0. It is first turned to within pi/8 of 0."""
    rise = v.call(F.ABS, y)
    is_steep, is_flat = x < rise * _TAN_PI_8, rise < x * _TAN_PI_8
    above = v.select(is_flat, rise, v.select(is_steep, 0.0 - x, rise - x))
    t = above / v.select(is_flat, x, v.select(is_steep, rise, rise + x))
    quarter = v.literal(math.pi / 4, FLOAT64)
    turned = v.select(is_flat, 0.0, v.select(is_steep, quarter * 2.0, quarter))
    series = polynomial([(-1) ** n / (2 * n + 1) for n in range(10)], t * t)
    return _with_sign_of(y, v.MultiplyAdd(t, series, turned))


def _with_sign_of(x: Value, size: Value) -> Value:
    return v.bitcast(v.bitcast(size, INT64) | v.bitcast(x, INT64) & -(2**63), FLOAT64)


def _arctangent(x: Value) -> Form:
    angle = _angle(v.cast(x, FLOAT64), v.literal(1, FLOAT64))
    return Form(v.cast(angle, FLOAT32), v.call(F.EQUAL, x, x))


def _arcsine(x: Value, of_cosine: bool = False) -> Form:
    wide = v.cast(x, FLOAT64)
    angle = _angle(wide, v.call(F.SQRT, 1.0 - wide * wide))
    result = v.cast(math.pi / 2 - angle if of_cosine else angle, FLOAT32)
    return Form(result, v.call(F.LESS_EQUAL, v.call(F.ABS, x), 1.0))


def _wide_exp(x: Value) -> tuple[Value, Value]:
    """For a double within 700 of 0: a power of two, and `p` with exp(x) = power * (1 + p)."""
    n, bits = _nearest_whole(x * (1 / math.log(2)))
    r = _plus(_plus(x, -_WIDE_LN2_HIGH, n), -_WIDE_LN2_LOW, n)
    series = polynomial([1 / math.factorial(n) for n in range(2, 15)], r)
    return v.bitcast(bits + 1023 << 52, FLOAT64), v.MultiplyAdd(r * r, series, r)


def _exp_of_doubles(x: Value) -> Form:
    power, rest = _wide_exp(x)
    return Form(v.MultiplyAdd(power, rest, power), v.call(F.ABS, x) < 700.0)


def _tanh_of_doubles(x: Value) -> Form:
    power, rest = _wide_exp(v.call(F.MIN, v.call(F.ABS, x), 20.0) * 2.0)
    excess = v.MultiplyAdd(power, rest, power - 1.0)
    return Form(_with_sign_of(x, excess / (excess + 2.0)), v.call(F.EQUAL, x, x))


FORMS: dict[F, Callable[..., Form]] = {
    F.LOG: _log,
    F.LOG1P: _log1p,
    F.EXPM1: _expm1,
    F.SIN: _sine,
    F.COS: lambda x: _sine(x, 0.5),
    F.POW: _power,
    F.ATAN: _arctangent,
    F.ASIN: _arcsine,
    F.ACOS: lambda x: _arcsine(x, of_cosine=True),
}
FORMS_OF_DOUBLES: dict[F, Callable[..., Form]] = {F.EXP: _exp_of_doubles, F.TANH: _tanh_of_doubles}
