"""Measure time and memory."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 3, 5, 10_000


def seconds_of(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def run_times(run: Callable[[], object], runs: int | None, warmup: int) -> dict[str, float]:
    """Statistics in milliseconds, over so many runs or else over a few seconds."""
    for _ in range(warmup):
        run()
    end = time.perf_counter() + _SECONDS
    times: list[float] = []
    while len(times) < (runs or _MOST_RUNS):
        if not runs and len(times) >= _FEWEST_RUNS and time.perf_counter() > end:
            break
        times.append(seconds_of(run) * 1e3)
    levels = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    figures = {f"{name}_ms": float(np.percentile(times, level)) for name, level in levels.items()}
    return {"runs": len(times), "mean_ms": float(np.mean(times)), **figures}


def peak_memory() -> int | None:
    """The most bytes of host memory that this process has held. On Windows it takes psutil."""
    if sys.platform == "win32":
        try:
            import psutil
        except ImportError:
            return None
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
