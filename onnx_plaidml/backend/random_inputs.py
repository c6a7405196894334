"""Seeded inputs for trying a model out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import BOOL, STRING, Array
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Graph, ValueInfo
from onnx_plaidml.limits import require_room
from onnx_plaidml.plan.declared import binds

_BLOCK = 2**20
_OPEN_BATCH = 1
_OPEN_SIZE = 64  # survives the halvings of common vision networks


def random_inputs(
    inputs: Sequence[ValueInfo], given: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Array]:
    """Values for the inputs not given. Named dimensions agree with `given` and `shapes`."""
    tensors = [info.name for info in inputs if info.name in given and not info.containers]
    known = trial_shapes(inputs, {name: np.shape(given[name]) for name in tensors} | dict(shapes))
    generator = np.random.default_rng(0)
    values = {}
    for info in inputs:
        if info.name in given or info.containers[:1] == ("optional",):
            continue
        if info.name not in known and not info.containers:
            raise InputError(f"the model gives no shape for input {info.name!r}; use --shape")
        try:
            values[info.name] = _values(info, known.get(info.name, ()), generator)
        except ValueError as error:  # ours, and NumPy's for a shape that it cannot hold
            raise InputError(f"input {info.name!r} has no random form: {error}") from error
    return values


def _usual_size(info: ValueInfo, axis: int) -> int:
    return _OPEN_SIZE if axis else _OPEN_BATCH


def trial_shapes(
    inputs: Sequence[ValueInfo],
    shapes: Mapping[str, Sequence[int]],
    open_size: Callable[[ValueInfo, int], int] = _usual_size,
) -> dict[str, tuple[int, ...]]:
    """A shape for each tensor input whose rank is known."""
    named = _named_sizes(inputs, shapes)
    open_sizes = [
        (open_size(info, axis), size)
        for info in inputs
        for axis, size in enumerate(info.shape or ())
        if binds(size) and size not in named
    ]
    for value, size in open_sizes:
        named.setdefault(size, value)
    # A decoder's mask covers the cached tokens and the new ones.
    totals = [name for name in named if "total" in name or ("past" in name and "+" in name)]
    cached = [name for name in named if "past" in name and name not in totals]
    fresh = [name for name in named if "seq" in name and name not in totals + cached]
    for name in totals if cached else ():
        if any(name == size for _, size in open_sizes):
            named[name] = named[cached[0]] + (named[fresh[0]] if fresh else 1)

    def size_of(info: ValueInfo, axis: int, declared: int | str | None) -> int:
        if isinstance(declared, int):
            return declared
        return named[declared] if binds(declared) else open_size(info, axis)

    picked = {
        info.name: tuple(size_of(info, axis, size) for axis, size in enumerate(info.shape))
        for info in inputs
        if info.shape is not None and not info.containers
    }
    return picked | {name: tuple(shape) for name, shape in shapes.items()}


def implied_shapes(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """The shapes and the named dimensions that they fix, in the form that `pinned` takes."""
    return {**_named_sizes(graph.inputs, shapes), **shapes}


def _names(inputs: Sequence[ValueInfo]) -> list[str]:
    return [info.name for info in inputs]


def _named_sizes(
    inputs: Sequence[ValueInfo], shapes: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    for name in shapes.keys() - set(_names(inputs)):
        raise InputError(f"the model has no input {name!r}; it has {_names(inputs)}")
    return {
        dimension: size
        for info in inputs
        for dimension, size in zip(info.shape or (), shapes.get(info.name, ()), strict=False)
        if binds(dimension)
    }


def _values(info: ValueInfo, shape: Sequence[int], generator: np.random.Generator) -> Array:
    if info.containers or info.dtype is None or info.dtype == STRING:
        raise ValueError("it is not a tensor of numbers; give it with -i")
    require_room(shape, info.dtype)
    # Integers are usually indexes or masks, and 0 and 1 are valid as both.
    is_whole = info.dtype == BOOL or "int" in info.dtype.name
    array = np.empty(shape, info.dtype)
    for start in range(0, array.size, _BLOCK):  # since the generator's own types are wider
        block = array.reshape(-1)[start : start + _BLOCK]
        block[:] = (
            generator.integers(0, 2, block.size) if is_whole else generator.random(block.size)
        )
    return array
