"""Find the sizes that an open compilation spends its time on."""

import collections
import statistics
from collections.abc import Sequence
from typing import TypeAlias

HOT_SECONDS = 0.5
"""Specialising costs about a second of one core, and saves about a tenth of each run."""
DECODERS_PATIENCE = 40
"""A CPU's open kernels have paths for one token, and a decoder takes long to compile."""
FEWEST_RUNS = 8
_RECENT_RUNS = 64
_SHARE_OF_A_SHAPE = 0.25
_SHARE_OF_A_SIZE = 0.9

Numbers: TypeAlias = tuple[int, ...]


class Heat:
    """Threads may share one: a lost update only delays the verdict."""

    def __init__(self, fixable: Sequence[int], is_decoder: bool = False) -> None:
        self._fixable, self._patience_for_sizes = fixable, DECODERS_PATIENCE if is_decoder else 1
        self._recent = collections.deque[tuple[Numbers, float]](maxlen=_RECENT_RUNS)
        self._seconds = self._due = 0.0

    def add(self, numbers: Numbers, seconds: float) -> bool:
        """Whether it is time to ask for a verdict."""
        self._recent.append((numbers, seconds))
        self._seconds += seconds
        return self._seconds >= self._due + HOT_SECONDS and len(self._recent) >= FEWEST_RUNS

    def cool(self) -> None:
        self._recent.clear()
        self._seconds = self._due = 0

    def verdict(self, patience: float) -> tuple[Numbers, Sequence[int]] | None:
        """The numbers of a typical run, and the positions of those to fix.

        That is a whole shape that recurs, or else the sizes that stay while others change, such
        as one token against a growing cache. There may be none. The runs take `patience` times the
        usual time first.
        """
        recent, self._due = list(self._recent.copy()), self._seconds
        if self._seconds < patience * HOT_SECONDS:
            return None
        spent: dict[Numbers, list[float]] = collections.defaultdict(list)
        for numbers, seconds in recent:
            spent[numbers].append(seconds)
        repeated = [numbers for numbers, times in spent.items() if len(times) >= FEWEST_RUNS]
        hottest = max(repeated, key=lambda numbers: sum(spent[numbers]), default=None)
        if hottest and sum(spent[hottest]) >= _SHARE_OF_A_SHAPE * sum(t for _, t in recent):
            return hottest, self._fixable
        if len(recent) < 2 * FEWEST_RUNS or self._seconds < self._patience_for_sizes * HOT_SECONDS:
            return None
        usual = {n: statistics.mode(numbers[n] for numbers, _ in recent) for n in self._fixable}
        steady = [
            position
            for position, value in usual.items()
            if sum(numbers[position] == value for numbers, _ in recent)
            >= _SHARE_OF_A_SIZE * len(recent)
        ]
        alike = [run for run in recent if all(run[0][n] == usual[n] for n in steady)]
        alike.sort(key=lambda run: run[1])
        return (alike[len(alike) // 2][0], steady) if alike else None
