"""The OpenCL library that pyopencl calls. In its wheels for Linux that is a private copy."""

import ctypes
import os
import sys
from pathlib import Path


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def address_of(function: str) -> int:
    """Raises OSError if there is no such function."""
    from pyopencl import _cl

    # The dynamic linker looks in a preloaded library first, and then in the module's own.
    for library in ["OpenCL.dll"] if sys.platform == "win32" else [None, _cl.__file__]:
        if found := getattr(ctypes.CDLL(library), function, None):
            return ctypes.cast(found, ctypes.c_void_p).value or 0
    raise OSError(f"pyopencl's OpenCL library has no {function}")


def file() -> Path:
    """Only where there is `dladdr`. Asking starts no driver."""
    info, address = _SymbolInfo(), ctypes.c_void_p(address_of("clGetPlatformIDs"))
    if not ctypes.CDLL(None).dladdr(address, ctypes.byref(info)):
        raise OSError("pyopencl's OpenCL library has no file")
    return Path(os.fsdecode(info.file))
