"""Run checks of a device in a process of their own: a broken driver may abort or never return.

The child prints each outcome, because a parent that ignores SIGCHLD reads every exit status as 0.
It also times itself, so that it ends even if the parent was killed meanwhile.
"""

import collections
import contextlib
import faulthandler
import importlib
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from onnx_plaidml.errors import DeviceError

Check: TypeAlias = Callable[[str], Any]
"""Runs the check of a name, and returns what it found, in JSON's types."""

_MARK = "onnx-plaidml outcome: "
_WATCHDOG_MARK = "Timeout ("  # how faulthandler's report starts
_ERROR = re.compile(r"\berror[:*]", re.IGNORECASE)
_SECONDS_TO_START = 60
_SECONDS_TO_EXIT = 5
_LAST_LINES = 50
_LONGEST_DETAIL = 300


class Outcome(NamedTuple):
    name: str
    found: Any = None
    failure: str | None = None
    """How the check raised, crashed or hung instead of returning."""


class _Ended(Exception):
    """The child's check did not return, and it will run no more."""


def outcomes(
    setup: Callable[..., Check],
    arguments: Sequence[str | None],
    names: Sequence[str],
    seconds: float,
    variables: Mapping[str, str] | None = None,
) -> Generator[Outcome, None, None]:
    """Of calling `setup(*arguments)` with each name. `variables` are defaults for the process.

    A check may take `seconds`. After a crash, a hang or an error the rest get a new process.
    Raises DeviceError if `setup`, which is a module's function, does not return.
    """
    waiting = collections.deque(names)
    while waiting:
        request = [setup.__module__, setup.__name__, arguments, list(waiting), seconds]
        with _child(json.dumps(request), variables or {}) as child:
            try:
                _next_finding(child, _SECONDS_TO_START)
            except _Ended as ended:
                raise DeviceError(f"opening the device {ended}") from None
            try:
                while waiting:
                    yield Outcome(waiting[0], _next_finding(child, seconds))
                    waiting.popleft()
            except _Ended as ended:
                failure = str(ended)
            else:
                _let_exit(child)
                return
        yield Outcome(waiting.popleft(), failure=failure)


@contextlib.contextmanager
def _child(
    request: str, variables: Mapping[str, str]
) -> Generator["subprocess.Popen[str]", None, None]:
    # A kernel from a cache would hide that the driver can no longer build it.
    uncached = {"ONNX_PLAIDML_CACHE_DIR": os.devnull, "POCL_KERNEL_CACHE": "0"}
    paths = {"PYTHONPATH": os.pathsep.join(map(os.fspath, sys.path))}
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-m", __name__, request],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**variables, **os.environ, **uncached, **paths},
        )
    except OSError as error:
        raise DeviceError(f"no process could be started to test it: {error}") from error
    try:
        yield child
    finally:
        child.kill()
        _let_exit(child)
        assert child.stdout
        child.stdout.close()


def _let_exit(child: "subprocess.Popen[str]") -> None:
    """A process that is stuck in a GPU's kernel driver survives even a kill."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_SECONDS_TO_EXIT)


def _next_finding(child: "subprocess.Popen[str]", seconds: float) -> Any:
    assert child.stdout
    printed: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)
    for line in child.stdout:
        if line.startswith(_MARK):
            found, is_last = json.loads(line.removeprefix(_MARK))
            if is_last:
                _let_exit(child)
                raise _Ended(found)
            return found
        if _WATCHDOG_MARK in line:
            raise _Ended(f"did not finish in {seconds:g} s")
        printed.append(line)
    _let_exit(child)
    clues = filter(None, (_cause_of_death(child.returncode), _detail(printed)))
    raise _Ended(f"crashed ({'; '.join(clues) or 'without a word'})")


def _cause_of_death(status: int | None) -> str | None:
    if not status:
        return None
    return signal.strsignal(-status) if status < 0 else f"exit status {status}"


def _detail(output: Iterable[str]) -> str:
    """The line that says most: a compiler's first error, or else the last."""
    lines = [line.strip() for line in output if line.strip()]
    telling = next(filter(_ERROR.search, lines), lines[-1] if lines else "")
    return telling[:_LONGEST_DETAIL].rstrip(".!")


def _serve(
    module: str, function: str, arguments: list[Any], names: list[str], seconds: float
) -> None:
    def report(found: Any, is_last: bool = False) -> None:
        # A driver may have left a line unfinished.
        print(f"\n{_MARK}{json.dumps([found, is_last])}", flush=True)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    if sys.platform != "win32":  # this may be inherited as ignored, and drivers wait for linkers
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # This watchdog needs no GIL, which a hung driver may hold.
    faulthandler.dump_traceback_later(_SECONDS_TO_START, exit=True)
    try:
        check = getattr(importlib.import_module(module), function)(*arguments)
        report(None)
        for name in names:
            faulthandler.dump_traceback_later(seconds, exit=True)
            report(check(name))
    except Exception as error:  # after which the driver's state is in doubt
        lines = str(error).splitlines()
        text = _detail(lines if _ERROR.search(str(error)) else [" ".join(lines)])
        report(f"failed ({text or repr(error)})", is_last=True)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
