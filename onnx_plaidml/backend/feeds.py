"""Check what a caller feeds to a run, and bring it into the form that the model declares."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.backend.arrays import as_array
from onnx_plaidml.dtypes import INT64, STRING
from onnx_plaidml.engines.device_tensor import DeviceTensor, GivenUp, on_host
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Graph, ValueInfo, maps
from onnx_plaidml.plan.declared import binds, require_shape

_MAPPINGS = (dict, Mapping)  # the first is much quicker to recognise
_FORM = operator.attrgetter("dtype", "shape")
_FEWEST_TWINS = 4


class Feeder:
    def __init__(self, graph: Graph, check_dimensions: bool = True) -> None:
        self._declared = {info.name: info for info in graph.inputs}
        self.required = tuple(info for info in graph.inputs if info.name not in graph.initializers)
        self.overridable = tuple(info for info in graph.inputs if info.name in graph.initializers)
        self._shared = _shared_dimensions(self.required) if check_dimensions else {}
        twins: dict[Any, list[str]] = {}
        for info in self.required:
            if not info.containers and info.dtype is not None and not info.dtype.hasobject:
                twins.setdefault((info.dtype, info.shape), []).append(info.name)
        self._twins = [names for names in twins.values() if len(names) >= _FEWEST_TWINS]
        """Inputs that are declared alike, such as a decoder's caches."""
        later = {name for names in self._twins for name in names[1:]}
        self._shared_by_leaders = {
            dimension: [place for place in places if place[0] not in later]
            for dimension, places in self._shared.items()
        }

    def feeds(self, inputs: Any) -> dict[str, Any]:
        named = inputs if isinstance(inputs, _MAPPINGS) else self._name(inputs)
        if not named.keys() <= self._declared.keys():
            name = next(name for name in named if name not in self._declared)
            raise InputError(f"the model has no input {name!r}; {self._expectation()}")
        feeds = self._alike(named) if self._twins else {}
        shared = self._shared_by_leaders if feeds else self._shared
        for name, value in named.items():
            if name not in feeds:
                feeds[name] = _conform(self._declared[name], value)
        for info in self.required if len(feeds) < len(self._declared) else ():
            if info.name not in feeds:
                if info.containers[:1] != ("optional",):
                    raise InputError(f"input {info.name!r} is missing; {self._expectation()}")
                feeds[info.name] = None
        if shared:
            self._check_dimensions(feeds, shared)
        return feeds

    def _alike(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """All twins, if each is fed like the first, which then stands for them in every check."""
        feeds: dict[str, Any] = {}
        for names in self._twins:
            values = list(map(named.get, names))
            first = values[0]
            is_tensor = type(first) is np.ndarray or isinstance(first, DeviceTensor)
            if not is_tensor or len(set(map(type, values))) > 1:
                return {}
            if len(set(map(_FORM, values))) > 1:
                return {}
            if _conform(self._declared[names[0]], first) is not first:
                return {}
            feeds.update(zip(names, values, strict=True))
        return feeds

    @staticmethod
    def _check_dimensions(
        feeds: Mapping[str, Any], shared: Mapping[str, Sequence[tuple[str, int]]]
    ) -> None:
        for dimension, places in shared.items():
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
    if info.containers[0] != "sequence":
        return _as_map(info, value)
    if not isinstance(value, list | tuple):
        raise InputError(f"input {info.name!r} must be a list, but is {type(value).__name__}")
    # The tensors of a sequence may differ in shape, whatever the model declares.
    return [on_host(_conform(inner._replace(shape=None), item)) for item in value]


def _as_map(info: ValueInfo, value: Any) -> maps.Map:
    if isinstance(value, list) and len(value) == 1:  # onnxruntime takes this for the map itself
        value = value[0]
    if not isinstance(value, Mapping) or info.containers[1:]:
        raise InputError(f"input {info.name!r} must be a dict of scalars, but is {value!r:.60}")
    key_type = STRING if info.containers[0] == maps.BY_TEXT else INT64
    keys = as_array(f"keys of {info.name}", list(value), key_type)
    values = as_array(info.name, list(value.values()), info.dtype)
    if values.size != len(value):
        raise InputError(f"input {info.name!r} must have one scalar for each key")
    return maps.Map(zip(keys.tolist(), values.ravel().tolist(), strict=True), values.dtype)
