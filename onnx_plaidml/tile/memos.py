"""Remember the algebra's results while a program is compiled. Its layers repeat their formulas."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_MOST_RESULTS = 8192
_clearers: list[Callable[[], None]] = []


def remembered(function: F) -> F:
    """For a function of sizes that records no guard."""
    cached: Any = functools.lru_cache(_MOST_RESULTS)(function)
    _clearers.append(cached.cache_clear)
    return cached


def forget() -> None:
    """A size may refer to a model's weights, which must not outlive it."""
    for clear in _clearers:
        clear()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    try:
        yield
    finally:
        forget()
