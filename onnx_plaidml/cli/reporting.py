"""Errors, warnings and a model's own text, as a terminal should show them."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import click

from onnx_plaidml.errors import Error


def printable(text: str) -> str:
    """Text on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _lines(message: object) -> str:
    return "\n".join(map(printable, str(message).split("\n")))


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Show our errors and all warnings without tracebacks or source lines."""

    def show(message: object, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {_lines(message)}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            raise click.ClickException(_lines(error)) from error
