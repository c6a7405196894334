"""Errors, warnings and a model's own text, as a terminal should show them."""

import contextlib
import json
import math
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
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


def say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def say_table(rows: Iterable[Sequence[object]], right: Container[int] = ()) -> None:
    """Indented columns. Those numbered in `right` are aligned to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            c.rjust(widths[n]) if n in right else c.ljust(widths[n]) for n, c in enumerate(row)
        )
        click.echo(f"  {'  '.join(padded)}".rstrip())


def say_json(report: object) -> None:
    click.echo(json.dumps(_strict(report), indent=2, default=str))


def say_written(paths: Iterable[Path], report: dict[str, Any], as_json: bool, *lines: str) -> None:
    """The report of a command that writes files."""
    if as_json:
        say_json({"files": list(map(str, paths)), **report})
    else:
        say(*lines, *(f"Wrote {path} ({scaled(path.stat().st_size, 'B')})" for path in paths))


def scaled(amount: float, unit: str) -> str:
    """Such as '25.6 MB'."""
    for prefix in ("", "k", "M", "G"):
        if amount < 999.5:
            return f"{amount:.3g} {prefix}{unit}"
        amount /= 1000
    return f"{amount:.3g} T{unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become text."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
