"""Memory that kernels work in."""

import ctypes

from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.runtime.host_arrays import aligned_bytes


class Block:
    """Bytes, and where they are."""

    __slots__ = ("address", "cells", "size")

    def __init__(self, cells: Array) -> None:
        self.cells, self.size = cells, cells.size
        if cells.flags.writeable and cells.size:  # several times quicker
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(cells))  # type: ignore[arg-type]
        else:
            self.address = cells.ctypes.data

    @staticmethod
    def zeros(size: int) -> "Block":
        block = Block(aligned_bytes(size))
        block.cells.fill(0)
        return block

    @property
    def words(self) -> Array:
        return self.cells.view("int64")
