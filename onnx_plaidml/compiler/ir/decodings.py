"""What the formula of a quantised value says: its codes, their range, zero point and scale."""

from collections.abc import Callable
from typing import NamedTuple

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.recipes import ask
from onnx_plaidml.compiler.ir.values import Value, is_call
from onnx_plaidml.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from onnx_plaidml.tile import Function as F

BYTES = (INT8, UINT8)


class Affine(NamedTuple):
    """`(codes - zero) * scale` in `dtype`, which is int32 or float32. The codes are bytes."""

    codes: Value
    zero: Value
    """int32."""
    scale: Value | None
    dtype: DType

    @property
    def parameters(self) -> tuple[Value, ...]:
        return (self.zero,) if self.scale is None else (self.zero, self.scale)

    @property
    def centred(self) -> Value:
        wide = v.cast(self.codes, INT32)
        return wide if is_zero(self.zero) else wide - self.zero

    @property
    def value(self) -> Value:
        value = v.cast(self.centred, self.dtype)
        return value if self.scale is None else value * self.scale

    def with_codes_as(self, dtype: DType) -> "Affine":
        """The same value, from bytes with or without a sign."""
        low, high = extremes(self.codes)
        if dtypes.lowest(dtype) <= low and high <= dtypes.highest(dtype):
            return self._replace(codes=v.cast(self.codes, dtype))
        zero = plus(self.zero, 128 if dtype == UINT8 else -128)
        return self._replace(codes=flipped(self.codes, dtype), zero=zero)


def affine(value: Value) -> Affine | None:
    if isinstance(value, v.Guarded):
        form = affine(value.inside) if is_zero(value.outside) else None
        return form and _padded(form, value.conditions)
    if is_call(value, F.MUL) and value.dtype == FLOAT32:
        for centred, scale in (value.parts, value.parts[::-1]):
            if (form := affine(centred)) and form.scale is None:
                return form._replace(scale=scale)
        return None
    dtype, zero = value.dtype, v.literal(0, INT32)
    if dtype == FLOAT32 and is_call(value, F.CAST):
        value = value.parts[0]
    if value.dtype == INT32 and is_call(value, F.SUB):
        value, zero = value.parts
    if value.dtype == INT32 and is_call(value, F.CAST):
        value = value.parts[0]
    is_affine = dtype in (FLOAT32, INT32) and value.dtype in BYTES
    return Affine(value, zero, None, dtype) if is_affine else None


def bytes_in(factor: Value) -> Value | None:
    """The bytes, if a factor is no more than those as int32."""
    is_widened = factor.dtype == INT32 and is_call(factor, F.CAST)
    return factor.parts[0] if is_widened and factor.parts[0].dtype in BYTES else None


def reads_codes(value: Value) -> bool:
    """Whether it reads constant bytes."""
    return any(load.dtype.itemsize == 1 and load.buffer.contents for load in v.loads_in(value))


def extremes(
    value: Value, of_load: Callable[[v.Load], tuple[int, int]] | None = None
) -> tuple[int, int]:
    """Bounds on an integer, as far as its formula shows them. `of_load` may know more of reads."""
    if of_load and isinstance(value, v.Load):
        return of_load(value)
    if isinstance(value, v.Literal):
        return int(value.number), int(value.number)
    least, most = low, high = int(dtypes.lowest(value.dtype)), int(dtypes.highest(value.dtype))
    if not is_call(value, F.CAST, F.ADD, F.SUB, F.AND, F.SHIFT_RIGHT):
        return least, most
    if not dtypes.is_integer(value.parts[0].dtype):
        return least, most
    ranges = [extremes(part, of_load) for part in value.parts]
    (a, b), (c, d) = ranges[0], ranges[-1]
    if is_call(value, F.CAST):
        low, high = a, b
    elif is_call(value, F.ADD, F.SUB):
        low, high = (a + c, b + d) if is_call(value, F.ADD) else (a - d, b - c)
    elif c == d >= 0:
        low, high = (0, d) if is_call(value, F.AND) else (a >> d, b >> d)
    return (low, high) if least <= low and high <= most else (least, most)


def actual_extremes(value: Value) -> tuple[int, int]:
    """Like `extremes`, but this looks through a constant that the value is a plain read of."""
    if isinstance(value, v.Load) and value.buffer.contents:
        return ask(value.buffer.contents, lambda cells: (int(cells.min()), int(cells.max())))
    return extremes(value)


def plus(value: Value, number: int) -> Value:
    if isinstance(value, v.Literal):
        return v.literal(value.number + number, value.dtype)
    return value + number if number else value


def is_zero(value: Value) -> bool:
    return value is v.literal(0, value.dtype)


def _padded(form: Affine, conditions: v.Conditions) -> Affine | None:
    """Padding is the code that stands for zero. Only cells inside have parameters of their own."""
    (low, high), dtype = extremes(form.zero), form.codes.dtype
    if any(parameter.indexes for parameter in form.parameters):
        return None
    if low < dtypes.lowest(dtype) or high > dtypes.highest(dtype):
        return None
    outside = v.literal(low, dtype) if low == high else v.cast(form.zero, dtype)
    return form._replace(codes=v.guarded(conditions, form.codes, outside))


def flipped(codes: Value, dtype: DType) -> Value:
    """Bytes as the other type of bytes, which is 128 more or less."""
    if is_call(codes, F.BITCAST) and is_call(codes.parts[0], F.XOR):
        source, mask = codes.parts[0].parts
        if mask is _top_bit(dtype):
            return source
    if isinstance(codes, v.Guarded):
        return v.guarded(codes.conditions, *(flipped(part, dtype) for part in codes.parts))
    if isinstance(codes, v.Literal):
        return v.literal(int(codes.number) + (128 if dtype == UINT8 else -128), dtype)
    return v.bitcast(v.call(F.XOR, codes, _top_bit(codes.dtype)), dtype)


def _top_bit(dtype: DType) -> Value:
    return v.literal(128 if dtype == UINT8 else -128, dtype)
