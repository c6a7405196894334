"""The optional packages that a few operators need."""

import importlib
from types import ModuleType

from onnx_plaidml.errors import UnsupportedError


def imported(package: str, module: str, distribution: str) -> ModuleType:
    try:
        return importlib.import_module(f".{module}", importlib.import_module(package).__name__)
    except ImportError:
        raise UnsupportedError(
            f"it needs an optional package: pip install {distribution}"
        ) from None
