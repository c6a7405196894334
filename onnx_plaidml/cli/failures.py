"""End a command with one message, whatever goes wrong and whatever the console can show."""

import contextlib
import errno
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click

from onnx_plaidml.cli.reporting import printable, shortened
from onnx_plaidml.errors import Error

_INTERRUPTED = 130
_LONGEST_LINE = 2000
_log = logging.getLogger(__name__)


class PlainCommand(click.Command):
    """The outermost command of a script."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with plain_messages():  # which prints --help
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with plain_messages():
            return super().invoke(ctx)


class LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _lines(f"{record.levelname}: {super().format(record)}")


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Show errors and warnings without tracebacks or source lines."""

    def show(message: object, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {_lines(message)}", err=True)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt as interrupt:
            notes = getattr(interrupt, "__notes__", ())
            click.echo(" ".join(["Interrupted.", *notes]), err=True)
            raise SystemExit(_INTERRUPTED) from None
        except Exception as error:
            if isinstance(error, OSError):
                _check_standard_output(error)
            _log.debug("The command failed", exc_info=True)
            raise click.ClickException(_lines(_explanation(error))) from error


def _explanation(error: Exception) -> str:
    match error:
        case Error():
            return str(error).replace("check_dimensions=False", "--no-check-dimensions")
        case OSError():
            return str(error if error.filename else error.strerror or error)
        case MemoryError():
            return f"the machine is out of memory. {error}"
        case RecursionError():
            return "the model is nested past Python's recursion limit"
    return f"unexpected {error!r}. Please report it, with what `onnx-plaidml -vv` prints."


def _check_standard_output(error: OSError) -> None:
    """Drop what it cannot take, which Python would try to write once more at exit."""
    is_closed = isinstance(error, BrokenPipeError)
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as failure:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        is_closed = failure.errno in (errno.EPIPE, errno.EINVAL)  # the latter on Windows
        if not is_closed:
            raise click.ClickException(f"cannot print the report: {failure.strerror}") from error
    if is_closed:  # its reader, such as `head`, has seen enough
        raise SystemExit(1)


def _lines(message: object) -> str:
    lines = str(message).rstrip().split("\n")
    return "\n".join(printable(shortened(line, _LONGEST_LINE)) for line in lines)
