"""What this release is, down to its source: a checkout changes while its version does not."""

import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator

import ml_dtypes
import numpy as np
import onnx

_PACKAGE = sys.modules[__name__.partition(".")[0]]
_CLOCK_SKEW_SECONDS = 2


@functools.cache
def fingerprint() -> str | None:
    """None if the source has changed since it was imported, so that it is not what runs."""
    versions = [module.__version__ for module in (_PACKAGE, np, ml_dtypes, onnx)]
    digest = hashlib.sha256(repr((versions, sys.version_info[:2], sys.byteorder)).encode())
    try:
        for name, entry in _files(_PACKAGE.__path__[0]):
            with open(entry, "rb", buffering=0) as file:  # noqa: PTH123
                digest.update(os.fsencode(name) + hashlib.sha256(file.read()).digest())
    except OSError:
        return None
    return digest.hexdigest() if is_unchanged() else None


def is_unchanged() -> bool:
    """Parts are imported when they are first needed, so an edit may take effect at any time."""
    start, end = _PACKAGE._IMPORTED_AT, time.time() + _CLOCK_SKEW_SECONDS
    try:
        times = (entry.stat().st_mtime for _, entry in _files(_PACKAGE.__path__[0]))
        return not any(start <= changed <= end for changed in times)
    except OSError:
        return False


def _files(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc", ".ll")):
            yield prefix + entry.name, entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry.path, f"{prefix}{entry.name}/")
