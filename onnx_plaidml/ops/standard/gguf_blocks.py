"""DequantizePacked: the block formats of GGUF files.

A decoder takes all blocks at once, one to a row, and describes where the format keeps its fields.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT16, FLOAT32, INT32, UINT8, UINT16, Array
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.extras import imported
from onnx_plaidml.ops.common.precision import float_type
from onnx_plaidml.ops.registry import register
from onnx_plaidml.tile import Index, Tensor


def _import_codebooks(node: Node) -> None:
    if node.attributes["format"].startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        _codebooks()


def _codebooks() -> ModuleType:
    """The formats' makers publish these in `gguf`."""
    return imported("gguf.quants", "gguf")


@register("DequantizePacked", since=29, import_extra=_import_codebooks)
def dequantize_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    require_one_of("format", format, _FORMATS)
    values, size, decode = _FORMATS[format]
    dtype = float_type("output_dtype", output_dtype)
    whole = shape and min(shape) >= 0 and shape[-1] % values == 0
    require(whole, f"the rows of shape {list(shape)} are not whole blocks of {values}")
    count = math.prod(shape) // values
    fits = x.dtype == UINT8 and tile.same_shape(x.shape, [count * size])
    require(fits, f"the input must be a vector of {count * size} bytes")
    return tile.cast(tile.reshape(decode(_Blocks(tile.reshape(x, (count, size)))), shape), dtype)


