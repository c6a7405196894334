"""Make every failure name the node that it came from."""

import contextlib
from collections.abc import Iterator

from onnx_plaidml.errors import Error, ModelError
from onnx_plaidml.graph import Node


@contextlib.contextmanager
def blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{node}: {error}") from error.__cause__
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
        # An attribute of the wrong kind, or a size out of all proportion.
        raise ModelError(f"{node}: {type(error).__name__}: {error}") from error
