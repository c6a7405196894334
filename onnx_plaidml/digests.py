"""A name for a value that follows from all that it holds, and is the same in every process."""

import dataclasses
import enum
import functools
import hashlib
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_plaidml import blobs
from onnx_plaidml.dtypes import Array

_FEW = 64
_PLAIN = frozenset({str, int, bool, bytes, type(None)})


def digest(value: Any) -> str:
    """For numbers, text, arrays, types, collections and dataclasses. Raises TypeError otherwise."""
    return hashlib.sha256(repr(_plain(value)).encode()).hexdigest()


def without_repeats(array: Array) -> Array:
    """The cells that a broadcast really has."""
    if all(array.strides) or not array.size:
        return array
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


@functools.singledispatch
def parts_of(value: Any) -> Any:
    """A class that is no dataclass can register what tells its objects apart."""
    kind: Any = type(value)
    return [getattr(value, name) for name in _field_names(kind)]


def _plain(value: Any) -> Any:
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if kind is tuple or kind is list:
        if len(value) > _FEW and set(map(type, value)) == {float}:  # such as a forest's thresholds
            return "floats", hashlib.sha256(np.array(value).data).hexdigest()
        return [item if type(item) in _PLAIN else _plain(item) for item in value]
    if kind is float:
        return "float", struct.pack("d", value)
    if kind is dict or isinstance(value, Mapping):
        return "dict", [(_plain(key), _plain(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return "set", sorted(repr(_plain(item)) for item in value)
    if isinstance(value, np.ndarray):
        return "array", _plain(value.dtype), value.shape, _contents(value)
    if isinstance(value, np.dtype):
        return "dtype", value.name, value.str  # the classes of long and long long differ
    if isinstance(value, np.generic):
        return "scalar", _plain(np.asarray(value))
    if isinstance(value, enum.Enum):
        parts: Any = value.name
    else:
        parts = tuple(value) if isinstance(value, tuple) else parts_of(value)
    return kind.__module__, kind.__qualname__, _plain(parts)


def _contents(array: Array) -> Any:
    """The same whether the array is in a blob or not, unless it is a large part of one."""
    if not array.size:
        return None
    cells, blob = without_repeats(array), blobs.blob_of(array)
    if array.dtype.hasobject:
        return cells.shape, _plain(cells.ravel().tolist())
    if blob is None or cells.nbytes < blobs.SMALLEST:
        return cells.shape, hashlib.sha256(cells.tobytes()).hexdigest()
    if cells.flags.c_contiguous and cells.nbytes == blob.cells.size:
        return cells.shape, blob.name
    return blob.name, blob.offset_of(array), array.strides
