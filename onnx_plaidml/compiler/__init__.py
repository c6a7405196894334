"""From a Tile program to a module of kernels. This needs no device.

Tile -lower-> stages -schedules-> kernels -an engine's printer-> Module
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_plaidml.compiler.generating import generate, problems_of

__all__ = ["generate", "problems_of"]


def __getattr__(name: str) -> Any:
    """A start from a stored plan needs only `ir` and `target`."""
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.generating"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
