"""Arrays as the bytes that drivers take."""

import ctypes

import numpy as np

from onnx_plaidml.dtypes import Array

ALIGNMENT = 128
"""That of OpenCL's widest type, and of the longest cache lines."""
_HUGE_PAGE = 2 * 1024 * 1024


def as_bytes(array: Array) -> Array:
    """The buffer protocol does not know ml_dtypes' types."""
    return array.reshape(-1).view(np.uint8)


def address_of(cells: Array) -> int:
    try:  # several times quicker
        return ctypes.addressof(ctypes.c_char.from_buffer(cells))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # read-only, empty, or of a type of ml_dtypes
        return cells.ctypes.data


def result_bytes(size: int) -> Array:
    """A large result is new memory in most runs, and small pages at its ends would fault often."""
    if size < 4 * _HUGE_PAGE:
        return aligned_bytes(size)
    return aligned_bytes(size + -size % _HUGE_PAGE, _HUGE_PAGE)[:size]


def aligned_bytes(size: int, alignment: int = ALIGNMENT) -> Array:
    block = np.empty(size + alignment, np.uint8)
    start = -address_of(block) % alignment
    return block[start : start + size]
