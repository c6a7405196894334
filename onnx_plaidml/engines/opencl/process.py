"""Keep OpenCL drivers and the process that hosts them from harming each other."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator, Mapping

from onnx_plaidml.errors import DeviceNotFoundError

_SIGACTION_BYTES = 256  # more than any system's `struct sigaction`

_driver_process: int | None = None


def note_drivers_started() -> None:
    global _driver_process
    _driver_process = os.getpid()


def require_own_drivers() -> None:
    """A forked child has a driver's state but not its threads, so any call would wait for ever."""
    if _driver_process not in (None, os.getpid()):
        raise DeviceNotFoundError(
            "OpenCL does not work in a process that was forked after it had started. Start "
            "processes with multiprocessing's 'spawn' or 'forkserver' method, or fork before "
            "the first model is prepared"
        )


@contextlib.contextmanager
def environment_defaults(defaults: Mapping[str, str]) -> Iterator[None]:
    """For variables that a library reads once, and that child processes must not inherit."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextlib.contextmanager
def signals_kept() -> Iterator[None]:
    """For a call that may start a driver's threads or its compiler.

    LLVM installs handlers that swallow SIGUSR1 and SIGQUIT, and PoCL one that hides division by
    zero. And PoCL aborts if Ctrl-C kills its linker, which inherits the signals that are held here.
    """
    if sys.platform == "win32":
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    saved = []
    for number in range(1, 32):
        action = ctypes.create_string_buffer(_SIGACTION_BYTES)
        if not sigaction(number, None, action):
            saved.append((number, action, signal.getsignal(number)))
    held = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        yield
    finally:
        try:
            for number, action, handler in saved:
                if signal.getsignal(number) is handler:  # else the main thread has just set it
                    sigaction(number, action, None)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, held)
