"""Nodes that break the standard in a way whose meaning is clear. They run, with a note."""

import contextlib
import contextvars
from collections.abc import Iterator

_notes = contextvars.ContextVar[list[str] | None]("notes", default=None)


def tolerate(is_off: object, note: str) -> bool:
    """Whether `is_off` holds. The note says how the node is read then."""
    if is_off and (notes := _notes.get()) is not None and note not in notes:
        notes.append(note)
    return bool(is_off)


@contextlib.contextmanager
def noting() -> Iterator[list[str]]:
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)
