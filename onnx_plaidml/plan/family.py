"""The compilations of a segment for inputs that differ only in their numbers."""

import functools
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from onnx_plaidml import background, collector
from onnx_plaidml.engines.protocol import Configurable
from onnx_plaidml.plan.blueprint import Blueprint
from onnx_plaidml.plan.generalising import VariantMaker
from onnx_plaidml.plan.heat import Heat, Numbers
from onnx_plaidml.plan.shelf import Shelf
from onnx_plaidml.plan.signature import Template
from onnx_plaidml.plan.variant import Variant

_log = logging.getLogger(__name__)

MAX_VARIANTS = 16
MAX_SPECIALISED = 8
_ATTEMPTS_FOR_A_FAILURE = 8


class Choice(NamedTuple):
    """What serves one shape."""

    variant: Variant
    sizes: dict[str, int]
    structure: Hashable
    numbers: Numbers
    heat: Heat | None
    """None if the shape will never be specialised."""


class _Member(NamedTuple):
    variant: Variant
    heat: Heat | None


class Family:
    def __init__(
        self,
        maker: VariantMaker,
        structure: Hashable,
        template: Template,
        on_change: Callable[[], object],
    ) -> None:
        """`on_change` is called when earlier choices may no longer be the best."""
        self._maker, self._structure, self._template = maker, structure, template
        self._runtime, self._on_change = maker.runtime, on_change
        self._open: tuple[_Member, ...] = ()
        """The oldest first, so that a shape stays with the variant that first served it."""
        self._specialised: tuple[_Member, ...] = ()
        """The newest first."""
        self._history: list[Numbers] = []
        """The numbers that variants were made for."""
        self._locks: dict[tuple[int, str], threading.Lock] = {}
        """By process: a forked child lacks the thread that held its parent's."""
        self._awaited_by: int | None = None
        """The process whose background is specialising this."""
        self._attempts = 0

    @property
    def variants(self) -> list[Variant]:
        return [member.variant for member in (*self._specialised, *self._open)]

    def choose(self, numbers: Numbers, is_hot: bool) -> Choice:
        """The best variant for the numbers, compiled now if need be."""
        choice = self._best(numbers)
        if choice is None or (is_hot and choice.variant.blueprint.fixable):
            with self._lock("compiling"):
                choice = self._best(numbers)
                if choice is None or (is_hot and choice.variant.blueprint.fixable):
                    start = time.perf_counter()
                    choice = self._obtain_now(numbers, is_hot)
                    self._runtime.compiling_seconds += time.perf_counter() - start
        choice.variant.blueprint.require_room(choice.sizes)
        return choice

    def consider(self, heat: Heat) -> None:
        """Specialise in the background, if the runs so far have sizes in common."""
        # It grows, so that sizes that are hot by turns do not compile for ever.
        patience = max(1 + self._attempts, 2 ** (self._attempts - 4))
        if self._awaited_by == os.getpid():
            heat.cool()
        elif (verdict := heat.verdict(patience)) and self._would_gain(*verdict):
            heat.cool()
            background.submit(functools.partial(_specialise, weakref.ref(self), *verdict))
            self._attempts += 1

    def specialise(self, numbers: Numbers, steady: Collection[int]) -> None:
        """A failure leaves the numbers with the variant that serves them."""
        self._awaited_by = os.getpid()
        try:
            if served := self._would_gain(numbers, steady):
                changing = set(served.fixable).difference(steady)
                self._obtain(numbers, set(range(len(numbers))) - changing, is_hot=True)
        except Exception as error:
            _log.info("The open kernels stay, since specialising failed: %s", error, exc_info=True)
            self._attempts += _ATTEMPTS_FOR_A_FAILURE
        finally:
            self._awaited_by = None

    def _would_gain(self, numbers: Numbers, steady: Collection[int]) -> Blueprint | None:
        """What serves the numbers, unless it is made for them as far as they are steady."""
        if (served := self._best(numbers)) is None:
            return None
        blueprint = served.variant.blueprint
        gains = _leaves_open(blueprint, steady) or blueprint.is_outgrown(served.sizes)
        return blueprint if gains else None

    def _obtain_now(self, numbers: Numbers, is_hot: bool) -> Choice:
        # Tuning is for the sizes that it is run at.
        is_tuned = self._runtime.specialises and self._runtime.is_tuning and not self._history
        is_hot |= is_tuned
        choice = self._obtain(numbers, range(len(numbers)) if is_hot else (), is_hot)
        # The first stay, since they tell which numbers change.
        self._history = [*self._history[: MAX_VARIANTS // 2], *self._later_history(), numbers]
        return choice

    def _later_history(self) -> list[Numbers]:
        return self._history[MAX_VARIANTS // 2 :][-MAX_VARIANTS:]

    def _obtain(self, numbers: Numbers, fixed: Collection[int], is_hot: bool) -> Choice:
        """Take a variant from the shelf, or compile it, and add it."""

        def accepts(blueprint: Blueprint) -> bool:
            if (sizes := blueprint.match(numbers)) is None:
                return False
            if is_hot:
                return not _leaves_open(blueprint, fixed) and not blueprint.is_outgrown(sizes)
            return self._runtime.specialises or not blueprint.is_specialised

        history = [*self._history, numbers]
        make = functools.partial(
            self._maker.make, self._template, history, fixed if is_hot else None
        )
        with collector.seldom(), collector.tidying():
            variant = Shelf(self._maker, self._structure).obtain(accepts, make)
        blueprint = variant.blueprint
        blueprint.announce(self._runtime)
        warms = self._runtime.specialises and isinstance(self._runtime.engine, Configurable)
        is_decoder = blueprint.dimensions.has_cache and self._runtime.engine.device.kind == "CPU"
        heat = Heat(blueprint.fixable, is_decoder) if warms and blueprint.fixable else None
        member = _Member(variant, heat)
        self._add(member, is_hot)
        sizes = blueprint.match(numbers)
        assert sizes is not None
        return Choice(variant, sizes, self._structure, numbers, member.heat)

    def _add(self, member: _Member, is_hot: bool) -> None:
        with self._lock("adding"):
            if member.variant.blueprint.is_specialised or (
                is_hot and member.variant.blueprint.fixable
            ):
                self._specialised = (member, *self._specialised[: MAX_SPECIALISED - 1])
            else:
                self._open = (*self._open[1 - MAX_VARIANTS :], member)
        self._on_change()

    def _best(self, numbers: Numbers) -> Choice | None:
        closest = sorted(self._specialised, key=lambda m: len(m.variant.blueprint.fixable))
        for variant, heat in (*closest, *self._open):
            if (sizes := variant.blueprint.match(numbers)) is not None:
                return Choice(variant, sizes, self._structure, numbers, heat)
        return None

    def _lock(self, purpose: str) -> threading.Lock:
        return self._locks.setdefault((os.getpid(), purpose), threading.Lock())


def _specialise(family: weakref.ref[Family], numbers: Numbers, steady: Sequence[int]) -> None:
    """A model that is dropped while this waits for its turn costs nothing more."""
    if (alive := family()) is not None:
        alive.specialise(numbers, steady)


def _leaves_open(blueprint: Blueprint, positions: Collection[int]) -> bool:
    return any(position in positions for position in blueprint.fixable)
