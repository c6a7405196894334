"""Keep Python's cycle collector from taking an eighth of a compilation, and tidy up after one."""

import contextlib
import gc
import sys
import time
from collections.abc import Iterator

_ALLOCATIONS = 100_003
"""Between collections. No program would choose this number, so it is known to be ours."""
_LONG_SECONDS = 0.5


@contextlib.contextmanager
def seldom() -> Iterator[None]:
    """For work that makes many lasting objects, all of which each full collection would visit."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _ALLOCATIONS:
        yield
        return
    try:
        gc.set_threshold(_ALLOCATIONS)
        yield
    finally:
        if gc.get_threshold()[0] == _ALLOCATIONS:
            gc.set_threshold(usual)


@contextlib.contextmanager
def tidying() -> Iterator[None]:
    """After long work, give back what it has freed. glibc would keep that, for each thread."""
    start = time.monotonic()
    yield
    if time.monotonic() - start > _LONG_SECONDS:
        if gc.isenabled():
            gc.collect(1)  # a full one would visit all of the program's own objects
        if sys.platform == "linux":
            import ctypes

            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                trim(ctypes.c_size_t(0))
