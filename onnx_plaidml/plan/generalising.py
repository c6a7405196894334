"""Compile a segment, and choose which of its sizes the compilation leaves open.

A size that the model declares open, or that data decides, is a named dimension from the start. Any
other becomes one when it is seen to change. A specialised compilation fixes some of them again.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_plaidml import background, ops, tile
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.graph import Node
from onnx_plaidml.plan.blueprint import Blueprint
from onnx_plaidml.plan.equalities import Solutions
from onnx_plaidml.plan.folding import Folder
from onnx_plaidml.plan.lowering import Lowering
from onnx_plaidml.plan.open_sizes import Openness, open_places
from onnx_plaidml.plan.prelude import wired
from onnx_plaidml.plan.runtime import Runtime
from onnx_plaidml.plan.signature import Number, Template
from onnx_plaidml.plan.small_sizes import may_be_empty, require_cells_to_read
from onnx_plaidml.plan.variant import Variant
from onnx_plaidml.tile import Program, Size, memos
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import SMALLEST_SYMBOLIC, Poly
from onnx_plaidml.tile.sizes import Dimensions

_TYPICAL_COUNT = 16
_TYPICAL_LENGTH = 48
_MOST_GUESSES_OF_EQUALITY = 2
_MOST_EARLY_RESTARTS = 4
_MOST_LOWERINGS = 7


class _Unknown(NamedTuple):
    """How a number becomes a named dimension."""

    identity: Hashable
    """Numbers with one identity share a dimension."""
    lowest: float
    openness: Openness
    is_fixable: bool


class _Lowered(NamedTuple):
    lowering: Lowering
    program: Program
    pattern: list[Size]
    dimensions: Dimensions
    unknowns: dict[str, tuple[int, _Unknown]]
    """For each dimension that is not derived, the position of its number, and what it is."""


@dataclass(frozen=True)
class VariantMaker:
    nodes: Sequence[Node]
    inputs: Sequence[str]
    outputs: Sequence[str]
    by_value: Collection[str]
    """The inputs whose contents lowering needs."""
    constants: Mapping[str, Any]
    runtime: Runtime
    in_subgraph: bool
    given_up: frozenset[str] = frozenset()
    """The inputs whose memory the outputs may take over."""

    def make(
        self, template: Template, history: Sequence[Sequence[int]], fixed: Collection[int] | None
    ) -> Variant:
        """`history` has the numbers that earlier variants were made for, and then these.

        A specialised one has the positions of the numbers that are `fixed`, unless data decides.
        """
        numbers, present = template.numbers(), history[-1]
        unknowns = self._unknowns(numbers, history)
        left_open = [
            None if unknown and unknown.is_fixable and position in (fixed or ()) else unknown
            for position, unknown in enumerate(unknowns)
        ]
        with memos.compiling():
            lowered = self._most_general(template, present, left_open)
        lowering, program, pattern, dimensions, named = lowered
        kinds = {name: unknown.openness for name, (_, unknown) in named.items()}
        open_results = {
            name: open_places(lowering.tensor(name), dimensions, kinds) for name in self.outputs
        }
        dimensions.tune_for(_floors(numbers, named))
        wiring, on_device = wired(program, self.runtime.engine.supports)
        executable = self.runtime.compile(on_device) if on_device.outputs else None
        origins = (*lowering.nodes, *filter(None, (x.origin for x in on_device.all_tensors)))
        blueprint = Blueprint(
            tuple(pattern),
            {name: position for name, (position, _) in named.items()},
            dimensions,
            [n for n, u in enumerate(left_open) if u and u.is_fixable and _is_open(pattern[n])],
            fixed is not None and any(unknown and unknown.is_fixable for unknown in unknowns),
            wiring,
            lowering.complaints,
            lowering.varying,
            {node: self.runtime.placement.get(node, "folded") for node in origins},
            open_results,
        )
        return Variant(blueprint, executable)

    def _unknowns(
        self, numbers: Sequence[Number], history: Sequence[Sequence[int]]
    ) -> list[_Unknown | None]:
        columns = list(zip(*history, strict=True))
        # Lists that are empty by turns would otherwise cost a compilation each.
        has_empty = len(history) > 1 and any(
            0 in seen for number, seen in zip(numbers, columns, strict=True) if not number.place[0]
        )
        return [
            self._unknown(number, seen, has_empty)
            for number, seen in zip(numbers, columns, strict=True)
        ]

    def _unknown(self, number: Number, seen: tuple[int, ...], has_empty: bool) -> _Unknown | None:
        is_cell, value = number.place.is_cell, seen[-1]
        openness = self.runtime.open_sizes.of(number.input, number.rank).get(number.place)
        # What a loop starts with an empty axis, it will append to.
        will_grow = self.in_subgraph and not is_cell and 0 in seen
        if will_grow or (openness and openness.from_data):
            return _Unknown(number, -math.inf if is_cell else 0, Openness(True), False)
        if len(set(seen)) == 1 and not (openness and self.runtime.engine.takes_small_sizes):
            return None
        if is_cell and (not openness or min(seen) < 1):
            return _Unknown(number, -math.inf, Openness(True), True)
        lowest = 0 if has_empty or not value or self._may_be_a_cache(number) else 1
        identity: Hashable
        if openness:
            identity = (openness.name, value) if openness.name else number
            return _Unknown(identity, lowest, openness, True)
        # Numbers that have always been equal share one dimension, until that has failed.
        identity = seen if len(seen) <= _MOST_GUESSES_OF_EQUALITY + 1 else number
        return _Unknown(identity, lowest, Openness(False), True)

    def _may_be_a_cache(self, number: Number) -> bool:
        """Whether a size is an inner one of a tensor whose readers all take it empty."""
        if number.place.is_cell or not 0 < number.place.number < number.rank - 1:
            return False
        readers = (node for node in self.nodes if number.input in node.needs)
        return all(may_be_empty(node, number.input) for node in readers)

    def _most_general(
        self, template: Template, present: Sequence[int], unknowns: Sequence[_Unknown | None]
    ) -> _Lowered:
        """An error that is the model's own is raised for plain sizes."""
        if any(unknowns):
            floors = [-math.inf] if self.runtime.engine.takes_small_sizes else []
            for floor in (*floors, SMALLEST_SYMBOLIC):
                raised = [u and u._replace(lowest=max(u.lowest, floor)) for u in unknowns]
                try:
                    return self._solved(template, present, raised)
                except (ModelError, UnsupportedError, ZeroDivisionError):
                    # A loop is better run as a host step than compiled for each size.
                    has_loops = any(isinstance(node, ops.Inlined) for node in self.nodes)
                    if has_loops and floor == SMALLEST_SYMBOLIC:
                        raise
        return self._solved(template, present, [None] * len(unknowns))

    def _solved(
        self, template: Template, present: Sequence[int], unknowns: Sequence[_Unknown | None]
    ) -> _Lowered:
        """Lower again for as long as that shows dimensions to be fixed, or to follow others."""
        named, names = _named(present, unknowns)
        solutions = Solutions({name: unknown.lowest for name, (_, unknown) in named.items()})
        for attempt in range(1, _MOST_LOWERINGS + 1):
            named = {name: entry for name, entry in named.items() if name not in solutions}
            dimensions = _dimensions(present, named)
            pattern = [
                solutions.size(name, dimensions.symbol) if name else value
                for name, value in zip(names, present, strict=True)
            ]
            folder = Folder(self.constants.values(), self.runtime.engine.decodes_weights)
            lowering = Lowering(self.constants, dimensions, folder)
            given = template.tensors(pattern, self.given_up)
            lowering.tensors.update(given)
            # A late restart would cost a whole lowering for each layer that has its own names.
            early = len(self.nodes) // 3 if named and attempt <= _MOST_EARLY_RESTARTS else 0
            for position, node in enumerate(self.nodes):
                background.checkpoint()
                known = dimensions.condition_count
                lowering.add(node)
                is_news = position < early and dimensions.condition_count > known
                if is_news and solutions.add(dimensions.equalities(known)):
                    break
            else:
                if attempt == _MOST_LOWERINGS or not solutions.add(dimensions.equalities()):
                    break
        outputs = [_apart(lowering.tensor(name)) for name in self.outputs]
        if lowering.complaints:
            outputs.append(lowering.error_code)
        inputs = (tensor for tensor in given.values() if isinstance(tensor, tile.Input))
        program = Program(tuple(inputs), tuple(outputs))
        if not dimensions.smallest:
            require_cells_to_read(program, dimensions)
        return _Lowered(lowering, program, pattern, dimensions, named)


