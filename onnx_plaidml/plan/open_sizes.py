"""Foresee which sizes data decides, so that they are kernel arguments from the first run.

This affects only how often segments compile. Sizes that it misses are found when they change.
"""

import collections
import contextlib
import itertools
from typing import NamedTuple

import numpy as np

from onnx_plaidml import ops
from onnx_plaidml.dtypes import INT32, INT64, Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.graph import Node
from onnx_plaidml.tile import Function, Program, Tensor, is_static, product
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import Poly, names_in
from onnx_plaidml.tile.sizes import Dimensions

_MAX_SIZES_IN_A_VALUE = 64


class Place(NamedTuple):
    """The size of an axis of a value, or one cell of a value that holds sizes."""

    is_cell: bool
    number: int


def holds_sizes(value: Array | Tensor) -> bool:
    is_integer = value.dtype in (INT64, INT32)
    return is_integer and is_static(value.shape) and product(value.shape) <= _MAX_SIZES_IN_A_VALUE


class OpenSizes:
    """For the values of a model and its subgraphs, by name."""

    def __init__(self) -> None:
        self._places: dict[str, frozenset[Place]] = {}
        self._sources: dict[str, set[str]] = collections.defaultdict(set)

    def of(self, name: str, rank: int) -> set[Place]:
        names, waiting = {name}, [name]
        while waiting:
            new = self._sources.get(waiting.pop(), set()) - names
            names |= new
            waiting += new
        places = (place for name in names for place in self._places.get(name, ()))
        return {Place(is_cell, n + rank if n < 0 else n) for is_cell, n in places}

    def note_host_step(self, node: Node) -> None:
        implementation = ops.resolve(node)
        axes = ops.for_node(implementation.counted_axes, node)
        for name, axis in zip(node.outputs, axes, strict=False):
            if axis is not None:
                self._add(name, {Place(False, axis)})
        for graph in node.subgraphs.values():
            captured = [(name, node.captures[name]) for name in graph.captures]
            for name, source in (*captured, *implementation.steering.links(node, graph)):
                self._sources[name] = self._sources[name] | {source}

    def note_result(
        self, name: str, tensor: Tensor, dimensions: Dimensions, open_names: set[str]
    ) -> None:
        """Follow the open dimensions of a segment into one of its results."""
        self._add(
            name,
            {
                Place(False, axis)
                for axis, size in enumerate(tensor.shape)
                if isinstance(size, Poly) and not open_names.isdisjoint(names_in(size))
            },
        )
        if holds_sizes(tensor):
            cells = np.flatnonzero(_open_cells(tensor, dimensions, open_names))
            self._add(name, {Place(True, cell) for cell in cells.tolist()})

    def _add(self, name: str, places: set[Place]) -> None:
        if places:
            self._places[name] = self._places.get(name, frozenset()) | places


def _open_cells(tensor: Tensor, dimensions: Dimensions, open_names: set[str]) -> Array:
    """Which cells of a small tensor depend on data, or on a size that does."""
    moves = isinstance(tensor, t.Concat | t.Reshape) or _is_cast(tensor)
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


def _is_cast(tensor: Tensor) -> bool:
    return isinstance(tensor, t.Elementwise) and tensor.function is Function.CAST
