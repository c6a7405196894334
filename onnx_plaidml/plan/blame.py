"""Make every failure name the node that it came from."""

import contextlib
from collections.abc import Iterator

from onnx_plaidml.errors import Error, LimitError, ModelError
from onnx_plaidml.graph import Node


@contextlib.contextmanager
def blaming(node: Node | str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{node}: {error}") from error.__cause__
    except MemoryError as error:
        raise LimitError(f"{node}: the machine is out of memory: {error}") from error
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        # An attribute of the wrong kind, or a size out of all proportion.
        raise ModelError(f"{node}: {type(error).__name__}: {error}") from error
