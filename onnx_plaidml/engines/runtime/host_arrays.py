"""Arrays as the bytes that drivers take."""

import numpy as np

from onnx_plaidml.dtypes import Array

ALIGNMENT = 128
"""That of OpenCL's widest type, and of the longest cache lines."""


def as_bytes(array: Array) -> Array:
    """The buffer protocol does not know ml_dtypes' types."""
    return array.reshape(-1).view(np.uint8)


def aligned_bytes(size: int, alignment: int = ALIGNMENT) -> Array:
    block = np.empty(size + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size]
