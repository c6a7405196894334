"""Spread work that releases the GIL, such as hashing and copying, over a few threads."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 4  # each holds a copy of one tensor, and memory is the bottleneck anyway


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The results in order, or the error of the first item that fails. The caller works too."""
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = list(range(len(items)))[::-1]

    def work() -> None:
        with contextlib.suppress(IndexError):
            while not errors:
                number = waiting.pop()
                try:
                    results[number] = function(items[number])
                except Exception as error:
                    errors[number] = error

    helpers = []
    try:
        # No thread can be started once the main one has ended, or when memory is short.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(len(items), cores(), _MOST_THREADS) - 1):
                helper = threading.Thread(target=contextvars.copy_context().run, args=(work,))
                helper.start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[min(errors)]
    return results


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1
