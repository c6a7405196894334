"""From a Tile program to a module of kernels. This needs no device.

Tile -lower-> stages -schedules-> kernels -an engine's printer-> Module
"""

import importlib
import mmap
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_plaidml.compiler.generating import generate, problems_of

__all__ = ["generate", "problems_of"]

_BYTES_TO_IMPORT = 32 * 1024 * 1024


def __getattr__(name: str) -> Any:
    """A start from a stored plan needs only `ir` and `target`."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if (module := f"{__name__}.generating") not in sys.modules:
        try:  # an import that runs out of memory may end in any error
            mmap.mmap(-1, _BYTES_TO_IMPORT, access=mmap.ACCESS_COPY).close()
        except OSError:
            raise MemoryError(f"the compiler needs about {_BYTES_TO_IMPORT >> 20} MiB") from None
    return getattr(importlib.import_module(module), name)
