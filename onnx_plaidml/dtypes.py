"""Element types. A type is a NumPy dtype; ml_dtypes supplies those that NumPy lacks."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)


def is_float(dtype: DType) -> bool:
    """Whether Tile does floating-point arithmetic on this type."""
    return dtype in (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)


def is_integer(dtype: DType) -> bool:
    """Whether this is an integer type of 8 to 64 bits."""
    return issubclass(dtype.type, np.integer)


def is_arithmetic(dtype: DType) -> bool:
    """Whether Tile computes with this type. Any other can only be moved or bit-cast."""
    return dtype == BOOL or is_integer(dtype) or is_float(dtype)


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is carried out."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def unsigned_like(dtype: DType) -> DType:
    """The unsigned integer type with the same number of bytes."""
    return np.dtype(f"u{dtype.itemsize}")


def lowest(dtype: DType) -> float:
    """The value that no other of this type is below."""
    if is_float(dtype):
        return -np.inf
    return False if dtype == BOOL else np.iinfo(dtype).min


def highest(dtype: DType) -> float:
    """The value that no other of this type is above."""
    if is_float(dtype):
        return np.inf
    return True if dtype == BOOL else np.iinfo(dtype).max


def name_of(dtype: DType) -> str:
    """The type's name in messages."""
    return "string" if dtype == STRING else dtype.name
