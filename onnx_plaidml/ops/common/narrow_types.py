"""Conversion to and from the float8, float6, float4, 4-bit and 2-bit types.

Engines hold these as opaque bytes, one value in the low bits of each, as ml_dtypes does.
"""

import ml_dtypes
import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, Array, DType
from onnx_plaidml.graph import bit_width
from onnx_plaidml.tile import Tensor

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
_WRAPS = bool(np.array([9], np.float32).astype(ml_dtypes.int4)[0])
"""ONNX leaves open what a float out of an integer's range becomes, and onnx does as ml_dtypes does.

That keeps the low bits up to its release 0.6, and gives 0 from then on.
"""
ROUND_MODES = ("up", "down", "nearest")


def is_narrow_float(dtype: DType) -> bool:
    return dtype.name.startswith(("float8_", "float6_", "float4_"))


def is_narrow_integer(dtype: DType) -> bool:
    return dtype.name in ("int4", "uint4", "int2", "uint2")


def convert(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Like `tile.cast`, for the narrow types too."""
    if x.dtype == dtype:
        return x
    x = decoded(x)
    if is_narrow_integer(dtype):
        if dtypes.is_float(x.dtype):
            limits = ml_dtypes.iinfo(np.int32 if _WRAPS else dtype)
            x = tile.where((x > float(limits.min - 1)) & (x < float(limits.max + 1)), x, 0)
        low_bits = tile.cast(x, INT32) & (2 ** bit_width(dtype) - 1)
        return tile.bitcast(tile.cast(low_bits, UINT8), dtype)
    if not is_narrow_float(dtype):
        return tile.cast(x, dtype)
    # Going through float32 would round a float64 twice.
    x = x if x.dtype == FLOAT64 else tile.cast(x, FLOAT32)
    codes = _exponents(x, saturate, round_mode) if dtype == E8M0 else _codes(x, dtype, saturate)
    return tile.bitcast(tile.cast(codes, UINT8), dtype)


def decoded(x: Tensor) -> Tensor:
    """The same values in a type that Tile computes with."""
    if is_narrow_integer(x.dtype):
        spare = 8 - bit_width(x.dtype)
        byte = tile.bitcast(x, INT8 if ml_dtypes.iinfo(x.dtype).min else UINT8)
        return (byte << spare) >> spare
    if x.dtype == E8M0:
        return tile.take(tile.constant(_table(E8M0)), tile.cast(tile.bitcast(x, UINT8), INT32), 0)
    return _value_of(x) if is_narrow_float(x.dtype) else x


def _table(dtype: DType) -> Array:
    return np.arange(2 ** bit_width(dtype), dtype=UINT8).view(dtype).astype(FLOAT32)


def _value_of(x: Tensor) -> Tensor:
    """By arithmetic, since a table has to be read lane by lane."""
    info, table, byte = ml_dtypes.finfo(x.dtype), _table(x.dtype), tile.bitcast(x, UINT8)
    sign = len(table) // 2
    code = tile.cast(byte if sign == 128 else byte & 2 * sign - 1, INT32)
    magnitude = code & sign - 1
    doublings = tile.maximum((magnitude >> info.nmant) - 1, 0)
    digits = magnitude - (doublings << info.nmant)
    if info.nexp <= 4:
        size = tile.cast(digits << doublings, FLOAT32)
    else:
        size = tile.cast(digits, FLOAT32) * tile.cast(tile.constant(1, INT32) << doublings, FLOAT32)
    if (finite := int(np.isfinite(table[:sign]).sum())) < sign:
        size = tile.where(magnitude < finite, size, np.nan)
        if np.isinf(table[finite]):
            size = tile.where(tile.equal(magnitude, finite), np.inf, size)
    unit = float(info.smallest_subnormal)
    value = size * tile.where(code < sign, unit, tile.constant(-unit, FLOAT32))
    return tile.where(tile.equal(code, sign), np.nan, value) if np.isnan(table[sign]) else value


def _codes(x: Tensor, dtype: DType, saturate: int) -> Tensor:
    """The bits of the nearest value of `dtype`, ties to even."""
    source, target = np.finfo(x.dtype), ml_dtypes.finfo(dtype)
    magnitude = _magnitude_bits(x)

    def code_of(value: float) -> Tensor:
        return tile.constant(np.array(value, FLOAT32).astype(dtype).view(UINT8), magnitude.dtype)

    dropped = source.nmant - target.nmant
    rounded = (magnitude + ((1 << dropped - 1) - 1) + ((magnitude >> dropped) & 1)) >> dropped
    normal = rounded - (target.minexp - source.minexp << target.nmant)
    tiny = abs(x) < float(target.smallest_normal)
    steps = tile.rint(tile.where(tiny, abs(x), 0) * (1 / float(target.smallest_subnormal)))
    code = tile.where(tiny, tile.cast(steps, magnitude.dtype), normal)
    largest = code_of(float(target.max))
    code = tile.where(code > largest, largest if saturate else code_of(np.inf), code)
    negative = tile.bitcast(x, magnitude.dtype) > magnitude
    # The FNUZ types have no negative zero: its bits are their NaN.
    flipped = tile.where(code > 0, code | (1 << target.bits - 1), code_of(-0.0))
    nan = tile.where(negative, code_of(-np.nan), code_of(np.nan))
    return tile.where(tile.is_nan(x), nan, tile.where(negative, flipped, code))


def _exponents(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    """The bits of a float8e8m0. Its least value is subnormal in float32, so this compares bits."""
    source, magnitude = np.finfo(x.dtype), _magnitude_bits(x)

    def bits_of(value: float) -> int:
        return int(np.array(value, x.dtype).view(magnitude.dtype))

    unit, least, greatest = 1 << source.nmant, bits_of(2.0**-127), bits_of(2.0**127)
    carry, first_rounded_up = {
        "up": (unit - 1, least + 1),
        "nearest": (unit // 2, bits_of(1.5 * 2.0**-127)),
        "down": (0, bits_of(2.0**-126)),
    }[round_mode]
    exponent = (tile.minimum(magnitude, greatest) + carry) >> source.nmant
    code = tile.where(magnitude < first_rounded_up, 0, exponent - (source.maxexp - 128))
    invalid = tile.is_nan(x) if saturate else (magnitude < least) | (magnitude > greatest)
    return tile.where(invalid, 255, code)


def _magnitude_bits(x: Tensor) -> Tensor:
    return tile.bitcast(x, dtypes.unsigned_like(x.dtype)) & (2 ** (8 * x.dtype.itemsize - 1) - 1)
