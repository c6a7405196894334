"""Turn ONNX tensors into arrays, reading external data from inside the model's folder only."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_plaidml.dtypes import STRING, Array, DType
from onnx_plaidml.errors import Error, ModelError
from onnx_plaidml.limits import require_room


def dtype_of(element_type: int) -> DType:
    """The dtype for an ONNX element type number."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise ModelError(f"{element_type} is not an element type that this onnx knows") from None


@dataclass(frozen=True)
class TensorReader:
    folder: Path | None = None
    """Where external data is, if that is known."""
    blob_folder: Path | None = None
    """Where the model's file really is. The Hugging Face cache links every file into one folder."""

    def dense(self, tensor: onnx.TensorProto) -> Array:
        """A read-only array that shares no memory with the proto."""
        dtype = dtype_of(tensor.data_type)
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("its shape has a negative size")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor = self.with_data(tensor)
            array = np.asarray(numpy_helper.to_array(tensor), dtype)
        except Error:
            raise
        except (ValueError, TypeError, OSError) as error:
            raise ModelError(f"tensor {tensor.name!r} cannot be read: {error}") from error
        array.flags.writeable = False
        return array

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, cells, shape = self.dense(tensor.values), self.dense(tensor.indices), tensor.dims
        limits = np.array(shape if cells.ndim == 2 else math.prod(shape))
        try:
            if ((cells < 0) | (cells >= limits)).any():
                raise ValueError("an index is outside its shape")
            require_room(shape, values.dtype)
            array = np.full(shape, "" if values.dtype == STRING else 0, values.dtype)
            offsets = np.ravel_multi_index(tuple(cells.T), shape) if cells.ndim == 2 else cells
            array.reshape(-1)[offsets] = values
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            kind = type(error) if isinstance(error, Error) else ModelError
            raise kind(f"sparse tensor {tensor.values.name!r}: {error}") from error
        return array

    def with_data(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """A copy of an external tensor that holds its data."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._locate(tensor.name, entries.get("location", ""))
        offset = int(entries.get("offset", 0))
        available = path.stat().st_size - offset
        length = int(entries.get("length", available))
        if offset < 0 or not 0 <= length <= available:
            raise ModelError(
                f"external data file {str(path)!r} is too short for tensor {tensor.name!r}; "
                "was its download cut off?"
            )
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        return onnx.TensorProto(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
        )

    def _locate(self, name: str, location: str) -> Path:
        if self.folder is None:
            raise ModelError(
                f"tensor {name!r} is in the external file {location!r}; give the model's path, "
                "or the folder as external_data_dir"
            )
        path = (self.folder / location).resolve()
        climbs = Path(location).anchor or ".." in Path(location).parts
        inside = path.is_relative_to(self.folder.resolve()) or path.parent == self.blob_folder
        if climbs or not inside:
            raise ModelError(
                f"tensor {name!r} names the external file {location!r}, "
                "which is outside the model's folder"
            )
        if not path.is_file():
            raise ModelError(f"external data file {str(path)!r} for tensor {name!r} is missing")
        return path