@dataclass(frozen=True)
class _Blocks:
    """Reads the same little-endian fields from each block. Results have a row for each."""

    data: Tensor

    def bytes(self, start: int, count: int, step: int = 1) -> Tensor:
        return tile.cast(tile.narrow(self.data, 1, start, count, step), INT32)

    def signed(self, start: int, count: int) -> Tensor:
        return (self.bytes(start, count) ^ 128) - 128

    def shorts(self, start: int, count: int, step: int = 2) -> Tensor:
        return self.bytes(start, count, step) | (self.bytes(start + 1, count, step) << 8)

    def words(self, start: int, count: int, step: int = 4) -> Tensor:
        return self.shorts(start, count, step) | (self.shorts(start + 2, count, step) << 16)

    def half(self, start: int) -> Tensor:
        return _as_half(self.shorts(start, 1))

    def single(self, start: int) -> Tensor:
        return tile.bitcast(self.words(start, 1), FLOAT32)

    def fields(self, start: int, count: int, bits: int, run: int = 1) -> Tensor:
        """The `bits`-wide fields of some bytes. Each run of bytes gives its lowest ones first."""
        return _split(self.bytes(start, count), bits, 8 // bits, run)


def _split(x: Tensor, bits: int, count: int, run: int = 1) -> Tensor:
    """The `count` lowest fields of each number."""
    shifts = tile.constant(np.arange(count)[:, None] * bits, INT32)
    runs = tile.reshape(x, (x.shape[0], x.shape[1] // run, 1, run))
    return _rows((runs >> shifts) & (2**bits - 1))


def _rows(x: Tensor) -> Tensor:
    return tile.reshape(x, (x.shape[0], tile.product(x.shape[1:])))


def _as_half(bits: Tensor) -> Tensor:
    return tile.cast(tile.bitcast(tile.cast(bits, UINT16), FLOAT16), FLOAT32)


def _stretched(x: Tensor, like: Tensor) -> Tensor:
    """Repeat each column for the columns of `like` that it governs."""
    cell = tile.indexes("i", x.shape)
    return _rows(tile.view((*cell, Index("again", like.shape[1] // x.shape[1])), x[cell]))


def _product(*factors: Tensor) -> Tensor:
    """Multiply in float32, from the factor with the fewest columns to the one with the most."""
    floats = (tile.cast(factor, FLOAT32) for factor in factors)
    return functools.reduce(lambda coarse, fine: _stretched(coarse, fine) * fine, floats)


def _less(values: Tensor, offsets: Tensor) -> Tensor:
    return values - _stretched(offsets, values)


def _look_up(table: Array, codes: Tensor) -> Tensor:
    return _rows(tile.take(tile.constant(table, FLOAT32), codes, 0))


def _five_bits(b: _Blocks, start: int) -> Tensor:
    return b.fields(start + 4, 16, 4, 16) | (b.fields(start, 4, 1) << 4)


def _q2_k(b: _Blocks) -> Tensor:
    values = _product(b.half(80), b.bytes(0, 16) & 15, b.fields(16, 64, 2, 32))
    return _less(values, _product(b.half(82), b.bytes(0, 16) >> 4))


def _q3_k(b: _Blocks) -> Tensor:
    scales = b.fields(96, 8, 4, 8) | (b.fields(104, 4, 2, 4) << 4)
    codes = b.fields(32, 64, 2, 32) | (b.fields(0, 32, 1, 32) << 2)
    return _product(b.half(108), scales - 32, codes - 4)


def _with_six_bit_scales(b: _Blocks, codes: Tensor) -> Tensor:
    def eight(start: int, nibbles: Tensor) -> Tensor:
        return tile.concat([b.bytes(start, 4) & 63, nibbles | (b.bytes(start, 4) >> 6 << 4)], 1)

    scales, minimums = eight(4, b.bytes(12, 4) & 15), eight(8, b.bytes(12, 4) >> 4)
    return _less(_product(b.half(0), scales, codes), _product(b.half(2), minimums))


def _q6_k(b: _Blocks) -> Tensor:
    codes = b.fields(0, 128, 4, 64) | (b.fields(128, 64, 2, 32) << 4)
    return _product(b.half(208), b.signed(192, 16), codes - 32)


def _tq1_0(b: _Blocks) -> Tensor:
    def digits(start: int, count: int, per_byte: int) -> Tensor:
        """A byte is a fraction of 256, whose leading ternary digits are the codes."""
        powers = tile.constant(3 ** np.arange(per_byte)[:, None], INT32)
        fractions = tile.reshape(b.bytes(start, count), (b.data.shape[0], 1, count))
        return _rows(((fractions * powers) & 255) * 3 >> 8)

    codes = tile.concat([digits(0, 32, 5), digits(32, 16, 5), digits(48, 4, 4)], 1)
    return _product(b.half(52), codes - 1)


# Both FP4 formats keep twice the E2M1 values, and halve their scales.
_TWICE_E2M1 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel()
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])


def _mxfp4(b: _Blocks) -> Tensor:
    scales = _look_up(2.0 ** np.arange(-128, 128), b.bytes(0, 1))
    return _product(scales, _look_up(_TWICE_E2M1, b.fields(1, 16, 4, 16)))


def _nvfp4(b: _Blocks) -> Tensor:
    exponents, mantissas = np.divmod(np.arange(256) % 128, 8)
    table = (mantissas + 8 * (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - 11)
    table[127] = 0  # E4M3's NaN
    return _product(_look_up(table, b.bytes(0, 4)), _look_up(_TWICE_E2M1, b.fields(4, 32, 4, 8)))


def _iq4_xs(b: _Blocks) -> Tensor:
    scales = b.fields(4, 4, 4) | (b.fields(2, 2, 2) << 4)
    return _product(b.half(0), scales - 32, _look_up(_NONLINEAR, b.fields(8, 128, 4, 16)))


def _grid(name: str, codes: Tensor) -> Tensor:
    """For each code, its vector in a codebook."""
    layout = getattr(_codebooks(), name)
    layout.init_grid()
    return _look_up(layout.grid.reshape(layout.grid_shape), codes)


def _signs(bits: Tensor) -> Tensor:
    return 1 - 2 * bits


def _even_signs(codes: Tensor) -> Tensor:
    """Eight signs from seven bits: the last one makes the product positive."""
    seven = 1 - 2 * (np.arange(128)[:, None] >> np.arange(7) & 1)
    return _look_up(np.column_stack([seven, seven.prod(1)]), codes)


def _odd(scales: Tensor, unit: float = 1) -> Tensor:
    return tile.cast(2 * scales + 1, FLOAT32) * unit


def _with_signs_and_scale(b: _Blocks, words: Tensor, unit: float, vectors: Tensor) -> Tensor:
    scales = _odd((words >> 28) & 15, unit)
    return _product(b.half(0), scales, vectors, _even_signs(_split(words, 7, 4)))


def _iq2_xxs(b: _Blocks) -> Tensor:
    vectors = _grid("IQ2_XXS", _split(b.words(2, 8, 8), 8, 4))
    return _with_signs_and_scale(b, b.words(6, 8, 8), 1 / 8, vectors)


def _iq3_xxs(b: _Blocks) -> Tensor:
    return _with_signs_and_scale(b, b.words(66, 8), 1 / 4, _grid("IQ3_XXS", b.bytes(2, 64)))


def _iq2_xs(b: _Blocks) -> Tensor:
    codes, scales = b.shorts(2, 32), _odd(b.fields(66, 8, 4), 1 / 8)
    return _product(b.half(0), scales, _grid("IQ2_XS", codes & 511), _even_signs(codes >> 9))


def _iq2_s(b: _Blocks) -> Tensor:
    vectors = _grid("IQ2_S", b.bytes(2, 32) | (b.fields(66, 8, 2) << 8))
    return _product(
        b.half(0), _odd(b.fields(74, 8, 4), 1 / 8), vectors, _signs(b.fields(34, 32, 1))
    )


def _iq3_s(b: _Blocks) -> Tensor:
    vectors = _grid("IQ3_S", b.bytes(2, 64) | (b.fields(66, 8, 1) << 8))
    return _product(b.half(0), _odd(b.fields(106, 4, 4)), vectors, _signs(b.fields(74, 32, 1)))


def _shifted_ternary(low: Tensor, high: Tensor, downward: Tensor) -> Tensor:
    shifts = tile.cast(_signs(downward), FLOAT32) * -0.125
    return _less(_grid("IQ1_S", low | (high << 8)), shifts)


def _iq1_s(b: _Blocks) -> Tensor:
    extras = b.shorts(34, 8)
    vectors = _shifted_ternary(b.bytes(2, 32), _split(extras, 3, 4), extras >> 15)
    return _product(b.half(0), _odd((extras >> 12) & 7), vectors)


def _iq1_m(b: _Blocks) -> Tensor:
    extras = b.fields(32, 16, 4)
    # The block's own scale is dealt out over the top four bits of the four words of scales.
    first, *rest = (b.bytes(49 + 2 * n, 1) >> 4 << 4 * n for n in range(4))
    vectors = _shifted_ternary(b.bytes(0, 32), extras & 7, extras >> 3)
    return _product(_as_half(sum(rest, first)), _odd(_split(b.shorts(48, 4), 3, 4)), vectors)


_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Tensor]]] = {
    "gguf:q1_0": (128, 18, lambda b: _product(b.half(0), -_signs(b.fields(2, 16, 1)))),
    "gguf:q2_0": (64, 18, lambda b: _product(b.half(0), b.fields(2, 16, 2) - 1)),
    "gguf:q4_0": (32, 18, lambda b: _product(b.half(0), b.fields(2, 16, 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: _product(b.half(0), b.fields(4, 16, 4, 16)) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b: _product(b.half(0), _five_bits(b, 2) - 16)),
    "gguf:q5_1": (32, 24, lambda b: _product(b.half(0), _five_bits(b, 4)) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b: _product(b.half(0), b.signed(2, 32))),
    "gguf:q8_1": (32, 36, lambda b: _product(b.half(0), b.signed(4, 32))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.fields(16, 128, 4, 32))),
    "gguf:q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, b.fields(48, 128, 4, 32) | b.fields(16, 32, 1, 32) << 4),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _product(b.single(0), b.signed(4, 256))),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _product(b.half(64), b.fields(0, 64, 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
    "gguf:iq1_s": (256, 50, _iq1_s),
    "gguf:iq1_m": (256, 56, _iq1_m),
    "gguf:iq2_xxs": (256, 66, _iq2_xxs),
    "gguf:iq2_xs": (256, 74, _iq2_xs),
    "gguf:iq2_s": (256, 82, _iq2_s),
    "gguf:iq3_xxs": (256, 98, _iq3_xxs),
    "gguf:iq3_s": (256, 110, _iq3_s),
    "gguf:iq4_nl": (32, 18, lambda b: b.half(0) * _look_up(_NONLINEAR, b.fields(2, 16, 4, 16))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
}
"""For each format: the values in a block, its bytes, and its decoder."""
