"""Tensors that stay where the device can read them."""

from typing import Any, Self

import numpy as np

from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.errors import InputError


class DeviceTensor:
    """A result that was left on the device, and never changes. Any run accepts it as an input.

    `numpy.asarray(tensor)` gives a copy on the host.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a device tensor can only be copied to the host")
        return np.asarray(self._download(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldArray, (self._download(),)

    def __repr__(self) -> str:
        return f"<DeviceTensor {self.dtype.name}{list(self.shape)}>"

    def hand_over(self) -> Self:
        """A tensor that has this one's memory. This one is given up."""
        heir = object.__new__(type(self))
        heir.__dict__, self.__class__ = self.__dict__, GivenUp  # type: ignore[assignment]
        self.__dict__ = {"shape": heir.shape, "dtype": heir.dtype}
        return heir

    def _download(self) -> Array:
        raise NotImplementedError


class GivenUp(DeviceTensor):
    """What is left of a tensor that the caller gave up."""

    COMPLAINT = "the tensor was given up to a run, so use that run's output instead"

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, given up>"

    def _download(self) -> Array:
        raise InputError(self.COMPLAINT)


class HeldArray(DeviceTensor):
    """A device tensor in host memory. Nothing else may write to its array."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.shape, array.dtype)
        self.array = array

    def _download(self) -> Array:
        return self.array.copy()


def on_host(value: Any) -> Any:
    """A device tensor as an array that must not be written to. Any other value as it is."""
    if not isinstance(value, DeviceTensor):
        return value
    return value.array if isinstance(value, HeldArray) else np.asarray(value)
