"""Print reports, in which a model's own text stays text."""

import json
import math
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

_WIDEST_COLUMN = 100  # a longer cell sticks out, instead of widening every row


def printable(text: str) -> str:
    """Text on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}...{text[-(length // 2) :]}"


def say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def say_step(text: str) -> None:
    """On standard error, so that a long search shows that it is alive."""
    click.echo(f"{printable(text)} ...", err=True)


def say_table(rows: Iterable[Sequence[object]], right: Container[int] = ()) -> None:
    """Indented columns. Those numbered in `right` are aligned to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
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
