"""Operators that other installed packages offer through an entry point."""

import functools
import threading

GROUP = "onnx_plaidml.operators"
"""An entry's name is an operator domain, and its value a module that registers the operators."""

_LOCK = threading.RLock()


def load(domain: str) -> tuple[str, ...]:
    """Import the plug-ins for a domain, once, and say what went wrong with each broken one."""
    with _LOCK:
        return _load(domain or "ai.onnx")


@functools.lru_cache(maxsize=256)
def _load(domain: str) -> tuple[str, ...]:
    from importlib import metadata

    failures = []
    for entry in metadata.entry_points(group=GROUP, name=domain):
        try:
            entry.load()
        except Exception as error:
            package = f" of the package {entry.dist.name!r}" if entry.dist else ""
            reason = f"{type(error).__name__}: {error}"
            failures.append(f"the plug-in {entry.value!r}{package} failed to load ({reason})")
    return tuple(failures)
