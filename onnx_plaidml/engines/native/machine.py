"""What the operating system says about the cores and their caches."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from onnx_plaidml.errors import InputError

_VARIABLE = "ONNX_PLAIDML_THREADS"
_USUAL_CACHES = 512 * 1024, 16 * 1024 * 1024


def default_threads() -> int:
    text = os.environ.get(_VARIABLE, "").strip()
    if text and not (text.isdecimal() and len(text) < 10):
        raise InputError(f"{_VARIABLE} is a whole number, or 0 for all cores, not {text!r}")
    return int(text or 0) or usable_cores()


def usable_cores(root: Path = Path("/")) -> int:
    """Those that the process may run on, or fewer if its control groups ration its time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *map(math.ceil, _quotas(root))]))


def cache_sizes() -> tuple[int, int]:
    """The bytes in a core's second cache, and in the last one."""
    sizes: dict[int, int] = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            kibibytes = int((folder / "size").read_text().strip().removesuffix("K"))
            sizes[int((folder / "level").read_text())] = kibibytes * 1024
    if not sizes.get(2):
        return _USUAL_CACHES
    # A larger one is shared by a cluster of cores.
    return min(max(sizes[2], 256 * 1024), 2 * 1024 * 1024), sizes[max(sizes)]


def _quotas(root: Path) -> Iterator[float]:
    """In cores. Each group above the process's own limits it too."""
    try:
        groups = [line.split(":", 2) for line in _text(root / "proc/self/cgroup").splitlines()]
    except OSError:
        return
    for _, controllers, name in groups:
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / each
            with contextlib.suppress(OSError, ValueError):  # no limit reads 'max' or -1
                quota, period = map(int, " ".join(_text(folder / f) for f in files).split())
                if quota > 0:
                    yield quota / period


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())
