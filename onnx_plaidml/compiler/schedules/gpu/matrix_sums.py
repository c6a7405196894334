"""The sums that a sub-group keeps in a matrix unit's registers."""

import itertools
from collections.abc import Sequence

from onnx_plaidml.compiler.fast_paths import MatrixUnit
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder, Operation
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import FLOAT32, UINT32
from onnx_plaidml.tile import Function

_TF32_BITS, _SIGN_AND_EXPONENT, _HALF_OF_TF32S_LAST_BIT = 0xFFFFE000, 0xFF800000, 0x1000


class Sums:
    """`down` by `across` matrices of the unit's shape, row by row."""

    def __init__(self, k: KernelBuilder, unit: MatrixUnit, rows: int, columns: int) -> None:
        self._k, self._unit = k, unit
        self.down, self.across = rows // unit.sums.shape[0], columns // unit.sums.shape[1]
        self.matrices = [self._zeros("sum") for _ in range(self.down * self.across)]
        self._corrections = [self._zeros("small") for _ in self.matrices if unit.passes > 1]

    def multiply(self, lefts: Sequence[Value], rights: Sequence[Value]) -> None:
        k, sides = self._k, (lefts, rights)
        if self._corrections:
            self._multiply_in_parts(lefts, rights)
            return
        if self._unit.operand == FLOAT32:
            lefts, rights = ([k.variable("near", _rounded(x)) for x in side] for side in sides)
        for total, factors in zip(self.matrices, itertools.product(lefts, rights), strict=True):
            self._add(total, *factors)

    def finish(self) -> list[v.Variable]:
        for total, small in zip(self.matrices, self._corrections, strict=False):
            # An infinite factor makes the small parts NaN.
            is_finite = v.call(Function.ABS, total) < float("inf")
            self._k.assign(total, v.select(is_finite, total + small, total))
        return self.matrices

    def _multiply_in_parts(self, lefts: Sequence[Value], rights: Sequence[Value]) -> None:
        """The unit's own sums are cut, not rounded, so the large parts are added outside it."""
        k = self._k
        parts = ([(x, k.variable("rest", _rest(x))) for x in side] for side in (lefts, rights))
        pairs = zip(self.matrices, self._corrections, itertools.product(*parts), strict=True)
        for total, small, ((a, a_rest), (b, b_rest)) in pairs:
            self._add(small, a_rest, b)
            self._add(small, a, b_rest)
            self._add(large := self._zeros("large"), a, b)
            k.assign(total, total + large)

    def _add(self, total: v.Variable, left: Value, right: Value) -> None:
        self._k.instruction(self._unit, Operation.MULTIPLY, left, right, total, result=total)

    def _zeros(self, name: str) -> v.Variable:
        zero = v.literal(0, self._unit.accumulator)
        return self._k.variable(name, zero, self._unit.sums.registers)


def _rounded(bits: Value) -> Value:
    """What the unit will cut to the nearest TF32. Adding to the bits would lose a NaN."""
    power = v.bitcast(bits & _SIGN_AND_EXPONENT, FLOAT32)
    half = v.literal(2.0**-11, FLOAT32)
    return v.bitcast(v.MultiplyAdd(power, half, v.bitcast(bits, FLOAT32)), UINT32)


def _rest(bits: Value) -> Value:
    """What the unit cuts off a finite number, ready to be cut to the nearest TF32 in turn."""
    rest = v.bitcast(bits, FLOAT32) - v.bitcast(bits & _TF32_BITS, FLOAT32)
    return v.bitcast(rest, UINT32) + _HALF_OF_TF32S_LAST_BIT
