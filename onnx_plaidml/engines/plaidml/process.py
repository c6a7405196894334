"""One worker process, and the thread that carries requests to it.

A caller never blocks on a pipe, because on Windows Ctrl-C does not end that wait.
"""

import contextlib
import io
import json
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, TypeAlias

from onnx_plaidml.engines.plaidml import installation
from onnx_plaidml.errors import DeviceError, DeviceNotFoundError

Reply: TypeAlias = tuple[str | None, Any]
"""What went wrong, or None and the result."""
_Inbox: TypeAlias = queue.SimpleQueue[Reply]

_LOG_TAIL = 600
_POLL_SECONDS = 0.1


class Process:
    def __init__(self) -> None:
        if reason := installation.problem():
            raise DeviceNotFoundError(reason)
        script = Path(__file__).with_name("worker.py")
        paths = json.dumps([os.fspath(path) for path in sys.path])
        self._requests: queue.SimpleQueue[tuple[Any, _Inbox] | None] = queue.SimpleQueue()
        self._courier = threading.Thread(target=self._carry, name="PlaidML", daemon=True)
        try:
            with contextlib.ExitStack() as undo:
                self._log = undo.enter_context(tempfile.TemporaryFile(buffering=0))
                self.child = subprocess.Popen(
                    [sys.executable, "-P", "-W", "ignore", script, paths],
                    bufsize=0,  # so that a fork can close these without a flush or a lock
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=installation.environment(),
                )
                undo.enter_context(self.child)
                self._courier.start()
                undo.pop_all()
        except (OSError, RuntimeError) as error:
            raise DeviceError(f"PlaidML's process could not start: {error}") from error

    def post(self, method: str, *arguments: Any) -> _Inbox:
        """Send a request without waiting. Safe in a finalizer, which may run anywhere."""
        inbox: _Inbox = queue.SimpleQueue()
        self._requests.put(((method, arguments), inbox))
        return inbox

    def ask(self, seconds: float, method: str, *arguments: Any) -> Reply | None:
        """The reply, or None if it does not come in time."""
        inbox, end = self.post(method, *arguments), time.monotonic() + seconds
        while time.monotonic() < end:
            with contextlib.suppress(queue.Empty):
                return inbox.get(timeout=_POLL_SECONDS)
        return None

    def log_since(self, offset: int) -> str:
        self._log.seek(max(offset, self.log_size() - _LOG_TAIL))
        return " ".join(self._log.read().decode(errors="replace").split())

    def log_size(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def end(self) -> None:
        self.child.kill()
        self._requests.put(None)
        self.child.wait()
        self._courier.join()
        self._close()

    def disown(self) -> None:
        """In a fork: leave the process to the parent."""
        self._close()
        self.child.poll()  # not our child, which marks it as ended

    def _close(self) -> None:
        for stream in (self.child.stdin, self.child.stdout, self._log):
            if stream:
                stream.close()

    def _carry(self) -> None:
        assert isinstance(self.child.stdin, io.RawIOBase)
        assert isinstance(self.child.stdout, io.RawIOBase)
        writer, reader = io.BufferedWriter(self.child.stdin), io.BufferedReader(self.child.stdout)
        with contextlib.suppress(OSError), reader, writer:
            while item := self._requests.get():
                item[1].put(self._exchange(item[0], writer, reader))
                del item

    def _exchange(
        self, request: Any, writer: io.BufferedWriter, reader: io.BufferedReader
    ) -> Reply:
        try:
            pickle.dump(request, writer, pickle.HIGHEST_PROTOCOL)
            writer.flush()
            return pickle.load(reader)
        except Exception as error:
            self.child.kill()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                return f"its process ended with status {self.child.wait()}", None
            return f"{type(error).__name__}: {error}", None
