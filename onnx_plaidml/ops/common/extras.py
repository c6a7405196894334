"""The optional packages that a few operators need."""

import importlib
from types import ModuleType

from onnx_plaidml.errors import UnsupportedError


def imported(module: str, distribution: str) -> ModuleType:
    try:
        importlib.import_module(module.partition(".")[0])
        return importlib.import_module(module)
    except ImportError:
        raise UnsupportedError(
            f"it needs an optional package: pip install {distribution}"
        ) from None
