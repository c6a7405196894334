"""A run of nodes that becomes one Tile program, compiled for the shapes that reach it.

The first shapes get fully specialised kernels. When others come, every number that has been seen
to change becomes a named dimension, so later changes need no compilation.
"""

import collections
import itertools
import threading
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT32, INT64, STRING, Array
from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph import Node
from onnx_plaidml.plan.lowering import Lowering
from onnx_plaidml.plan.runtime import Runtime
from onnx_plaidml.plan.variant import Variant
from onnx_plaidml.tile import Program, Size
from onnx_plaidml.tile.sizes import Dimensions

_MAX_VARIANTS = 16
_MAX_SIZES_IN_A_VALUE = 64


class _Signature(NamedTuple):
    structure: Hashable
    """What a compilation always depends on: types, ranks, and contents other than sizes."""
    numbers: tuple[int, ...]
    """What a compilation may leave open: the inputs' sizes, and sizes given as contents."""


@dataclass
class _Family:
    """The variants for one structure, and the numbers that each was made for."""

    variants: list[Variant] = field(default_factory=list)
    history: list[tuple[int, ...]] = field(default_factory=list)


class Segment:
    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[str],
        outputs: Sequence[str],
        by_value: Collection[str],
        constants: Mapping[str, Array],
        runtime: Runtime,
    ) -> None:
        """Lowering needs the contents of the inputs named in `by_value`."""
        self.nodes, self.inputs, self.outputs, self.by_value = nodes, inputs, outputs, by_value
        self._constants = constants
        self._runtime = runtime
        self._families: collections.OrderedDict[Hashable, _Family] = collections.OrderedDict()
        self._lock = threading.Lock()

    def run(self, values: Sequence[Any]) -> list[Array]:
        variant, sizes = self.variant_for(values)
        fed = [v for name, v in zip(self.inputs, values, strict=True) if name not in self.by_value]
        return variant.run(fed, sizes)

    def variant_for(self, values: Sequence[Any]) -> tuple[Variant, dict[str, int]]:
        """A variant for these inputs, compiled now if need be, and its named dimensions."""
        structure, numbers = self._signature(values)
        with self._lock:
            family = self._families.pop(structure, None) or _Family()
            self._families[structure] = family
            if len(self._families) > _MAX_VARIANTS:
                self._families.popitem(last=False)
            for variant in family.variants:
                if (sizes := variant.match(numbers)) is not None:
                    return variant, sizes
            variant = self._compile(values, [*family.history, numbers])
            if len(family.variants) == _MAX_VARIANTS:  # the first, specialised one stays
                del family.variants[1], family.history[1]
            family.variants.append(variant)
            family.history.append(numbers)
            sizes = variant.match(numbers)
            assert sizes is not None
            return variant, sizes

    def _signature(self, values: Sequence[Any]) -> _Signature:
        structure: list[Hashable] = []
        numbers: list[int] = []
        for name, value in zip(self.inputs, values, strict=True):
            if not isinstance(value, np.ndarray):
                reader = next(node for node in self.nodes if name in node.inputs)
                raise ModelError(f"{reader}: {name!r} is a sequence or an optional, not a tensor")
            if name not in self.by_value:
                structure.append((value.dtype, value.ndim))
                numbers += value.shape
            elif _holds_sizes(value):
                structure.append((value.dtype, value.shape))
                numbers += value.ravel().tolist()
            else:
                contents = tuple(value.flat) if value.dtype == STRING else value.tobytes()
                structure.append((value.dtype, value.shape, contents))
        return _Signature(tuple(structure), tuple(numbers))

    def _compile(self, values: Sequence[Array], history: Sequence[tuple[int, ...]]) -> Variant:
        dimensions = Dimensions()
        # Numbers that have always been equal share one dimension.
        columns = list(zip(*history, strict=True))
        sizes = {
            column: dimensions.new(column[-1]) if len(set(column)) > 1 else column[-1]
            for column in dict.fromkeys(columns)
        }
        pattern = [sizes[column] for column in columns]
        lowering = Lowering(self._constants, dimensions)
        inputs = self._bind(lowering, values, pattern)
        for node in self.nodes:
            lowering.add(node)
            self._runtime.placement.setdefault(node, "folded")
        outputs = [lowering.tensor(name) for name in self.outputs]
        if lowering.complaints:
            outputs.append(lowering.error_code)
        program = Program(tuple(inputs), tuple(outputs))
        return Variant(program, pattern, dimensions, lowering.complaints, self._runtime)

    def _bind(
        self, lowering: Lowering, values: Sequence[Array], pattern: Sequence[Size]
    ) -> list[tile.Input]:
        remaining = iter(pattern)
        inputs = []
        for name, value in zip(self.inputs, values, strict=True):
            if name not in self.by_value:
                shape = list(itertools.islice(remaining, value.ndim))
                inputs.append(tile.placeholder(name, shape, value.dtype))
                lowering.tensors[name] = inputs[-1]
                continue
            contents = list(itertools.islice(remaining, value.size if _holds_sizes(value) else 0))
            lowering.tensors[name] = (
                tile.constant(value.copy())
                if tile.is_static(contents)
                else tile.cast(tile.size_tensor(contents, value.shape), value.dtype)
            )
        return inputs


def _holds_sizes(value: Array) -> bool:
    return value.dtype in (INT64, INT32) and value.size <= _MAX_SIZES_IN_A_VALUE
