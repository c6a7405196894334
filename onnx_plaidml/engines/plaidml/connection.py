"""Talk to the worker process, and replace it when it dies or hangs.

PlaidML aborts on many errors and hides OpenCL drivers from pyopencl, so it is never loaded here.
"""

import atexit
import collections
import contextlib
import io
import itertools
import json
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.plaidml import installation
from onnx_plaidml.errors import DeviceError, DeviceNotFoundError
from onnx_plaidml.tile import Program
from onnx_plaidml.tile.text import program_text

CPU_ID = "llvm_cpu.0"

_TIMEOUT_VARIABLE = "ONNX_PLAIDML_TIMEOUT"
_DEFAULT_TIMEOUT = 600.0
_LOADS_PER_PROCESS = 500  # PlaidML never frees some of what it compiles
_LOG_TAIL = 600


class _Process:
    def __init__(self) -> None:
        if reason := installation.problem():
            raise DeviceNotFoundError(reason)
        self.loaded: set[int] = set()
        self.freed = 0
        script = Path(__file__).with_name("worker.py")
        paths = json.dumps([os.fspath(path) for path in sys.path])
        try:
            self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (closed in `release`)
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-W", "ignore", script, paths],
                bufsize=0,  # a buffer's lock and contents would be copied into a fork
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=installation.environment(),
            )
        except OSError as error:
            raise DeviceError(f"PlaidML's process could not start: {error}") from error

    def exchange(self, request: Any) -> tuple[str | None, Any]:
        assert isinstance(self.child.stdin, io.RawIOBase)
        assert isinstance(self.child.stdout, io.RawIOBase)
        writer, reader = io.BufferedWriter(self.child.stdin), io.BufferedReader(self.child.stdout)
        try:
            pickle.dump(request, writer, pickle.HIGHEST_PROTOCOL)
            writer.flush()
            reply = pickle.load(reader)
        except BaseException:
            self.child.kill()
            with contextlib.suppress(OSError):
                writer.close()
            raise
        writer.detach()
        reader.detach()
        return reply

    def log_since(self, offset: int) -> str:
        self._log.seek(max(offset, self.log_size() - _LOG_TAIL))
        return " ".join(self._log.read().decode(errors="replace").split())

    def log_size(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def release(self) -> None:
        for stream in (self.child.stdin, self.child.stdout, self._log):
            if stream:
                stream.close()


class Worker:
    """A process that is started when it is needed. It serves one request at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._process: _Process | None = None
        self._garbage: collections.deque[int] = collections.deque()

    def call(self, method: str, *arguments: Any) -> Any:
        timeout = _timeout()
        with self.lock:
            process = self._running()
            offset, expired = process.log_size(), threading.Event()

            def expire() -> None:
                expired.set()
                process.child.kill()

            watchdog = threading.Timer(timeout, expire)
            watchdog.daemon = True
            watchdog.start()
            try:
                error, result = process.exchange((method, arguments))
            except (EOFError, OSError, pickle.UnpicklingError):
                error = f"its process ended with status {process.child.wait()}"
                if expired.is_set():
                    error = f"no answer came in {timeout:g} s, the limit in {_TIMEOUT_VARIABLE}"
            except BaseException:
                self.stop()
                raise
            finally:
                watchdog.cancel()
            if error is None:
                return result
            log = process.log_since(offset)
            self.stop()  # after any error, PlaidML's state is in doubt
            raise DeviceError(f"PlaidML failed: {error}" + (f" ({log})" if log else ""))

    def load(self, key: int, *arguments: Any) -> bool:
        """Make sure that the process has a function. Returns whether it had to be sent."""
        with self.lock:
            self._collect_garbage()
            if key in self._running().loaded:
                return False
            self.call("load", key, *arguments)
            self._running().loaded.add(key)
            return True

    def discard(self, key: int) -> None:
        """Free a function later. A finalizer may call this in the middle of any request."""
        self._garbage.append(key)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.child.kill()
            process.child.wait()
            process.release()

    def disown(self) -> None:
        """In a fork: leave the process to the parent."""
        if self._process:
            self._process.release()
            self._process.child.poll()  # not our child, which marks it as ended
        self.lock, self._process = threading.RLock(), None

    def _running(self) -> _Process:
        if self._process and self._process.child.poll() is not None:
            self.stop()
        self._process = self._process or _Process()
        return self._process

    def _collect_garbage(self) -> None:
        process = self._running()
        keys = [self._garbage.popleft() for _ in range(len(self._garbage))]
        if keys := [key for key in keys if key in process.loaded]:
            process.loaded.difference_update(keys)
            process.freed += len(keys)
            if process.freed > _LOADS_PER_PROCESS:
                self.stop()
            else:
                self.call("forget", keys)


WORKER = Worker()
atexit.register(WORKER.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WORKER.disown)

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
        weakref.finalize(self, WORKER.discard, self._key)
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
            self._sent.update({position: weakref.ref(a) for position, a in changed.items()})
            return WORKER.call("run", self._key, changed)


def _timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return min(float(text), threading.TIMEOUT_MAX)
    raise DeviceError(f"{_TIMEOUT_VARIABLE} must be a positive number of seconds, not {text!r}")