def _apart(output: tile.Tensor) -> tile.Tensor:
    """An input that is given up and also returned is copied, since its memory may be taken."""
    is_given_up = isinstance(output, tile.Input) and output.is_given_up and 0 not in output.shape
    return t.Reshape(output.shape, output.dtype, output) if is_given_up else output


def _named(
    present: Sequence[int], unknowns: Sequence[_Unknown | None]
) -> tuple[dict[str, tuple[int, _Unknown]], list[str | None]]:
    """The dimensions, and each number's."""
    named: dict[str, tuple[int, _Unknown]] = {}
    by_identity: dict[Hashable, str] = {}
    names: list[str | None] = []
    for position, (value, unknown) in enumerate(zip(present, unknowns, strict=True)):
        name = None
        if unknown and value >= unknown.lowest:
            name = by_identity.setdefault(unknown.identity, f"N{len(by_identity)}")
            if name not in named or unknown.lowest > named[name][1].lowest:
                named[name] = position, unknown
        names.append(name)
    return named, names


def _dimensions(present: Sequence[int], named: Mapping[str, tuple[int, _Unknown]]) -> Dimensions:
    dimensions = Dimensions()
    for name, (position, unknown) in named.items():
        from_data = unknown.openness.from_data and unknown.lowest < SMALLEST_SYMBOLIC
        dimensions.new(present[position], unknown.lowest, name=name, from_data=from_data)
        if unknown.lowest < SMALLEST_SYMBOLIC:
            dimensions.smallest = 0
    return dimensions


def _is_open(size: Size) -> bool:
    return isinstance(size, Poly)


def _floors(numbers: Sequence[Number], named: Mapping[str, tuple[int, _Unknown]]) -> dict[str, int]:
    """Kernels tuned for a first short sentence, or for no detections, would be slow on the rest.

    A batch is left as it is, since a small one is likely to stay small.
    """
    floors = {}
    for name, (position, unknown) in named.items():
        (is_cell, axis), from_data = numbers[position].place, unknown.openness.from_data
        if not is_cell and (from_data or axis > 0):
            floors[name] = _TYPICAL_COUNT if from_data else _TYPICAL_LENGTH
    return floors
