"""Spread work that releases the GIL, such as hashing and copying, over a few threads."""

import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from onnx_plaidml import background

T = TypeVar("T")
R = TypeVar("R")

_USUAL_THREADS = 4  # each holds a copy of one tensor, and memory is the bottleneck anyway


def in_threads(
    function: Callable[[T], R],
    items: Sequence[T],
    most: int = _USUAL_THREADS,
    between: Callable[[], object] = lambda: None,
) -> list[R]:
    """The results in order, or the error of the first item that fails.

    The caller only waits, so that Ctrl-C interrupts no item. It calls `between` before each one.
    """
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    waiting = list(range(len(items)))[::-1]
    ended = queue.SimpleQueue[bool]()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while not errors:
                number = waiting.pop()
                try:
                    results[number] = function(items[number])
                except BaseException as error:
                    errors[number] = error
                ended.put(False)
        ended.put(True)

    # Work in the background leaves the other cores to runs.
    count = 0 if background.is_current() else min(len(items), cores(), most)
    helpers = []
    try:
        # No thread can be started once the main one has ended, or when memory is short.
        with contextlib.suppress(RuntimeError):
            for _ in range(count if count > 1 else 0):
                helper = threading.Thread(target=contextvars.copy_context().run, args=(work,))
                helper.start()
                helpers.append(helper)
        working = len(helpers)
        while working:
            between()
            working -= ended.get()
        while waiting and not errors:
            between()
            number = waiting.pop()
            results[number] = function(items[number])
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors.pop(min(errors))
    return results


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1
