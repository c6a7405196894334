"""An ONNX inference backend that compiles models through Tile to any OpenCL GPU, or the CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from onnx_plaidml.errors import (
    DeviceError,
    DeviceNotFoundError,
    Error,
    FallbackWarning,
    InputError,
    LimitError,
    ModelError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from onnx_plaidml.limits import Limits
    from onnx_plaidml.session import (
        ExecutionMode,
        GraphOptimizationLevel,
        InferenceSession,
        SessionOptions,
        get_available_providers,
    )

__version__ = "1.0.0"

__all__ = [
    "DeviceError",
    "DeviceNotFoundError",
    "Error",
    "ExecutionMode",
    "FallbackWarning",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "LimitError",
    "Limits",
    "ModelError",
    "SessionOptions",
    "UnsupportedError",
    "get_available_providers",
]


def __getattr__(name: str) -> Any:
    """The other names need NumPy or onnx, so they are imported on first use."""
    if name in __all__:
        module = "limits" if name == "Limits" else "session"
        return getattr(importlib.import_module(f"onnx_plaidml.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
