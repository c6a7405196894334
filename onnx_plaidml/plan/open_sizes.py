"""Foresee which sizes will change, so that they are kernel arguments from the first run.

This affects only how often segments compile. Sizes that it misses are found when they change.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_plaidml import ops
from onnx_plaidml.dtypes import INT32, INT64, Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.graph import Node, ValueInfo
from onnx_plaidml.plan.declared import binds
from onnx_plaidml.tile import Function, Program, Tensor, is_static, product
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import names_in
from onnx_plaidml.tile.precision import function_of
from onnx_plaidml.tile.sizes import Dimensions

_MAX_SIZES_IN_A_VALUE = 64


class Place(NamedTuple):
    """The size of an axis of a value, or one cell of a value that holds sizes."""

    is_cell: bool
    number: int


class Openness(NamedTuple):
    """Why a size may change."""

    from_data: bool
    """If not, it follows from the sizes of the model's inputs."""
    name: str | None = None
    """The model's name for it."""


def holds_sizes(value: Array | Tensor) -> bool:
    is_integer = value.dtype in (INT64, INT32)
    return is_integer and is_static(value.shape) and product(value.shape) <= _MAX_SIZES_IN_A_VALUE


class OpenSizes:
    """For the values of a model and its subgraphs, by name."""

    def __init__(self) -> None:
        self._places: dict[str, Mapping[Place, Openness]] = {}
        self._sources: dict[str, set[str]] = collections.defaultdict(set)

    def of(self, name: str, rank: int) -> dict[Place, Openness]:
        names, waiting = {name}, [name]
        while waiting:
            new = self._sources.get(waiting.pop(), set()) - names
            names |= new
            waiting += new
        found: dict[Place, Openness] = {}
        for source in sorted(names):
            for (is_cell, n), openness in self._places.get(source, {}).items():
                place = Place(is_cell, n + rank if n < 0 else n)
                found[place] = _joined(found.get(place, openness), openness)
        return found

    def note_inputs(self, inputs: Iterable[ValueInfo]) -> None:
        """The sizes that the main graph leaves open."""
        for info in inputs:
            sizes = enumerate(() if info.containers else info.shape or ())
            places = {
                Place(False, axis): Openness(False, size if binds(size) else None)
                for axis, size in sizes
                if not isinstance(size, int)
            }
            self.add(info.name, places)

    def note_host_step(self, node: Node) -> None:
        implementation = ops.resolve(node)
        axes = ops.for_node(implementation.counted_axes, node)
        for name, axis in zip(node.outputs, axes, strict=False):
            if axis is not None:
                self.add(name, {Place(False, axis): Openness(True)})
        for graph in node.subgraphs.values():
            captured = [(name, node.captures[name]) for name in graph.captures]
            for name, source in (*captured, *implementation.steering.links(node, graph)):
                self._sources[name] = self._sources[name] | {source}

    def note_shapes(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """From a host step's first run: an axis as long as an open one likely follows it."""
        given = [
            (place.number, value.shape[place.number], openness)
            for name, value in inputs.items()
            if hasattr(value, "shape")
            for place, openness in self.of(name, len(value.shape)).items()
            if not place.is_cell and place.number < len(value.shape)
        ]
        for name, value in outputs.items():
            for axis, size in enumerate(getattr(value, "shape", ())):
                alike = [(n != axis, openness) for n, length, openness in given if length == size]
                has_moved, openness = min(alike, key=lambda pair: pair[0], default=(True, None))
                if openness and (size > 1 or not has_moved):
                    self.add(name, {Place(False, axis): openness})

    def add(self, name: str, places: Mapping[Place, Openness]) -> None:
        if places:
            known = dict(self._places.get(name, {}))
            for place, openness in places.items():
                known[place] = _joined(known.get(place, openness), openness)
            self._places[name] = known


def open_places(
    tensor: Tensor, dimensions: Dimensions, kinds: Mapping[str, Openness]
) -> dict[Place, Openness]:
    """Follow the dimensions of a segment, which are of these kinds, into one of its results."""
    from_data = dimensions.from_data | {name for name, kind in kinds.items() if kind.from_data}
    places = {}
    for axis, size in enumerate(tensor.shape):
        if names := set(names_in(size)):
            usual = Openness(not from_data.isdisjoint(names))
            places[Place(False, axis)] = kinds.get(repr(size), usual)
    if holds_sizes(tensor):
        for names in (set(kinds) - from_data, from_data) if set(kinds) - from_data else [from_data]:
            cells = np.flatnonzero(_open_cells(tensor, dimensions, names)).tolist()
            places |= {Place(True, cell): Openness(names is from_data) for cell in cells}
    return places


def _joined(left: Openness, right: Openness) -> Openness:
    return left if left == right else Openness(left.from_data or right.from_data)


def _open_cells(tensor: Tensor, dimensions: Dimensions, open_names: set[str]) -> Array:
    """Which cells of a small tensor depend on data, or on a size that does."""
    moves = isinstance(tensor, t.Concat | t.Reshape) or function_of(tensor) is Function.CAST
    if moves and all(is_static(operand.shape) for operand in tensor.operands):
        parts = [_open_cells(operand, dimensions, open_names) for operand in tensor.operands]
        if isinstance(tensor, t.Concat):
            return np.concatenate(parts, tensor.axis)
        return parts[0].reshape([int(size) for size in tensor.shape])
    program = Program((), (tensor,))
    from_data = any(isinstance(needed, t.Input) for needed in program.tensors)
    changes = np.full([int(size) for size in tensor.shape], from_data)
    if open_names and not from_data:
        now = dimensions.examples
        [present] = Interpreter(now).run(program, [])
        # Sizes are clamped and subtracted, so try small and large ones that all differ.
        names = sorted(open_names & now.keys())
        for order, step in itertools.product((names, names[::-1]), (1, 101)):
            trial = {name: step * number**2 for number, name in enumerate(order, 1)}
            with contextlib.suppress(ArithmeticError, LookupError, ValueError):
                changes |= Interpreter(now | trial).run(program, [])[0] != present
    return changes
