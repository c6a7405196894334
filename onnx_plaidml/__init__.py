"""An ONNX inference backend that compiles models through Tile to any OpenCL GPU or CPU."""

from onnx_plaidml.errors import (
    DeviceError,
    DeviceNotFoundError,
    Error,
    FallbackWarning,
    InputError,
    ModelError,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "DeviceNotFoundError",
    "Error",
    "FallbackWarning",
    "InputError",
    "ModelError",
    "UnsupportedError",
]
