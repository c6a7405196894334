"""Map a file for reading without keeping it open.

Python's own mapping holds a descriptor, and a model has more tensors than a process may have those.
"""

import ctypes
import functools
import mmap
import os
import sys
from typing import Any, TypeVar

import numpy as np

M = TypeVar("M", bound=mmap.mmap)

_MAP_FIXED = 0x10


def mapped(kind: type[M], descriptor: int, size: int) -> M:
    """The first `size` bytes of a file, which may then be closed. Raises OSError."""
    if sys.platform == "win32":
        return kind(descriptor, size, access=mmap.ACCESS_READ)
    # The file takes the place of an anonymous mapping, which Python unmaps when it is dropped.
    mapping = kind(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    start = address_of(mapping)
    if _mmap()(start, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != start:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return mapping


def address_of(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def drop_pages(mapping: mmap.mmap) -> None:
    """Take a file's pages out of this process's memory. They come back when they are read."""
    if sys.platform != "win32":
        mapping.madvise(mmap.MADV_DONTNEED)


@functools.cache
def _mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    function.restype = ctypes.c_void_p
    return function
