"""OrtValue: a tensor in host memory or on the device, or a sequence."""

import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnx

from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.device_tensor import DeviceTensor, HeldArray
from onnx_plaidml.errors import InputError, UnsupportedError
from onnx_plaidml.graph import maps
from onnx_plaidml.session.signature import type_name, type_number

HOST = "cpu"
_BY_ADDRESS = weakref.WeakValueDictionary[int, "OrtValue"]()


class OrtValue:
    """One on the host shares its array's memory. Under any other device's name it stays wherever
    the session runs."""

    def __init__(self, contents: Any, device_type: str = HOST) -> None:
        self._contents, self._device_type = contents, device_type.lower()

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = HOST, device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        array = np.asarray(numpy_obj, order="C")
        return cls(array if device_type.lower() == HOST else HeldArray(array.copy()), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        dtype = dtype_for(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InputError(f"cells of {data.dtype.name} cannot be taken for {dtype.name}")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = HOST,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        array = np.zeros(shape, dtype_for(element_type))
        return cls(array if device_type.lower() == HOST else HeldArray(array), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        try:
            return cls(np.from_dlpack(data))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise UnsupportedError(f"only a tensor on the CPU can be shared: {error}") from error

    def numpy(self) -> Array:
        return np.asarray(self._tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._tensor, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def element_type(self) -> int:
        return type_number(self._tensor.dtype)

    def data_type(self) -> str:
        contents, containers = self._contents, []
        if isinstance(contents, list):
            contents, containers = next(iter(contents), None), ["sequence"]
        if isinstance(contents, dict):
            containers.append(maps.BY_TEXT if str in map(type, contents) else maps.BY_NUMBER)
            return type_name(getattr(contents, "dtype", np.dtype(np.float32)), containers)
        return type_name(getattr(contents, "dtype", None), containers)

    def tensor_size_in_bytes(self) -> int:
        return int(np.prod(self._tensor.shape)) * self._tensor.dtype.itemsize

    def device_name(self) -> str:
        return self._device_type

    def data_ptr(self) -> int:
        """For a tensor on the device, this is a name that only an IOBinding understands."""
        if isinstance(self._tensor, np.ndarray):
            return int(self._tensor.ctypes.data)
        _BY_ADDRESS[id(self)] = self
        return id(self)

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, np.ndarray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list) and dict not in map(type, self._contents)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        old, new = self._tensor, contents_of(data)
        if (getattr(new, "shape", None), getattr(new, "dtype", None)) != (old.shape, old.dtype):
            found = f"{new.dtype.name}{list(new.shape)}" if hasattr(new, "dtype") else repr(new)
            raise InputError(f"a value of {old.dtype.name}{list(old.shape)} cannot take {found}")
        if isinstance(old, np.ndarray):
            old[...] = np.asarray(new)
        else:
            self._contents = new if isinstance(new, DeviceTensor) else HeldArray(np.array(new))

    @property
    def _tensor(self) -> Array | DeviceTensor:
        if not self.is_tensor():
            raise InputError(f"the value is {self.data_type()}, not a tensor")
        return self._contents


def contents_of(value: Any) -> Any:
    """What is in one of our values or of onnxruntime's own. Anything else stays as it is."""
    if isinstance(value, OrtValue):
        return value._contents
    if isinstance(value, list):
        return list(map(contents_of, value))
    return value.numpy() if type(value).__name__ == "OrtValue" else value


def named_by(address: int) -> OrtValue | None:
    """The value on the device whose `data_ptr` that is."""
    return _BY_ADDRESS.get(address)


def dtype_for(element_type: Any) -> DType:
    """From NumPy's type or ONNX's number."""
    try:
        if isinstance(element_type, int):
            return onnx.helper.tensor_dtype_to_np_dtype(element_type)
        return np.dtype(element_type)
    except (KeyError, TypeError):
        raise InputError(f"{element_type!r} is no element type") from None
