"""The decisions inside a schedule that a tuner can make differently."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Choices: TypeAlias = Mapping[str, Mapping[str, int]]
"""For each decision's name, the fields of its parameters."""


@dataclass(frozen=True)
class _Decision:
    chosen: Any
    is_valid: Callable[[Any], bool]
    rivals: Callable[[], Iterable[Any]]

    def alternatives(self) -> Iterator[Mapping[str, int]]:
        """Rivals and small changes by turns, since the time may run out at any point."""
        changed = (
            dataclasses.replace(self.chosen, **{name: other})
            for name, value in dataclasses.asdict(self.chosen).items()
            for other in _nearby(value)
        )
        valid = (filter(self.is_valid, each) for each in (self.rivals(), changed))
        return (dataclasses.asdict(other) for other in _by_turns(valid) if other != self.chosen)


class Chooser:
    """Makes the decisions for one problem as `wanted` says, and notes which ones came up."""

    def __init__(self, wanted: Choices) -> None:
        self._wanted = wanted
        self._decisions: dict[str, _Decision] = {}
        self.made: dict[str, Mapping[str, int]] = {}
        """The wanted choices that took effect."""

    def pick(
        self,
        name: str,
        default: T,
        is_valid: Callable[[T], bool],
        rivals: Callable[[], Iterable[T]],
    ) -> T:
        chosen: Any = default
        fields = self._wanted.get(name)
        if fields and _is_like(fields, dataclasses.asdict(chosen)):
            wanted = dataclasses.replace(chosen, **_defaults_of(chosen) | dict(fields))
            if wanted != default and is_valid(wanted):
                chosen, self.made[name] = wanted, fields
        self._decisions[name] = _Decision(chosen, is_valid, lambda: (*rivals(), default))
        return chosen

    def alternatives(self) -> Iterator[Choices]:
        """The choices that differ from these in one decision."""

        def changing(name: str) -> Iterator[Choices]:
            return (self.made | {name: other} for other in self._decisions[name].alternatives())

        return _by_turns(map(changing, self._decisions))


def _defaults_of(parameters: Any) -> dict[str, int]:
    """What a field was, in effect, before it was added."""
    fields = dataclasses.fields(parameters)
    return {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}


def _is_like(fields: Mapping[str, int], default: Mapping[str, int]) -> bool:
    """Stored choices may have been edited. Those of an earlier release may lack fields."""
    return fields.keys() <= default.keys() and all(
        type(value) is type(default[name]) and (isinstance(value, bool) or value > 0)
        for name, value in fields.items()
    )


def _nearby(value: int) -> list[int]:
    return [not value] if isinstance(value, bool) else [n for n in (2 * value, value // 2) if n]


def _by_turns(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for turn in itertools.zip_longest(*groups) for item in turn if item is not None)
