"""Keep Python's cycle collector from taking an eighth of a compilation."""

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS = 100_003
"""Between collections. No program would choose this number, so it is known to be ours."""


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
