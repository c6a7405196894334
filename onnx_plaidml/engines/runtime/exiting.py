"""What happens when the interpreter exits.

Python ends a daemon thread when it next wants the GIL, which aborts the process if the thread is
inside a driver. So the exit waits for those that are, and keeps the others out.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable
from types import TracebackType

_inside: list[int] = []
_exiting_thread: int | None = None
_chores: list[Callable[[], object]] = []


def at_exit(chore: Callable[[], object]) -> None:
    """Run this when no thread uses a driver any more, and not in a forked child. Last in, first."""
    _chores.append(chore)


class Delaying:
    """A `with` block that the exit waits for. Threads may share one."""

    def __enter__(self) -> None:
        _inside.append(threading.get_ident())
        if _exiting_thread is not None:
            stop_if_exiting()

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        _inside.remove(threading.get_ident())


def is_exiting() -> bool:
    """Whether another thread is ending the process."""
    return _exiting_thread not in (None, threading.get_ident())


def stop_if_exiting() -> None:
    """Long work calls this between its steps."""
    if is_exiting():
        while threading.get_ident() in _inside:
            _inside.remove(threading.get_ident())
        threading.Event().wait()


class _LastHandler:
    """Works when `atexit` drops it, since other handlers may still wait for a thread's run."""

    is_due = False

    def __call__(self) -> None:
        self.is_due = True

    def __del__(self) -> None:
        global _exiting_thread
        if self.is_due:
            _exiting_thread = threading.get_ident()
            while set(_inside) - {_exiting_thread}:
                time.sleep(0.001)
            while _chores:
                _chores.pop()()


def _start_afresh() -> None:
    _inside[:] = [thread for thread in _inside if thread == threading.get_ident()]
    _chores.clear()


atexit.register(_LastHandler())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
