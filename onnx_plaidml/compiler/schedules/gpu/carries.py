"""What stands for a stretch of terms in a running aggregate, and how two stretches join.

Work items aggregate stretches that a loop from the first term never forms. A plain sum of such a
stretch could lose digits that the loop keeps, and a plain product could overflow.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import BOOL, INT32, DType
from onnx_plaidml.tile import Aggregate, Function

Carry: TypeAlias = Sequence[Value]

_LARGEST_EXPONENT = 2**29


class Carrier:
    """Carries the aggregate itself, which suits integers and extremes."""

    def __init__(self, aggregate: Aggregate, dtype: DType) -> None:
        self.aggregate, self.dtype = aggregate, dtype

    @property
    def empty(self) -> Carry:
        return self.of(v.literal(self.aggregate.identity(self.dtype), self.dtype))

    def of(self, term: Value) -> Carry:
        return (v.cast(term, self.dtype),)

    def join(self, earlier: Carry, later: Carry) -> Carry:
        return (v.call(self.aggregate.function, earlier[0], later[0]),)

    def result(self, carry: Carry) -> Value:
        return carry[0]


class _Sums(Carrier):
    """Carries a sum, and what its additions have rounded away."""

    def of(self, term: Value) -> Carry:
        return v.cast(term, self.dtype), v.literal(0, self.dtype)

    def join(self, earlier: Carry, later: Carry) -> Carry:
        a, b = earlier[0], later[0]
        total = a + b
        taken = total - a
        lost = (a - (total - taken)) + (b - taken)  # exact: Knuth's two-sum
        return total, earlier[1] + later[1] + lost

    def result(self, carry: Carry) -> Value:
        total, lost = carry
        is_finite = v.call(Function.ABS, lost) < np.inf
        return v.select(is_finite, total + lost, total)


class _Products(Carrier):
    """Carries a number near 1, and a power of two. Zeros, infinities and NaN stay in the number."""

    def __init__(self, aggregate: Aggregate, dtype: DType) -> None:
        super().__init__(aggregate, dtype)
        self._bits = np.dtype(f"i{dtype.itemsize}")
        self._digits, self._bias = int(np.finfo(dtype).nmant), int(np.finfo(dtype).maxexp) - 1

    @property
    def empty(self) -> Carry:
        return v.literal(1, self.dtype), v.literal(0, INT32)

    def of(self, term: Value) -> Carry:
        term = v.cast(term, self.dtype)
        field = v.cast(v.bitcast(term, self._bits) >> self._digits, INT32) & (2 * self._bias + 1)
        exponent = _clamped(field - self._bias, self._bias - 1)
        return term * self._power(0 - exponent), exponent

    def join(self, earlier: Carry, later: Carry) -> Carry:
        number, exponent = self.of(earlier[0] * later[0])
        return number, _clamped(earlier[1] + later[1] + exponent, _LARGEST_EXPONENT)

    def result(self, carry: Carry) -> Value:
        exponent = _clamped(carry[1], 2 * (self._bias - 1))
        half = exponent >> 1
        return carry[0] * self._power(half) * self._power(exponent - half)

    def _power(self, exponent: Value) -> Value:
        return v.bitcast(v.cast(exponent + self._bias, self._bits) << self._digits, self.dtype)


class Restarting(Carrier):
    """Another carrier's carry, after a flag that says whether the aggregate starts anew in it."""

    def __init__(self, inner: Carrier) -> None:
        super().__init__(inner.aggregate, inner.dtype)
        self._inner = inner

    @property
    def empty(self) -> Carry:
        return v.literal(False, BOOL), *self._inner.empty

    def of(self, term: Value) -> Carry:
        return self.restarted(term, v.literal(False, BOOL))

    def restarted(self, term: Value, restarts: Value) -> Carry:
        return restarts, *self._inner.of(term)

    def join(self, earlier: Carry, later: Carry) -> Carry:
        pairs = zip(later[1:], self._inner.join(earlier[1:], later[1:]), strict=True)
        return earlier[0] | later[0], *(v.select(later[0], alone, both) for alone, both in pairs)

    def result(self, carry: Carry) -> Value:
        return self._inner.result(carry[1:])


def carrier_for(aggregate: Aggregate, dtype: DType) -> Carrier:
    kinds = {Aggregate.SUM: _Sums, Aggregate.PRODUCT: _Products} if dtypes.is_float(dtype) else {}
    return kinds.get(aggregate, Carrier)(aggregate, dtypes.widened(dtype))


def _clamped(number: Value, limit: int) -> Value:
    return v.call(Function.MAX, v.call(Function.MIN, number, limit), -limit)
