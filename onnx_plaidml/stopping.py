"""Let another thread end a run."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from onnx_plaidml.errors import Error

_wish = contextvars.ContextVar[Callable[[], object] | None]("wish", default=None)


@contextlib.contextmanager
def when(is_wished: Callable[[], object]) -> Iterator[None]:
    token = _wish.set(is_wished)
    try:
        check()
        yield
    finally:
        _wish.reset(token)


def check() -> None:
    """A run calls this between its steps, and wherever it lets a Ctrl-C through."""
    if (is_wished := _wish.get()) and is_wished():
        raise Error("Exiting due to terminate flag being set to true.")  # programs match on this
