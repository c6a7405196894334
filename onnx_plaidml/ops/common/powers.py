"""Raising to a power: exact for integers, and cheap for the usual constant exponents."""

import math

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.precision import require_number, widen
from onnx_plaidml.tile import Function, Tensor

_LARGEST_MULTIPLIED = 8
"""Each multiplication rounds, so larger exponents of floats go to `pow`."""
_EXPONENT_BITS = 6
"""Beyond these, every integer base but -1, 0 and 1 overflows."""


def power(x: Tensor, exponent: Tensor) -> Tensor:
    require_number(x)
    require_number(exponent)
    if isinstance(exponent, tile.Constant) and exponent.size == 1:
        result = _known_power(widen(x), float(exponent.array.item()))
        if result is not None:
            shape = tile.broadcast_shape(x.shape, exponent.shape)
            return tile.reshape(tile.demote(result, x.dtype), shape)
    if dtypes.is_integer(x.dtype):
        if dtypes.is_integer(exponent.dtype):
            return _integer_power(x, exponent)
        return _integer_to_real_power(x, tile.cast(exponent, dtypes.FLOAT64))
    if dtypes.is_integer(exponent.dtype):
        return tile.demote(_real_to_integer_power(widen(x), exponent), x.dtype)
    wide = dtypes.FLOAT64 if dtypes.FLOAT64 in (x.dtype, exponent.dtype) else dtypes.FLOAT32
    return tile.demote(tile.power(tile.cast(x, wide), tile.cast(exponent, wide)), x.dtype)


def raised(x: Tensor, exponent: float) -> Tensor:
    """A floating-point tensor without negative cells, to a power."""
    if exponent in (0.5, -0.5, 0.75, -0.75):
        root = tile.sqrt(x)
        result = root if abs(exponent) == 0.5 else root * tile.sqrt(root)
        return result if exponent > 0 else 1 / result
    known = _known_power(x, float(exponent))
    return tile.power(x, exponent) if known is None else known


def _known_power(x: Tensor, exponent: float) -> Tensor | None:
    """The power by multiplications or a root, where that is possible."""
    if exponent == 0:
        return tile.full(x.shape, 1, x.dtype)
    if dtypes.is_integer(x.dtype):
        fits = exponent.is_integer() and 0 < exponent < 2**_EXPONENT_BITS
        return _multiplied(x, int(exponent)) if fits else None
    if exponent == 0.5:  # pow differs from the root at -0 and -inf
        return tile.where(tile.equal(x, -math.inf), math.inf, abs(tile.sqrt(x)))
    if exponent.is_integer() and abs(exponent) <= _LARGEST_MULTIPLIED:
        return _multiplied(x if exponent > 0 else 1 / x, int(abs(exponent)))
    return None


def _multiplied(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    half = _multiplied(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """By repeated squaring. A negative exponent gives the true result, rounded toward zero."""
    limit, negative = 2**_EXPONENT_BITS, exponent < 0
    bits = tile.where(negative | (exponent >= limit), (exponent & 1) + (limit - 2), exponent)
    result, square = tile.scalar(1, x.dtype), x
    for bit in range(_EXPONENT_BITS):
        result = tile.where((bits & (1 << bit)) > 0, result * square, result)
        square = square * square
    return tile.where(negative & ~tile.equal(abs(x), 1), 0, result)


def _integer_to_real_power(x: Tensor, exponent: Tensor) -> Tensor:
    is_whole = tile.equal(tile.floor(exponent), exponent) & (abs(exponent) < 2.0**62)
    exact = _integer_power(x, tile.cast(tile.where(is_whole, exponent, 0), dtypes.INT64))
    real = tile.power(tile.cast(x, exponent.dtype), exponent)
    # OpenCL allows pow an error of 16 ulps, which must not turn the root of 16 into 3.
    return tile.where(is_whole, exact, tile.cast(real * (1 + 2.0**-48), x.dtype))


def _real_to_integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    # A large odd exponent would become even as a float, and a negative base would lose its sign.
    odd = tile.apply(Function.REM, exponent, 2)
    even_power = tile.power(x, tile.cast(exponent - odd, x.dtype))
    return tile.where(odd > 0, even_power * x, tile.where(odd < 0, even_power / x, even_power))
