"""Turn ONNX tensors into arrays."""

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from onnx_plaidml import blobs
from onnx_plaidml.dtypes import BOOL, STRING, UINT8, Array, DType, is_integer
from onnx_plaidml.errors import Error, ModelError
from onnx_plaidml.graph.external_data import read_external
from onnx_plaidml.graph.file_parts import SharedFile
from onnx_plaidml.graph.wire import Outline
from onnx_plaidml.limits import require_room


def dtype_of(element_type: int) -> DType:
    """The dtype for an ONNX element type number."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise ModelError(f"{element_type} is not an element type that this onnx knows") from None


def bit_width(dtype: DType) -> int:
    """Of one value in a file, where those narrower than a byte are packed."""
    if dtype.itemsize > 1 or dtype == BOOL:
        return 8 * dtype.itemsize
    return (ml_dtypes.finfo if "float" in dtype.name else ml_dtypes.iinfo)(dtype).bits


@dataclass(frozen=True)
class TensorReader:
    folder: Path | None = None
    """Where external data is, if that is known."""
    real_folder: Path | None = None
    """Where the model's file really is, if it is a link."""
    keeps: bool = False
    """Whether large tensors become blobs, which suits those that are held for long."""
    outlined: tuple[Outline, SharedFile] | None = None
    """Set if the tensors are those of an outline."""

    def dense(self, tensor: onnx.TensorProto) -> Array:
        """A read-only array that shares no memory with the proto."""
        with _reading(tensor):
            dtype = dtype_of(tensor.data_type)
            size = _stored_size(tensor.dims, dtype)
            is_kept = self.keeps and bit_width(dtype) >= 8 and dtype != BOOL  # else it is unpacked
            if raw := tensor.raw_data:  # each use of the field makes a copy
                array = _from_bytes(self._raw(raw, is_kept), size, tensor)
            elif tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = _from_bytes(self._external(tensor, is_kept), size, tensor)
            else:
                array = _from_lists(tensor, size, dtype)
            array = self._kept(array)
        array.flags.writeable = False
        return array

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, cells = self.dense(tensor.values), self.dense(tensor.indices)
        shape = tuple(tensor.dims)
        with _reading(tensor.values):
            _stored_size(shape, values.dtype)
            require_room(shape, values.dtype)
            layouts = (values.size,), (values.size, len(shape))
            if values.ndim != 1 or cells.shape not in layouts or not is_integer(cells.dtype):
                raise ModelError("it needs a vector of values, and an integer index for each")
            array = np.full(shape, "" if values.dtype == STRING else 0, values.dtype)
            if ((cells < 0) | (cells >= (shape if cells.ndim == 2 else array.size))).any():
                raise ModelError("an index is outside its shape")
            offsets = np.ravel_multi_index(tuple(cells.T), shape) if cells.ndim == 2 else cells
            array.reshape(-1)[offsets] = values
        return self._kept(array)

    def with_data(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """A copy of an external tensor that holds its data."""
        with _reading(tensor):
            loaded = _holding(self._external(tensor), tensor)
        with contextlib.suppress(ValueError):  # a name that is not UTF-8
            loaded.name = tensor.name
        return loaded

    def _kept(self, array: Array) -> Array:
        return blobs.kept(array) if self.keeps else array

    def _raw(self, raw_data: bytes, is_kept: bool) -> Array:
        if self.outlined and (where := self.outlined[0].range_of(raw_data)):
            return self.outlined[1].part(*where, is_kept)
        return np.frombuffer(raw_data, UINT8)

    def _external(self, tensor: onnx.TensorProto, is_kept: bool = False) -> Array:
        dtype = dtype_of(tensor.data_type)
        require_room(tensor.dims, dtype)
        return read_external(
            tensor, _stored_size(tensor.dims, dtype), self.folder, self.real_folder, is_kept
        )


@contextlib.contextmanager
def _reading(tensor: onnx.TensorProto) -> Iterator[None]:
    try:
        yield
    except (Error, ValueError, TypeError) as error:  # NumPy refuses some shapes
        kind = type(error) if isinstance(error, Error) else ModelError
        raise kind(f"tensor {tensor.name!r} cannot be read: {error}") from error


def _stored_size(shape: Sequence[int], dtype: DType) -> int:
    if min(shape, default=0) < 0:
        raise ModelError(f"its shape {list(shape)} has a negative size")
    return (math.prod(shape) * bit_width(dtype) + 7) // 8


def _from_bytes(data: Array, size: int, tensor: onnx.TensorProto) -> Array:
    """The bytes themselves, unless they have to be unpacked."""
    dtype = dtype_of(tensor.data_type)
    if dtype == STRING:
        raise ModelError("strings cannot be stored as raw bytes")
    if data.size != size:
        raise ModelError(f"its shape needs {size:,} bytes, but it has {data.size:,}")
    if bit_width(dtype) < 8 or sys.byteorder == "big":
        return np.asarray(numpy_helper.to_array(_holding(data, tensor)), dtype)
    # Kernels rely on a bool being 0 or 1.
    return (data != 0 if dtype == BOOL else data.view(dtype)).reshape(tensor.dims)


def _from_lists(tensor: onnx.TensorProto, size: int, dtype: DType) -> Array:
    values = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
    count = math.prod(tensor.dims) * (2 if dtype.kind == "c" else 1)
    fewest = size if bit_width(dtype) < 8 else count
    if not fewest <= len(values) <= count:
        raise ModelError(f"its shape needs {fewest:,} values, but it has {len(values):,}")
    if dtype == STRING:
        texts = (value.decode(errors="surrogateescape") for value in values)
        return np.fromiter(texts, STRING, count).reshape(tensor.dims)
    if not count:
        return np.empty(tensor.dims, dtype)
    array = np.asarray(numpy_helper.to_array(tensor), dtype)
    return np.asarray(array.view(UINT8) != 0) if dtype == BOOL else array


def _holding(data: Array, tensor: onnx.TensorProto) -> onnx.TensorProto:
    return onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
