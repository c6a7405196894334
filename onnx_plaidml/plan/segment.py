"""A run of nodes that becomes one Tile program, and the compilations of it that are kept."""

import collections
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import STRING, Array
from onnx_plaidml.engines.device_tensor import DeviceTensor, on_host
from onnx_plaidml.errors import ModelError
from onnx_plaidml.plan.generalising import Number, VariantMaker
from onnx_plaidml.plan.open_sizes import Place, holds_sizes
from onnx_plaidml.plan.variant import Variant

MAX_VARIANTS = 16
_MAX_REMEMBERED_SHAPES = 256
_MAX_TAKERS = 4
_TENSORS = (np.ndarray, DeviceTensor)


@dataclass
class _Family:
    """The variants for inputs that differ only in their numbers."""

    variants: list[Variant] = field(default_factory=list)
    history: list[list[int]] = field(default_factory=list)
    """The numbers that each variant was made for."""


class Segment:
    def __init__(self, maker: VariantMaker) -> None:
        self.nodes, self.inputs, self.outputs = maker.nodes, maker.inputs, maker.outputs
        self.by_value = maker.by_value
        self._by_value_positions = [n for n, k in enumerate(self.inputs) if k in self.by_value]
        self._maker = maker
        self._families: collections.OrderedDict[Hashable, _Family] = collections.OrderedDict()
        self._chosen: dict[Hashable, tuple[Variant, dict[str, int]]] = {}
        self._locks: dict[int, threading.Lock] = {}
        """By process: a forked child lacks the thread that held its parent's."""
        self.taking = functools.lru_cache(_MAX_TAKERS)(functools.partial(_taking, maker))
        """The same segment, for runs in which it may take over the inputs with these names."""

    def run(self, values: Sequence[Any], keep: Sequence[bool]) -> list[Any]:
        """The outputs. Those that `keep` marks may be left on the device."""
        variant, sizes = self.variant_for(values)
        if self.by_value:
            values = [v for n, v in zip(self.inputs, values, strict=True) if n not in self.by_value]
        return variant.run(values, sizes, keep)

    def variant_for(self, values: Sequence[Any]) -> tuple[Variant, dict[str, int]]:
        """A variant for these inputs, compiled now if need be, and its named dimensions."""
        key: list[Hashable] = []
        for position, value in enumerate(values):
            if not isinstance(value, _TENSORS):
                name = self.inputs[position]
                reader = next(node for node in self.nodes if name in node.needs)
                raise ModelError(f"{reader}: {name!r} is a sequence or an optional, not a tensor")
            key += value.dtype, value.shape
        if self._by_value_positions:
            values = list(values)
            for position in self._by_value_positions:
                values[position] = on_host(values[position])
                key.append(_contents(values[position]))
        if (chosen := self._chosen.get(tuple(key))) is None:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                chosen = self._choose(values)
                if len(self._chosen) == _MAX_REMEMBERED_SHAPES:
                    del self._chosen[next(iter(self._chosen))]
                self._chosen[tuple(key)] = chosen
        return chosen

    def _choose(self, values: Sequence[Any]) -> tuple[Variant, dict[str, int]]:
        structure, numbers = self._signature(values)
        present = [number.value for number in numbers]
        family = self._families.pop(structure, None) or _Family()
        self._families[structure] = family
        if len(self._families) > MAX_VARIANTS:
            self._families.popitem(last=False)
            self._chosen.clear()
        for variant in family.variants:
            if (sizes := variant.match(present)) is not None:
                variant.require_room(sizes)
                return variant, sizes
        start = time.perf_counter()
        variant = self._maker.make(values, numbers, [*family.history, present])
        self._maker.runtime.compiling_seconds += time.perf_counter() - start
        if len(family.variants) == MAX_VARIANTS:  # the first, specialised one stays
            del family.variants[1], family.history[1]
            self._chosen.clear()
        family.variants.append(variant)
        family.history.append(present)
        sizes = variant.match(present)
        assert sizes is not None
        return variant, sizes

    def _signature(self, values: Sequence[Any]) -> tuple[Hashable, list[Number]]:
        """What a compilation always depends on (types, ranks, other contents), and the numbers."""
        structure: list[Hashable] = []
        numbers: list[Number] = []
        for name, value in zip(self.inputs, values, strict=True):
            if name not in self.by_value:
                structure.append((value.dtype, len(value.shape)))
                axes, rank = enumerate(value.shape), len(value.shape)
                numbers += (Number(name, Place(False, n), size, rank) for n, size in axes)
            elif holds_sizes(value):
                structure.append((value.dtype, value.shape))
                cells = enumerate(value.ravel().tolist())
                numbers += (Number(name, Place(True, n), v) for n, v in cells)
            else:
                structure.append((value.dtype, value.shape, _contents(value)))
        return tuple(structure), numbers


def _taking(maker: VariantMaker, names: frozenset[str]) -> Segment:
    return Segment(dataclasses.replace(maker, given_up=names))


def _contents(value: Array) -> Hashable:
    return tuple(value.flat) if value.dtype == STRING else value.tobytes()
