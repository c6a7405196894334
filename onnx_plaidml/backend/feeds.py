"""Check what a caller feeds to a run, and bring it into the form that the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.backend.arrays import as_array
from onnx_plaidml.engines.device_tensor import DeviceTensor, GivenUp, on_host
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Graph, ValueInfo
from onnx_plaidml.plan.declared import binds, require_shape

_MAPPINGS = (dict, Mapping)  # the first is much quicker to recognise


class Feeder:
    def __init__(self, graph: Graph, check_dimensions: bool = True) -> None:
        self._declared = {info.name: info for info in graph.inputs}
        self.required = tuple(info for info in graph.inputs if info.name not in graph.initializers)
        self._shared = _shared_dimensions(self.required) if check_dimensions else {}

    def feeds(self, inputs: Any) -> dict[str, Any]:
        named = inputs if isinstance(inputs, _MAPPINGS) else self._name(inputs)
        for name in named:
            if name not in self._declared:
                raise InputError(f"the model has no input {name!r}; {self._expectation()}")
        feeds = {}
        for name, value in named.items():
            feeds[name] = _conform(self._declared[name], value)
        for info in self.required:
            if info.name not in feeds:
                if info.containers[:1] != ("optional",):
                    raise InputError(f"input {info.name!r} is missing; {self._expectation()}")
                feeds[info.name] = None
        if self._shared:
            self._check_dimensions(feeds)
        return feeds

    def _check_dimensions(self, feeds: Mapping[str, Any]) -> None:
        for dimension, places in self._shared.items():
            sizes = [(name, axis, feeds[name].shape[axis]) for name, axis in places]
            first, first_axis, expected = sizes[0]
            for name, axis, size in sizes:
                if size != expected:
                    raise InputError(
                        f"the inputs disagree: {dimension!r} is {expected} in input {first!r} "
                        f"(axis {first_axis}) but {size} in input {name!r} (axis {axis}). If the "
                        "model has one name for unrelated sizes, use check_dimensions=False"
                    )

    def _name(self, inputs: Any) -> dict[str, Any]:
        values = inputs if isinstance(inputs, list | tuple) else [] if inputs is None else [inputs]
        if len(self.required) == 1 and _is_nested_list_for(self.required[0], values):
            values = [values]
        for infos in (self.required, self._declared.values()):
            if len(values) == len(infos):
                return {info.name: value for info, value in zip(infos, values, strict=True)}
        raise InputError(f"{len(values)} input(s) came, but {self._expectation()}")

    def _expectation(self) -> str:
        return f"the model takes {len(self.required)}: {[info.name for info in self.required]}"


def _shared_dimensions(inputs: Sequence[ValueInfo]) -> dict[str, list[tuple[str, int]]]:
    """For each dimension that several axes have, their inputs and numbers."""
    places: dict[str, list[tuple[str, int]]] = {}
    for info in inputs:
        for axis, dimension in enumerate(() if info.containers else info.shape or ()):
            if binds(dimension):
                places.setdefault(dimension, []).append((info.name, axis))
    return {dimension: axes for dimension, axes in places.items() if len(axes) > 1}


def _is_nested_list_for(info: ValueInfo, values: Any) -> bool:
    """Whether a list is the tensor itself. A list of inputs is one level deeper."""
    depth = 0
    while isinstance(values, list | tuple) and values and depth <= len(info.shape or ()):
        values, depth = values[0], depth + 1
    is_number = type(values) in (bool, int, float)
    return is_number and not info.containers and depth == len(info.shape or ())


def _conform(info: ValueInfo, value: Any) -> Any:
    if not info.containers:
        if type(value) is np.ndarray:
            is_ready = not value.dtype.hasobject and value.dtype is info.dtype
        elif type(value) is GivenUp:
            raise InputError(f"input {info.name!r}: {GivenUp.COMPLAINT}")
        else:
            is_ready = isinstance(value, DeviceTensor) and (
                info.dtype is None or info.dtype == value.dtype
            )
        array = value if is_ready else as_array(info.name, value, info.dtype)
        require_shape(info, array.shape)
        return array
    inner = info._replace(containers=info.containers[1:])
    if info.containers[0] == "optional":
        return None if value is None else on_host(_conform(inner, value))
    if not isinstance(value, list | tuple):
        raise InputError(f"input {info.name!r} must be a list, but is {type(value).__name__}")
    # The tensors of a sequence may differ in shape, whatever the model declares.
    return [on_host(_conform(inner._replace(shape=None), item)) for item in value]
