"""Explicit padding. PlaidML's own treatment of a read out of range corrupts memory."""

from onnx_plaidml import tile
from onnx_plaidml.tile import Index, Read
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import bounds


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
