"""Fix sizes that a model leaves open."""

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Graph, ValueInfo
from onnx_plaidml.plan.declared import is_size, require_shape


def pinned(graph: Graph, dimensions: Mapping[str, Any]) -> Graph:
    """The graph with sizes, by a dimension's name, and shapes, by an input's name, written in."""
    if not isinstance(dimensions, Mapping):
        raise InputError(f"dimensions must be a dict such as {{'batch': 1}}, not {dimensions!r}")
    if not dimensions:
        return graph
    inputs = {info.name: info for info in graph.inputs if not info.containers}
    names = {size for info in inputs.values() for size in info.shape or () if isinstance(size, str)}
    sizes: dict[Any, int] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, value in dimensions.items():
        is_shape = isinstance(value, list | tuple) or np.ndim(value) > 0
        if name not in (inputs if is_shape else names):
            kind, known = ("input", inputs) if is_shape else ("dimension", names)
            raise InputError(f"the model has no {kind} {name!r} to pin; it has {sorted(known)}")
        if is_shape:
            shapes[name] = tuple(_size(name, size) for size in value)
        else:
            sizes[name] = _size(name, value)

    def with_sizes(info: ValueInfo) -> ValueInfo:
        return info._replace(shape=info.shape and tuple(sizes.get(s, s) for s in info.shape))

    fixed = (_with_shape(with_sizes(info), shapes.get(info.name)) for info in graph.inputs)
    return dataclasses.replace(graph, inputs=tuple(fixed))


def _size(name: str, value: Any) -> int:
    if not is_size(value):
        raise InputError(f"{name!r} cannot be pinned to {value!r}; a size is an integer, 0 or more")
    return operator.index(value)


def _with_shape(info: ValueInfo, shape: tuple[int, ...] | None) -> ValueInfo:
    if shape is None:
        return info
    require_shape(info, shape)
    return info._replace(shape=shape)
