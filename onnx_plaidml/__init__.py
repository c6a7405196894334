"""An ONNX inference backend that compiles models through Tile to any OpenCL GPU, or the CPU."""

import importlib
import time
from typing import TYPE_CHECKING, Any

from onnx_plaidml import collector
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
        ExecutionOrder,
        GraphOptimizationLevel,
        InferenceSession,
        IOBinding,
        ModelMetadata,
        NodeArg,
        OrtValue,
        RunOptions,
        SessionOptions,
        disable_telemetry_events,
        enable_telemetry_events,
        get_all_providers,
        get_available_providers,
        get_build_info,
        get_device,
        preload_dlls,
        set_default_logger_severity,
        set_default_logger_verbosity,
        set_seed,
    )
    from onnx_plaidml.session.replacing import replace_onnxruntime

__version__ = "1.0.0"
_IMPORTED_AT = time.time()

__all__ = [
    "DeviceError",
    "DeviceNotFoundError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FallbackWarning",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "LimitError",
    "Limits",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "UnsupportedError",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
_HOMES = {"Limits": "limits", "replace_onnxruntime": "session.replacing"}


def __getattr__(name: str) -> Any:
    """The other names need NumPy or onnx, so they are imported on first use."""
    if name in __all__:
        module = _HOMES.get(name, "session")
        with collector.seldom():
            return getattr(importlib.import_module(f"onnx_plaidml.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
