"""Talk to the worker process, and replace it when it dies or hangs.

PlaidML aborts on many errors and hides OpenCL drivers from pyopencl, so it is never loaded here.
"""

import atexit
import collections
import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.plaidml.process import Process
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.tile import Program
from onnx_plaidml.tile.text import program_text

CPU_ID = "llvm_cpu.0"

_TIMEOUT_VARIABLE = "ONNX_PLAIDML_TIMEOUT"
_DEFAULT_TIMEOUT = 600.0
_RENEWAL_SECONDS = 5.0
"""PlaidML never frees some of what it compiles. So a process is replaced once its dropped functions
took this long to compile, and longer than it will take to compile the others again."""


class Worker:
    """A process that is started when it is needed. It serves one request at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.starting = threading.RLock()
        """Holds back a fork, whose copies of half-made pipes would keep them open."""
        self._process: Process | None = None
        self._compile_seconds: dict[int, float] = {}
        """For each function in the process."""
        self._dropped: collections.deque[int] = collections.deque()
        self._dropped_seconds = 0.0

    def call(self, method: str, *arguments: Any) -> Any:
        timeout = _timeout()
        with self.lock:
            process = self._running()
            offset = process.log_size()
            try:
                reply = process.ask(timeout, method, *arguments)
            except BaseException:
                self.stop()  # nothing else ends a compilation or a run
                raise
            late = f"no answer came in {timeout:g} s, the limit in {_TIMEOUT_VARIABLE}"
            error, result = reply or (late, None)
            if error is None:
                return result
            log = process.log_since(offset)
            self.stop()  # after any error, PlaidML's state is in doubt
            raise DeviceError(f"PlaidML failed: {error}" + (f" ({log})" if log else ""))

    def load(self, key: int, *arguments: Any) -> bool:
        """Make sure that the process has a function. Returns whether it had to be sent."""
        with self.lock:
            self._renew_if_due()
            self._running()
            if key in self._compile_seconds:
                return False
            start = time.monotonic()
            self.call("load", key, *arguments)
            self._compile_seconds[key] = time.monotonic() - start
            return True

    def discard(self, key: int) -> None:
        """Free a function. A finalizer may call this in the middle of any request."""
        if process := self._process:
            process.post("forget", key)
            self._dropped.append(key)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.end()

    def stop_if_idle(self) -> None:
        """At exit. A daemon thread may be in a request; then the process ends with this one."""
        if self.lock.acquire(blocking=False):
            try:
                self.stop()
            finally:
                self.lock.release()

    def leave_to_parent(self) -> None:
        """In a fork."""
        if self._process:
            self._process.disown()
        self.lock, self._process = threading.RLock(), None
        self.starting.release()

    def _running(self) -> Process:
        if self._process and self._process.child.poll() is not None:
            self.stop()
        if not self._process:
            self._compile_seconds, self._dropped_seconds = {}, 0
            with self.starting:
                self._process = Process()
        return self._process

    def _renew_if_due(self) -> None:
        if not self._dropped:
            return
        while self._dropped:
            self._dropped_seconds += self._compile_seconds.pop(self._dropped.popleft(), 0)
        if self._dropped_seconds > max(_RENEWAL_SECONDS, sum(self._compile_seconds.values())):
            self.stop()


WORKER = Worker()
atexit.register(WORKER.stop_if_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=WORKER.starting.acquire,
        after_in_parent=WORKER.starting.release,
        after_in_child=WORKER.leave_to_parent,
    )

_keys = itertools.count()


class RemoteFunction:
    """A program in PlaidML's safe subset, compiled in the worker, and again in any later one."""

    def __init__(self, program: Program, device: str) -> None:
        text = program_text(program)
        self._key = next(_keys)
        self._inputs = [(tensor.dtype, tensor.shape) for tensor in program.inputs]
        results = [(tensor.dtype, tensor.shape) for tensor in program.outputs]
        self._definition = (
            device,
            text.code,
            {name: constant.array for name, constant in text.weights.items()},
            dict(zip(text.inputs, self._inputs, strict=True)),
            dict(zip(text.outputs, results, strict=True)),
        )
        self._sent: dict[int, weakref.ref[Array]] = {}
        weakref.finalize(self, WORKER.discard, self._key).atexit = False
        WORKER.load(self._key, *self._definition)

    def run(self, inputs: Sequence[Array], repeating: bool = False) -> list[Array]:
        """With `repeating`, an array that the last run had too has not changed, and is not sent."""
        arrays = [np.asarray(array) for array in inputs]
        if [(array.dtype, array.shape) for array in arrays] != self._inputs:
            raise TypeError(f"the inputs must be {self._inputs}")
        with WORKER.lock:
            if WORKER.load(self._key, *self._definition) or not repeating:
                self._sent.clear()
            changed = {
                position: array
                for position, array in enumerate(arrays)
                if position not in self._sent or self._sent[position]() is not array
            }
            self._sent = {}  # in case the call is interrupted
            results = WORKER.call("run", self._key, changed)
            self._sent = dict(enumerate(map(weakref.ref, arrays)))
            return results


def _timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise DeviceError(f"{_TIMEOUT_VARIABLE} must be a positive number of seconds, not {text!r}")
