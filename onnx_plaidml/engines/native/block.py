"""Memory that kernels work in."""

from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.runtime.host_arrays import address_of, aligned_bytes


class Block:
    """Bytes, and where they are."""

    __slots__ = ("address", "cells", "size")

    def __init__(self, cells: Array) -> None:
        self.cells, self.size, self.address = cells, cells.nbytes, address_of(cells)

    @staticmethod
    def zeros(size: int) -> "Block":
        block = Block(aligned_bytes(size))
        block.cells.fill(0)
        return block

    @property
    def words(self) -> Array:
        return self.cells.view("int64")
