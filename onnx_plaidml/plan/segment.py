"""A run of nodes that becomes one Tile program, and which compilation of it serves a run."""

import collections
import dataclasses
import functools
import time
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import background
from onnx_plaidml.engines.device_tensor import DeviceTensor, on_host
from onnx_plaidml.errors import ModelError
from onnx_plaidml.locks import new_lock
from onnx_plaidml.plan.family import MAX_VARIANTS, Choice, Family
from onnx_plaidml.plan.generalising import VariantMaker
from onnx_plaidml.plan.runtime import specialised_now
from onnx_plaidml.plan.signature import Template, contents_of, signature
from onnx_plaidml.plan.variant import Variant

_MAX_REMEMBERED_SHAPES = 256
_MAX_TAKERS = 4
_TENSORS = (np.ndarray, DeviceTensor)


class _Memo:
    def __init__(self) -> None:
        self.chosen: dict[Hashable, Choice] = {}

    def forget(self) -> None:
        """A choice that another thread is making meanwhile goes into the old table."""
        self.chosen = {}


class Segment:
    """Finding a compilation takes no lock that compiling holds, so it never waits for one."""

    def __init__(self, maker: VariantMaker) -> None:
        self.nodes, self.inputs, self.outputs = maker.nodes, maker.inputs, maker.outputs
        self.by_value = maker.by_value
        self._by_value_positions = [n for n, k in enumerate(self.inputs) if k in self.by_value]
        self._maker = maker
        self._families: collections.OrderedDict[Hashable, Family] = collections.OrderedDict()
        self._memo = _Memo()
        self._lock = new_lock()
        self.taking = functools.lru_cache(_MAX_TAKERS)(functools.partial(_taking, maker))
        """The same segment, for runs in which it may take over the inputs with these names."""

    def run(self, values: Sequence[Any], keep: Sequence[bool]) -> list[Any]:
        """The outputs. Those that `keep` marks may be left on the device."""
        variant, sizes, structure, numbers, heat = self._choice_for(values)
        if self.by_value:
            values = [v for n, v in zip(self.inputs, values, strict=True) if n not in self.by_value]
        if heat is None:
            return variant.run(values, sizes, keep)
        start = time.perf_counter()
        outputs = variant.run(values, sizes, keep)
        end = time.perf_counter()
        background.note_run(start, end)
        if heat.add(numbers, end - start) and (family := self._families.get(structure)):
            family.consider(heat)
        return outputs

    def variant_for(self, values: Sequence[Any]) -> tuple[Variant, dict[str, int]]:
        """A variant for these inputs, compiled now if need be, and its named dimensions."""
        return self._choice_for(values)[:2]

    def _choice_for(self, values: Sequence[Any]) -> Choice:
        parts: list[Hashable] = []
        for position, value in enumerate(values):
            if not isinstance(value, _TENSORS):
                name = self.inputs[position]
                reader = next(node for node in self.nodes if name in node.needs)
                raise ModelError(f"{reader}: {name!r} is a sequence or an optional, not a tensor")
            parts += value.dtype, value.shape
        if self._by_value_positions:
            values = list(values)
            for position in self._by_value_positions:
                values[position] = on_host(values[position])
                parts.append(contents_of(values[position]))
        chosen = self._memo.chosen
        choice = chosen.get(key := tuple(parts))
        # Once for each segment, or a loop whose tensors grow would compile on every trip.
        is_hot = (done := specialised_now.get()) is not None and self not in done
        if choice is None or is_hot:
            structure, numbers = signature(self.inputs, self.by_value, values)
            family = self._family(structure, values)
            choice = family.choose(numbers, is_hot)
            if done is not None:
                done.add(self)
            self._remember(chosen, key, choice)
        return choice

    def _remember(self, chosen: dict[Hashable, Choice], key: Hashable, choice: Choice) -> None:
        with self._lock:
            if len(chosen) >= _MAX_REMEMBERED_SHAPES:
                del chosen[next(iter(chosen))]
            chosen[key] = choice

    def _family(self, structure: Hashable, values: Sequence[Any]) -> Family:
        with self._lock:
            if structure in self._families:
                self._families.move_to_end(structure)
                return self._families[structure]
            template = Template.of(self.inputs, self.by_value, values)
            family = Family(self._maker, structure, template, self._memo.forget)
            self._families[structure] = family
            if len(self._families) > MAX_VARIANTS:
                self._families.popitem(last=False)
                self._memo.forget()
            return family


def _taking(maker: VariantMaker, names: frozenset[str]) -> Segment:
    return Segment(dataclasses.replace(maker, given_up=names))
