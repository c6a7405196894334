"""IOBinding: a run's inputs and outputs, tied to memory beforehand."""

import ctypes
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.backend.rep import no_such
from onnx_plaidml.engines.device_tensor import DeviceTensor
from onnx_plaidml.errors import InputError, UnsupportedError
from onnx_plaidml.session.values import HOST, OrtValue, contents_of, dtype_for, named_by


class IOBinding:
    def __init__(self, session: Any) -> None:
        inputs = *session.get_inputs(), *session.get_overridable_initializers()
        self._input_names = {each.name for each in inputs}
        self._output_names = {each.name for each in session.get_outputs()}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}
        """A value to fill, or the name of the device on which each run makes a new one."""
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[_known("input", name, self._input_names)] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, _at(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._outputs[_known("output", name, self._output_names)] = ortvalue
        self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = HOST,
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[_known("output", name, self._output_names)] = device_type.lower()
            self._results[name] = OrtValue(None, device_type)
        elif element_type is None or shape is None:
            raise InputError("an output with a buffer_ptr needs its element_type and shape")
        else:
            self.bind_ortvalue_output(name, _at(device_type, element_type, shape, buffer_ptr))

    def get_outputs(self) -> list[Any]:
        """In the order of their binding."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = map(contents_of, self._results.values())
        return [np.array(x) if isinstance(x, np.ndarray | DeviceTensor) else x for x in contents]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect, since a run waits for its copies."""

    synchronize_outputs = synchronize_inputs

    @property
    def _keeps_on_device(self) -> bool:
        places = (x if isinstance(x, str) else x.device_name() for x in self._outputs.values())
        return any(place.lower() != HOST for place in places)

    def _take(self, results: Sequence[Any]) -> None:
        for (name, place), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(place, str):
                is_due = place == HOST and isinstance(result, DeviceTensor)
                self._results[name] = OrtValue(np.asarray(result) if is_due else result, place)
                continue
            try:
                place.update_inplace(result if isinstance(place, OrtValue) else np.asarray(result))
            except InputError as error:
                raise InputError(f"output {name!r} does not fit its binding: {error}") from None


def _known(kind: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise InputError(no_such(kind, name, names))
    return name


def _at(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    dtype, shape = dtype_for(element_type), list(map(int, shape))
    if value := named_by(address):
        if (value.shape(), contents_of(value).dtype) != (shape, dtype):
            raise UnsupportedError(
                "a tensor on the device is bound only with its own shape and type"
            )
        return value
    if device_type.lower() != HOST:
        raise UnsupportedError(
            f"another library's {device_type} memory cannot be bound; bind a tensor on the CPU, "
            "or an OrtValue"
        )
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or min(shape, default=0) < 0 or (size and not address):
        raise InputError(f"{dtype.name}{shape} cannot be bound at the address {address}")
    cells = (ctypes.c_byte * size).from_address(address) if size else bytearray()
    return OrtValue(np.frombuffer(memoryview(cells), dtype).reshape(shape))
