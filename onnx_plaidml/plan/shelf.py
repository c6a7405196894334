"""Where a segment's compilations outlive the process.

A blueprint is one small entry of the cache, in one of the shelf's slots. It names the entry with
its kernels, and that the blobs with their weights. There is no index, so no writer needs a lock.
"""

import dataclasses
import hashlib
import json
import logging
import time
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from onnx_plaidml import blobs, cache
from onnx_plaidml.digests import digest
from onnx_plaidml.errors import DeviceError, ModelError
from onnx_plaidml.plan.blueprint import Blueprint
from onnx_plaidml.plan.generalising import VariantMaker
from onnx_plaidml.plan.stored import records, release
from onnx_plaidml.plan.stored.keys import nodes_within
from onnx_plaidml.plan.stored.records import Unreadable, Unstorable
from onnx_plaidml.plan.variant import Variant

_log = logging.getLogger(__name__)

_SLOTS = 32


class _Label(NamedTuple):
    blueprint: Blueprint
    kernels: str | None
    """The key of their entry."""


class Shelf:
    """For one structure of the inputs. Any thread may use it."""

    def __init__(self, maker: VariantMaker, structure: Hashable) -> None:
        self._maker, self._structure = maker, structure
        self._runtime, self._keys = maker.runtime, maker.runtime.keys

    def obtain(self, accepts: Callable[[Blueprint], bool], make: Callable[[], Variant]) -> Variant:
        """The most specialised stored variant that is accepted, or else a new one."""
        if not all(map(blobs.is_intact, self._maker.constants.values())):
            raise ModelError(
                f"a file of the model's weights in the cache {str(cache.root())!r} was overwritten "
                "while in use; prepare the model again"
            )
        if self._keys.engine is None:
            return make()
        try:
            parts = self._parts()
        except Unstorable as error:
            self._runtime.note_unstored(str(error))
            return make()
        if not self._runtime.is_tuning and (variant := self._find(parts, accepts)):
            return variant
        variant = make()
        try:
            self._offer(parts, variant)
        except Unstorable as error:
            self._runtime.note_unstored(str(error))
        return variant

    def _parts(self) -> dict[str, str]:
        maker = self._maker
        # Whatever else a maker has may change what it makes.
        names = (field.name for field in dataclasses.fields(maker))
        rest = [getattr(maker, n) for n in names if n not in ("nodes", "constants", "runtime")]
        return self._keys.of_graph(maker.nodes, maker.constants) | {
            "inputs": digest([rest, self._keys.declared, self._structure])
        }

    def _find(self, parts: dict[str, str], accepts: Callable[[Blueprint], bool]) -> Variant | None:
        start, faults = time.perf_counter(), []
        parts = parts | self._keys.of_engine()
        labels: list[_Label] = []
        for key in _slots(parts):
            try:
                labels += self._label(key)
            except Unreadable as error:
                faults.append(str(error))
        for blueprint, kernels in sorted(labels, key=lambda label: len(label.blueprint.fixable)):
            if accepts(blueprint):
                if kernels is None:
                    return Variant(blueprint, None)
                try:
                    stored = records.loaded(_entry(kernels), sound=self._keys.sound)
                    return Variant(blueprint, self._runtime.restore(stored, start))
                except (Unreadable, DeviceError) as error:
                    faults.append(str(error))
        if _log.isEnabledFor(logging.INFO):
            _log.info("No stored plan fits: %s", self._reason(parts, faults, bool(labels)))
        return None

    def _label(self, key: str) -> Iterator[_Label]:
        if cache.has(key):
            yield records.loaded(_entry(key), nodes_within(self._maker.nodes), self._keys.sound)

    def _offer(self, parts: dict[str, str], variant: Variant) -> None:
        engine, kernels = self._keys.engine, None
        assert engine is not None
        if not release.is_unchanged():
            raise Unstorable("the package's source has changed since it was imported")
        parts = parts | self._keys.of_engine()  # only now, since compiling may have tuned
        if variant.executable is not None:
            if (stored := engine.stored(variant.executable)) is None:
                raise Unstorable("it has fallen back, or was tuned meanwhile")
            data = records.dumped(stored)
            kernels = f"kernels {hashlib.sha256(data).hexdigest()}"
            _write(kernels, data)
        data = records.dumped(_Label(variant.blueprint, kernels), nodes_within(self._maker.nodes))
        # Processes that make the same variant at once choose the same slot, and others seldom do.
        slots, first = _slots(parts), hashlib.sha256(data).digest()[0] % _SLOTS
        slots = slots[first:] + slots[:first]
        _write(next((key for key in slots if cache.read(key) in (None, data)), slots[0]), data)
        cache.write(self._key_of_latest(), json.dumps(parts).encode())

    def _reason(self, parts: dict[str, str], faults: list[str], has_others: bool) -> str:
        if faults:
            return faults[0]
        if has_others:
            return "those that are stored are for other sizes"
        if (latest := cache.read(self._key_of_latest())) is None:
            return f"{str(cache.root())!r} has none for this model"
        earlier = json.loads(latest)
        if changed := [word for word, part in parts.items() if earlier.get(word) != part]:
            return f"the last one stored differs in its {' and '.join(changed)}"
        return "it has been removed from the cache"

    def _key_of_latest(self) -> str:
        """That of a note which serves only to explain a miss."""
        maker = self._maker
        return repr(("latest", maker.inputs, maker.outputs, [n.op_type for n in maker.nodes]))


def _slots(parts: dict[str, str]) -> list[str]:
    name = digest(parts)
    return [f"blueprint {name} {slot}" for slot in range(_SLOTS)]


def _entry(key: str) -> bytes:
    if (data := cache.read(key)) is None:
        raise Unreadable("its entry is missing or damaged")
    return data


def _write(key: str, data: bytes) -> None:
    if not cache.write(key, data):
        raise Unstorable("the cache has no room for it, or cannot be written")
