"""Compile a segment, and choose which of its sizes the compilation leaves open.

The first shapes get fully specialised kernels. When others come, every number that has been seen
to change becomes a named dimension, so later changes need no compilation. A number that data
decides is one from the start.
"""

import contextlib
import itertools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_plaidml import tile
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.graph import Node
from onnx_plaidml.plan.folding import Folder
from onnx_plaidml.plan.lowering import Lowering
from onnx_plaidml.plan.open_sizes import Place, holds_sizes
from onnx_plaidml.plan.runtime import Runtime
from onnx_plaidml.plan.small_sizes import require_cells_to_read
from onnx_plaidml.plan.variant import Variant
from onnx_plaidml.tile import Program, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import SMALLEST_SYMBOLIC
from onnx_plaidml.tile.sizes import Dimensions

_TYPICAL_COUNT = 16
_TYPICAL_LENGTH = 48


class Number(NamedTuple):
    """A size of an input, or a size among its contents: what a compilation may leave open."""

    input: str
    place: Place
    value: int
    rank: int = 0


class _Unknown(NamedTuple):
    """How a number becomes a named dimension."""

    identity: Hashable
    """Numbers with one identity share a dimension."""
    lowest: float
    is_open: bool


class _Lowered(NamedTuple):
    lowering: Lowering
    inputs: list[tile.Input]
    pattern: list[Size]
    dimensions: Dimensions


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
        self, values: Sequence[Any], numbers: Sequence[Number], history: Sequence[list[int]]
    ) -> Variant:
        """`history` has the numbers that earlier variants were made for, and then these."""
        unknowns = list(map(self._unknown, numbers, zip(*history, strict=True)))
        is_small = [unknown and unknown.lowest < SMALLEST_SYMBOLIC for unknown in unknowns]
        if any(is_small) and self.runtime.engine.takes_small_sizes:
            # This fails where a size of 0 or 1 changes the meaning, as in broadcasting.
            with contextlib.suppress(ModelError, UnsupportedError, ZeroDivisionError):
                return self._variant(values, numbers, unknowns)
        strict = [unknown and unknown._replace(lowest=SMALLEST_SYMBOLIC) for unknown in unknowns]
        return self._variant(values, numbers, strict)

    def _unknown(self, number: Number, seen: tuple[int, ...]) -> _Unknown | None:
        lowest = -math.inf if number.place.is_cell else 0
        # What a loop starts with an empty axis, it will append to.
        will_grow = self.in_subgraph and not number.place.is_cell and not number.value
        if will_grow or number.place in self.runtime.open_sizes.of(number.input, number.rank):
            return _Unknown(number, lowest, True)
        if len(set(seen)) == 1:
            return None
        if number.place.is_cell:
            return _Unknown(number, lowest, True)
        # Numbers that have always been equal share one dimension.
        return _Unknown(seen, SMALLEST_SYMBOLIC, False)

    def _variant(
        self, values: Sequence[Any], numbers: Sequence[Number], unknowns: list[_Unknown | None]
    ) -> Variant:
        lowered = self._lower(values, numbers, unknowns)
        if (merged := _merged(unknowns, lowered)) != unknowns:
            lowered = self._lower(values, numbers, merged)
        lowering, inputs, pattern, dimensions = lowered
        outputs = [_apart(lowering.tensor(name)) for name in self.outputs]
        open_names = {repr(s) for s, u in zip(pattern, unknowns, strict=True) if u and u.is_open}
        for name, tensor in zip(self.outputs, outputs, strict=True):
            self.runtime.open_sizes.note_result(name, tensor, dimensions, open_names)
        if lowering.complaints:
            outputs.append(lowering.error_code)
        program = Program(tuple(inputs), tuple(outputs))
        if dimensions.allows_small:
            require_cells_to_read(program, dimensions)
        dimensions.tune_for(_floors(numbers, unknowns, pattern))
        return Variant(program, pattern, dimensions, lowering, self.runtime)

    def _lower(
        self, values: Sequence[Any], numbers: Sequence[Number], unknowns: list[_Unknown | None]
    ) -> _Lowered:
        dimensions = Dimensions()
        sizes: dict[Hashable, Size] = {}
        pattern: list[Size] = []
        for number, unknown in zip(numbers, unknowns, strict=True):
            if unknown and unknown.identity not in sizes:
                sizes[unknown.identity] = dimensions.new(number.value, unknown.lowest)
            pattern.append(sizes[unknown.identity] if unknown else number.value)
        folder = Folder(self.constants.values(), self.runtime.engine.decodes_weights)
        lowering = Lowering(self.constants, dimensions, folder)
        inputs = self._bind(lowering, values, pattern)
        for node in self.nodes:
            lowering.add(node)
        for node in lowering.nodes:
            self.runtime.placement.setdefault(node, "folded")
        return _Lowered(lowering, inputs, pattern, dimensions)

    def _bind(
        self, lowering: Lowering, values: Sequence[Any], pattern: Sequence[Size]
    ) -> list[tile.Input]:
        remaining = iter(pattern)
        inputs = []
        for name, value in zip(self.inputs, values, strict=True):
            if name not in self.by_value:
                shape = list(itertools.islice(remaining, len(value.shape)))
                inputs.append(tile.placeholder(name, shape, value.dtype, name in self.given_up))
                lowering.tensors[name] = inputs[-1]
                continue
            contents = list(itertools.islice(remaining, value.size if holds_sizes(value) else 0))
            lowering.tensors[name] = (
                tile.constant(value.copy())
                if tile.is_static(contents)
                else tile.cast(tile.size_tensor(contents, value.shape), value.dtype)
            )
        return inputs


def _apart(output: tile.Tensor) -> tile.Tensor:
    """An input that is given up and also returned is copied, since its memory may be taken."""
    is_given_up = isinstance(output, tile.Input) and output.is_given_up and 0 not in output.shape
    return t.Reshape(output.shape, output.dtype, output) if is_given_up else output


def _merged(unknowns: list[_Unknown | None], lowered: _Lowered) -> list[_Unknown | None]:
    """The unknowns, with one for all that lowering found to be equal, and none for a fixed one.

    Shapes that agree as formulas need no divisions in kernels.
    """
    pattern, dimensions = lowered.pattern, lowered.dimensions
    merged = list(unknowns)
    for later, size in enumerate(pattern):
        if isinstance(size, int):
            continue
        if dimensions.must_be_equal(size, dimensions.example(size)):
            merged = [None if unknown == merged[later] else unknown for unknown in merged]
        for earlier in range(later):
            pair = merged[earlier], merged[later]
            if pair[0] and pair[1] and dimensions.must_be_equal(pattern[earlier], size):
                joint = max(pair[0], pair[1], key=lambda unknown: unknown.lowest)
                merged = [joint if unknown in pair else unknown for unknown in merged]
    return merged


def _floors(
    numbers: Sequence[Number], unknowns: Sequence[_Unknown | None], pattern: Sequence[Size]
) -> dict[str, int]:
    """Kernels tuned for a first short sentence, or for no detections, would be slow on the rest.

    A batch is left as it is, since a small one is likely to stay small.
    """
    return {
        repr(size): _TYPICAL_COUNT if unknown.is_open else _TYPICAL_LENGTH
        for (_, (is_cell, axis), *_), unknown, size in zip(numbers, unknowns, pattern, strict=True)
        if unknown and not isinstance(size, int) and not is_cell and (unknown.is_open or axis > 0)
    }
