"""Tell whether one candidate is faster than another, on a machine that may be busy."""

import statistics
from collections.abc import Callable
from typing import TypeAlias

Timer: TypeAlias = Callable[[], float]

_MARGIN = 1.02
_ROUNDS = 21
_MOST_LOSSES = 3
"""Of two equal candidates, one wins 18 of 21 rounds less than once in a thousand contests."""


def speedup(challenger: Timer, holder: Timer) -> float | None:
    """How many times faster the challenger is, or None unless it is faster reliably.

    The two run in adjacent pairs, in alternating order, so that a slow spell hits both.
    """
    ratios: list[float] = []
    for number in range(_ROUNDS):
        if number % 2:
            theirs, ours = holder(), challenger()
        else:
            ours, theirs = challenger(), holder()
        ratios.append(theirs / ours)
        if sum(ratio < _MARGIN for ratio in ratios) > _MOST_LOSSES:
            return None
    return statistics.median(ratios)
