"""Explicit padding. PlaidML's own treatment of a read out of range corrupts memory."""

import math
from collections.abc import Mapping, Sequence

from onnx_plaidml import tile
from onnx_plaidml.tile import Index, Read, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import bounds
from onnx_plaidml.tile.integers import substitute

_LARGEST_SAFE_PRIME = 31


def in_range(read: Read, fill: t.Operand) -> Read:
    """The same cells, from a copy that is padded as far as the read reaches."""
    source = read.tensor
    cell, shifted, positions = [], [], []
    for axis, (position, size) in enumerate(zip(read.positions, source.shape, strict=True)):
        low, high = bounds(position)
        assert isinstance(low, int) and isinstance(high, int)
        if high < 0 or low >= size:
            extents = [index.extent for index in read.indexes]
            return tile.full(extents, fill, source.dtype)[read.indexes]
        if low >= 0 and high < size:
            low, high = 0, int(size) - 1
        cell.append(Index(f"p{axis}", high - low + 1))
        shifted.append(cell[-1] + low)
        positions.append(position - low)
    return tile.view(cell, source[shifted], fill)[positions]


def past_primes(axes: Sequence[Index]) -> dict[Index, Index]:
    """Longer indexes for those axes of a sum that PlaidML would lengthen itself.

    It rounds a large prime size up, and then writes past the end of the result. It also widens the
    rows of the operands, which `reshape` and `gather` go on to read as if they had not moved.
    """
    return {axis: rounded_up(axis, 8) for axis in axes if _is_large_prime(int(axis.extent))}


def padded_sum(
    axes: Sequence[Index], reads: Sequence[Read], longer: Mapping[Index, Index]
) -> Tensor:
    """The sum, computed with some indexes running on into zeros, and cut back."""
    first, *second = (
        in_range(read.tensor[[substitute(p, longer) for p in read.positions]], 0) for read in reads
    )
    term = first * second[0] if second else first
    return tile.view(axes, tile.sum_over([longer.get(axis, axis) for axis in axes], term)[axes])


def rounded_up(index: Index, step: int) -> Index:
    return Index(f"{index.name}_padded", tile.ceil_divide(index.extent, step) * step)


def _is_large_prime(n: int) -> bool:
    return n > _LARGEST_SAFE_PRIME and all(n % d for d in range(2, math.isqrt(n) + 1))
