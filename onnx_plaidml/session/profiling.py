"""A session's profile, in the form of onnxruntime's: a list of trace events."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from onnx_plaidml.drafts import replacing
from onnx_plaidml.engines.runtime.profile import profile
from onnx_plaidml.locks import new_lock
from onnx_plaidml.session.providers import OURS

_MOST_EVENTS = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._start = time.time_ns(), time.perf_counter()
        moment = time.strftime("%Y-%m-%d_%H-%M-%S")
        self._name = f"{prefix}_{moment}_{self.start_ns // 10**6 % 1000:03}.json"
        self._events: list[dict[str, Any]] = []
        self._lock = new_lock()

    def note(self, name: str, start: float | None = None) -> None:
        start = start or self._start
        self._add("Session", name, start, time.perf_counter() - start, {})

    def timed(self, run: Callable[[], Any], executables: Iterable[object]) -> Any:
        """Runs take turns meanwhile. Kernels appear from the run after their compilation on."""
        results: list[Any] = []
        with self._lock:
            start = time.perf_counter()
            kernels = profile(executables, lambda: results.append(run()))
            for kernel in kernels:
                node = kernel.origins[0] if kernel.origins else None
                about = {
                    "op_name": node.operator if node else "",
                    "provider": OURS,
                    "nodes": [origin.name for origin in kernel.origins],
                }
                name = f"{node.name if node else kernel.kernel}_kernel_time"
                self._add("Node", name, start + kernel.start, kernel.seconds, about)
            self.note("model_run", start)
        return results[0]

    def write(self) -> str:
        with self._lock, replacing(Path(self._name)) as draft:
            draft.write_text(json.dumps(self._events), "ascii")
        return self._name

    def _add(self, kind: str, name: str, start: float, seconds: float, about: Any) -> None:
        if len(self._events) < _MOST_EVENTS:
            times = {"ts": round((start - self._start) * 1e6), "dur": round(seconds * 1e6)}
            place = {"pid": os.getpid(), "tid": threading.get_native_id(), "ph": "X"}
            self._events.append({"cat": kind, "name": name, **times, **place, "args": about})
