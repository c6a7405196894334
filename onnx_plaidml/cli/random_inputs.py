"""Seeded inputs for trying a model out."""

from collections.abc import Mapping, Sequence

import numpy as np

from onnx_plaidml.dtypes import BOOL, STRING, Array
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ValueInfo

_OPEN_BATCH = 1
_OPEN_SIZE = 64  # survives the halvings of common vision networks


def random_inputs(
    inputs: Sequence[ValueInfo], given: Mapping[str, Array], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Array]:
    """Values for the inputs not given. Named dimensions agree with `given` and `shapes`."""
    for name in shapes.keys() - {info.name for info in inputs}:
        raise InputError(f"the model has no input {name!r}; it has {[i.name for i in inputs]}")
    known = {name: array.shape for name, array in given.items()} | dict(shapes)
    named = {
        dimension: size
        for info in inputs
        for dimension, size in zip(info.shape or (), known.get(info.name, ()), strict=False)
        if isinstance(dimension, str)
    }
    generator = np.random.default_rng(0)
    return {
        info.name: _values(
            info, known[info.name] if info.name in known else _shape(info, named), generator
        )
        for info in inputs
        if info.name not in given
    }


def _shape(info: ValueInfo, named: dict[str, int]) -> list[int]:
    if info.shape is None:
        raise InputError(f"the model gives no shape for input {info.name!r}; use --shape")
    shape = []
    for axis, dimension in enumerate(info.shape):
        size = _OPEN_SIZE if axis else _OPEN_BATCH
        if isinstance(dimension, str):
            size = named.setdefault(dimension, size)
        shape.append(dimension if isinstance(dimension, int) else size)
    return shape


def _values(info: ValueInfo, shape: Sequence[int], generator: np.random.Generator) -> Array:
    if info.containers or info.dtype is None or info.dtype == STRING:
        raise InputError(f"input {info.name!r} is not a tensor of numbers; give it with -i")
    if info.dtype == BOOL or "int" in info.dtype.name:
        # Integers are usually indexes or masks, and 0 and 1 are valid as both.
        return np.asarray(generator.integers(0, 2, shape)).astype(info.dtype)
    return np.asarray(generator.random(shape)).astype(info.dtype)
