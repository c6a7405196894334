"""DFT and STFT in O(n log n), as stages of small products with tables of roots of unity.

A complex tensor has a last axis of 2, and a real one has a last axis of 1. The tables follow from
sizes alone, so they are computed on the host, in float64.
"""

import math

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT64, DType
from onnx_plaidml.ops.common.checks import axis_of, only, require, require_rank, require_shape
from onnx_plaidml.ops.common.precision import rounded_once
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.registry.bounds import require_bounded
from onnx_plaidml.tile import Function, Index, Shape, Size, Tensor

_LONGEST_DIRECT = 64
"""Up to this length a transform is one product with the whole DFT matrix."""
_RADIXES = (*range(32, 1, -1), *range(33, _LONGEST_DIRECT + 1))
"""The lengths of a stage, the preferred ones first."""


@operator("DFT", since=20, sizes=["length", "axis"])
@rounded_once
def dft(
    x: Tensor,
    length: Shape | None = None,
    axis: Shape | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    _require_signal(x)
    along = axis_of(_single("axis", axis, -2), x.rank)
    require(along < x.rank - 1, "the last axis holds the parts of a number, and has no transform")
    to_real = inverse and onesided
    n = _single("dft_length", length, 2 * (x.shape[along] - 1) if to_real else x.shape[along])
    require(n >= 1, "the transform's length must be at least 1")
    require_bounded("a transform", [n], x.dtype)
    rows = tile.move_axis(x, along, x.rank - 2)
    y = tile.reshape(rows, (tile.product(rows.shape[:-2]), *rows.shape[-2:]))
    if to_real:
        # The bins left out are conjugates of the others, and add as much to the real part.
        bins = tile.along(tile.iota(n // 2 + 1), 1, 3)
        unpaired = tile.equal(bins, 0) | tile.equal(bins * 2, n)
        y = _with_length(y, n // 2 + 1)
        y = tile.where(unpaired, y * tile.constant([1, 0][: int(y.shape[2])], y.dtype), y * 2)
    count = n // 2 + 1 if onesided and not inverse else n
    y = _transform(_with_length(y, n), 1 if inverse else -1, count)
    if int(x.shape[-1]) == 1 and not to_real:
        # The sign of rounding noise in these two parts would turn a phase from pi to -pi.
        bins = tile.along(tile.iota(count), 1, 3)
        is_real = tile.equal(bins, 0) | tile.equal(bins * 2, n)
        y = tile.where(is_real & tile.constant([False, True]), 0, y)
    y = tile.narrow(y, 2, 0, 1) if to_real else y
    y = y / n if inverse else y
    return tile.move_axis(tile.reshape(y, (*rows.shape[:-2], *y.shape[1:])), x.rank - 2, along)


@operator("DFT", since=17, sizes=["length"])
def dft_with_axis_attribute(
    x: Tensor, length: Shape | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, (axis,), inverse=inverse, onesided=onesided)


@operator("STFT", since=17, sizes=["frame_step", "frame_length"])
@rounded_once
def stft(
    signal: Tensor,
    frame_step: Shape,
    window: Tensor | None = None,
    frame_length: Shape | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    # Exporters write a real signal without the axis for its parts.
    signal = tile.reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal
    require_rank("signal", signal, 3)
    batch, samples, parts = signal.shape
    step = _single("frame_step", frame_step, 0)
    n = _single("frame_length", frame_length, samples if window is None else window.size)
    require(step >= 1 and n >= 1, "frame_step and frame_length must be at least 1")
    require(n <= samples, "a frame is longer than the signal")
    b, f, j, c = cell = tile.indexes("i", (batch, (samples - n) // step + 1, n, parts))
    frames = tile.view(cell, signal[b, f * step + j, c])
    if window is not None:
        require_shape("window", window, [n])
        frames = frames * tile.along(window, 2, 4)
    return dft(frames, onesided=onesided)


def _require_signal(x: Tensor) -> None:
    fits = x.rank >= 2 and int(x.shape[-1]) in (1, 2)
    require(fits, f"a signal of shape {tile.describe(x.shape)} is neither real nor complex")


def _single(name: str, values: Shape | None, default: Size) -> Size:
    return default if values is None else only(name, values)


def _with_length(x: Tensor, n: Size) -> Tensor:
    """Cut off, or padded with zeros."""
    cell = tile.indexes("i", (x.shape[0], n, x.shape[2]))
    return tile.view(cell, x[cell], fill=0)


def _transform(x: Tensor, sign: int, count: Size) -> Tensor:
    """The first `count` of `y[b, k] = sum(x[b, j] * exp(sign * 2 pi i j k / n))`."""
    batch, n, parts = x.shape
    if n <= _LONGEST_DIRECT:
        return tile.reshape(
            _stage(tile.reshape(x, (batch, n, 1, parts)), sign, count), (batch, count, 2)
        )
    # Factoring a length that changes would mean a compilation for each.
    radix = next((r for r in _RADIXES if n % r == 0), None) if isinstance(n, int) else None
    y = _by_convolution(x, sign) if radix is None else _by_factors(x, sign, radix)
    return tile.narrow(y, 1, 0, count)


def _stage(x: Tensor, sign: int, count: Size) -> Tensor:
    """The direct transform along axis 1 of [batch, j, column, part]."""
    b, j, m, p = tile.indexes("x", x.shape)
    k, q = Index("k", count), Index("q", 2)
    roots = _roots(_times_table(j.extent, count), j.extent, sign, x.dtype)
    matrix = tile.concat([roots, _times_i(roots)], 0)
    return tile.sum_over((b, k, m, q), x[b, j, m, p] * matrix[p * j.extent + j, k, q])


def _by_factors(x: Tensor, sign: int, radix: int) -> Tensor:
    """Cooley and Tukey's step: transform the columns of a matrix, twist, and transform its rows."""
    batch, n, parts = x.shape
    rest = n // radix
    y = _stage(tile.reshape(x, (batch, radix, rest, parts)), sign, radix)
    y = _product(y, _roots(_times_table(radix, rest), n, sign, x.dtype))
    y = _transform(tile.reshape(y, (batch * radix, rest, 2)), sign, rest)
    return tile.reshape(
        tile.move_axis(tile.reshape(y, (batch, radix, rest, 2)), 2, 1), (batch, n, 2)
    )


def _by_convolution(x: Tensor, sign: int) -> Tensor:
    """Bluestein's algorithm: 2jk = j^2 + k^2 - (k - j)^2 makes any transform a convolution."""
    n, padded = x.shape[1], 2 * _LONGEST_DIRECT
    while padded < 2 * n - 1:
        padded *= 2
    chirp = _roots(tile.iota(n) * tile.iota(n), 2 * n, sign, x.dtype)
    lags = tile.minimum(tile.iota(padded), padded - tile.iota(padded))
    kernel = tile.reshape(_roots(lags * lags, 2 * n, -sign, FLOAT64), (1, padded, 2))
    response = tile.cast(_transform(kernel, -1, padded) / padded, x.dtype)
    spectrum = _transform(_with_length(_product(x, chirp), padded), -1, padded)
    return _product(_transform(_product(spectrum, response), 1, n), chirp)


def _times_table(rows: Size, columns: Size) -> Tensor:
    return tile.along(tile.iota(rows), 0, 2) * tile.iota(columns)


def _roots(powers: Tensor, order: Size, sign: int, dtype: DType) -> Tensor:
    """`exp(sign * 2 pi i * powers / order)`."""
    turns = tile.cast(tile.apply(Function.REM, powers, order), FLOAT64) / order
    angles = tile.reshape(turns * (sign * math.tau), (*powers.shape, 1))
    parts = [tile.apply(function, angles) for function in (Function.COS, Function.SIN)]
    return tile.cast(tile.concat(parts, powers.rank), dtype)


def _times_i(z: Tensor) -> Tensor:
    return tile.narrow(z, z.rank - 1, 1, 2, -1) * tile.constant([-1, 1], z.dtype)


def _product(x: Tensor, table: Tensor) -> Tensor:
    """Real or complex `x` times a complex table."""
    last = x.rank - 1
    y = tile.narrow(x, last, 0, 1) * table
    return y if tile.same(x.shape[last], 1) else y + tile.narrow(x, last, 1, 1) * _times_i(table)
