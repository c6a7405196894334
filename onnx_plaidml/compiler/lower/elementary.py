"""float32 functions as inline arithmetic, for CPUs.

PoCL calls its built-in functions out of line, and its `erf` works lane by lane. These forms
vectorise, are within 4e-7 of the true value (relative), and keep NaN, infinities and signed zero.
"""

import functools
from collections.abc import Callable, Sequence

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import Attention, Repeat, Stage, Step
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import FLOAT32, INT32
from onnx_plaidml.tile import Function

# Coefficients are minimax fits, lowest power first.
_EXP = (1.0, 1.0, 0.49999988, 0.16666518, 0.041669548, 0.008369009, 0.0013751092)
_TANH = (
    (1.0, 0.1338103, 0.0034955922, 2.0609144e-05, 1.3354738e-08),
    (1.0, 0.46714345, 0.025876997, 0.0003285641, 7.776591e-07),
)
_ERF = (
    (1.1283791, 0.19040653, 0.052748736, 0.0037656205, 0.00028488296, 2.0500888e-06),
    (1.0, 0.50207615, 0.11410914, 0.014969224, 0.0011625367, 3.8091744e-05),
)
_LOG2_E = 1.4426950408889634
LN2_HIGH, LN2_LOW = 0.693359375, -2.12194440e-4  # the first times a small integer is exact
_WHOLE = 2.0**23  # from here on every float32 is an integer
_SIGN_BIT = -(2**31)
_ROUNDINGS = (Function.RINT, Function.FLOOR, Function.CEIL)


def inline_functions(steps: Sequence[Step], rounds_vectors: bool = False) -> list[Step]:
    changed, kept = list(steps), _ROUNDINGS if rounds_vectors else ()
    for position, step in enumerate(steps):
        if isinstance(step, Stage | Attention):
            changed[position] = step.with_values(functools.partial(_inlined, kept=kept))
        elif isinstance(step, Repeat):
            changed[position] = step.with_body(inline_functions(step.body, rounds_vectors))
    return changed


def _inlined(value: Value, kept: Sequence[Function]) -> Value:
    def rule(value: Value, visit: Callable[[Value], Value]) -> Value:
        function = value.function if isinstance(value, v.Call) else None
        if function in FORMS and function not in kept and dtypes.widened(value.dtype) == FLOAT32:
            return FORMS[function](v.cast(visit(value.parts[0]), FLOAT32))
        return value.with_parts(visit)

    return v.transform(value, rule)


def _number(number: float) -> Value:
    return v.literal(number, FLOAT32)


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    terms = (v.literal(coefficient, x.dtype) for coefficient in reversed(coefficients))
    return functools.reduce(lambda result, term: v.MultiplyAdd(result, x, term), terms)


def _clamp(x: Value, low: float, high: float) -> Value:
    return v.call(Function.MIN, v.call(Function.MAX, x, low), high)


def _exp(x: Value) -> Value:
    """2**n * exp(r), where x = n*ln(2) + r."""
    # Computing a result that underflows is slow, and attention masks ask for many of them.
    vanishes = x < -104.0
    x = v.call(Function.MIN, v.select(vanishes, 0.0, x), 89.0)
    bits, rest = _split_exp(x)
    # 2**n itself may be out of range, so it is applied as two factors.
    half = bits >> 1
    first, second = (v.bitcast((part + 127) << 23, FLOAT32) for part in (half, bits - half))
    return v.select(vanishes, 0.0, rest * first * second)


def normal_exp(x: Value) -> Value:
    """A shorter form, which holds only where the result is a normal number."""
    bits, rest = _split_exp(x)
    return v.bitcast(v.bitcast(rest, INT32) + (bits << 23), FLOAT32)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """An integer with n in its low bits, and exp(r)."""
    shifted = v.MultiplyAdd(x, _number(_LOG2_E), _number(1.5 * _WHOLE))
    n = shifted - 1.5 * _WHOLE
    r = v.MultiplyAdd(n, _number(-LN2_LOW), v.MultiplyAdd(n, _number(-LN2_HIGH), x))
    return v.bitcast(shifted, INT32), polynomial(_EXP, r)


def _odd_rational(coefficients: Sequence[Sequence[float]], limit: float, x: Value) -> Value:
    """At `limit` the fit has passed 1, so large arguments give exactly 1."""
    x = _clamp(x, -limit, limit)
    numerator, denominator = (polynomial(c, x * x) for c in coefficients)
    return _clamp(x * numerator / denominator, -1.0, 1.0)


def _abs(x: Value) -> Value:
    return v.bitcast(v.bitcast(x, INT32) & ~_SIGN_BIT, FLOAT32)


def _rint(x: Value) -> Value:
    rounded = v.bitcast(_abs(x) + _WHOLE - _WHOLE, INT32) | v.bitcast(x, INT32) & _SIGN_BIT
    return v.select(_abs(x) < _WHOLE, v.bitcast(rounded, FLOAT32), x)


def _floor(x: Value) -> Value:
    return v.select(_rint(x) > x, _rint(x) - 1.0, _rint(x))


FORMS: dict[Function, Callable[[Value], Value]] = {
    Function.EXP: _exp,
    Function.TANH: functools.partial(_odd_rational, _TANH, 10.0),
    Function.ERF: functools.partial(_odd_rational, _ERF, 4.5),
    Function.ABS: _abs,
    Function.RINT: _rint,
    Function.FLOOR: _floor,
    Function.CEIL: lambda x: v.call(Function.NEG, _floor(v.call(Function.NEG, x))),
}
