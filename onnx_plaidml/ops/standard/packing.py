"""Pack and Unpack: small codes stored end to end in words."""

import math
from dataclasses import dataclass

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import UINT8, UINT32, UINT64, DType
from onnx_plaidml.graph import dtype_of
from onnx_plaidml.ops.common.checks import axis_of, only, require
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.reductions import sum_along
from onnx_plaidml.tile import Function, Index, Shape, Size, Tensor


@dataclass(frozen=True)
class _Groups:
    """Each run of `size` codes is stored as one number, whose digits they are."""

    radix: int
    size: int

    @property
    def bits(self) -> int:
        return (self.radix**self.size - 1).bit_length()

    @property
    def dtype(self) -> DType:
        return UINT32 if self.bits <= 32 else UINT64

    @property
    def place_values(self) -> Tensor:
        return tile.constant([self.radix**place for place in range(self.size)], self.dtype)

    def words_for(self, codes: Size, word: DType) -> Size:
        return tile.ceil_divide(tile.ceil_divide(codes, self.size) * self.bits, 8 * word.itemsize)


@operator("Pack", since=29)
def pack(
    x: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    radix: int | None = None,
) -> Tensor:
    groups, axis, word = (
        _groups(bits, radix, group_size),
        axis_of(axis, x.rank),
        dtype_of(output_type),
    )
    require(x.dtype == UINT8, f"the codes are {x.dtype}; expected uint8")
    require(word in (UINT8, UINT32), f"output_type is {word}; expected uint8 or uint32")
    digits = _in_runs(tile.cast(tile.move_axis(x, axis, x.rank - 1), groups.dtype), groups.size)
    numbers = _sum_last(digits * groups.place_values)
    words = _resplit(numbers, groups.bits, 8 * word.itemsize, groups.words_for(x.shape[axis], word))
    return tile.move_axis(tile.cast(words, word), x.rank - 1, axis)


@operator("Unpack", since=29, sizes=["count"])
def unpack(
    x: Tensor,
    count: Shape,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Tensor:
    groups, axis = _groups(bits, radix, group_size), axis_of(axis, x.rank)
    require(x.dtype in (UINT8, UINT32), f"the words are {x.dtype}; expected uint8 or uint32")
    length = only("count", count)
    require(length >= 0, "count is negative")
    fits = tile.same(x.shape[axis], groups.words_for(length, x.dtype))
    require(fits, f"{tile.describe(x.shape)} words do not hold {tile.describe(count)} codes")
    words = tile.cast(tile.move_axis(x, axis, x.rank - 1), groups.dtype)
    numbers = _resplit(
        words, 8 * x.dtype.itemsize, groups.bits, tile.ceil_divide(length, groups.size)
    )
    shifted = tile.reshape(numbers, (*numbers.shape, 1)) / groups.place_values
    codes = _joined(tile.apply(Function.REM, shifted, groups.radix), length)
    return tile.move_axis(tile.cast(codes, UINT8), x.rank - 1, axis)


def _groups(bits: int | None, radix: int | None, size: int | None) -> _Groups:
    spelling = "give either bits, or both radix and group_size"
    if bits is not None:
        require(radix is None and size is None, spelling)
        require(1 <= bits <= 8, f"bits is {bits}; expected 1 to 8")
        return _Groups(2**bits, 1)
    require(radix is not None and size is not None, spelling)
    assert radix is not None and size is not None
    require(2 <= radix <= 256, f"radix is {radix}; expected 2 to 256")
    require(1 <= size < 63 and radix**size < 2**63, f"{size} digits in radix {radix} are no int64")
    return _Groups(radix, size)


def _resplit(fields: Tensor, old_bits: int, new_bits: int, count: Size) -> Tensor:
    """Read each row of `old_bits`-wide fields as a stream of bits, and cut it anew."""
    # The two cuts line up once in each period, so the tables need to cover only one.
    period = math.lcm(old_bits, new_bits)
    starts = np.arange(0, period, new_bits)[:, None]
    sources = starts // old_bits + np.arange(
        (starts % old_bits + new_bits - 1).max() // old_bits + 1
    )
    offsets = sources * old_bits - starts
    pieces = tile.take(_in_runs(fields, period // old_bits), tile.constant(sources), fields.rank)
    left, right = (tile.constant(np.maximum(n, 0), fields.dtype) for n in (offsets, -offsets))
    return _joined(_sum_last(((pieces << left) >> right) & (2**new_bits - 1)), count)


def _in_runs(x: Tensor, length: int) -> Tensor:
    """Cut the last axis into runs, and fill the last run with zeros."""
    rows = tile.indexes("i", x.shape[:-1])
    run, place = Index("run", tile.ceil_divide(x.shape[-1], length)), Index("place", length)
    return tile.view((*rows, run, place), x[*rows, run * length + place], fill=0)


def _joined(runs: Tensor, count: Size) -> Tensor:
    """The first `count` cells of the last two axes."""
    rows = tile.reshape(runs, (*runs.shape[:-2], runs.shape[-2] * runs.shape[-1]))
    return tile.narrow(rows, rows.rank - 1, 0, count)


def _sum_last(x: Tensor) -> Tensor:
    return sum_along(x, [x.rank - 1], keep_axes=False)
