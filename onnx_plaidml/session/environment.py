"""onnxruntime's calls that concern the whole process."""

import logging
from typing import Any

import onnx_plaidml
from onnx_plaidml.engines import choice
from onnx_plaidml.errors import InputError
from onnx_plaidml.ops.registry import streams

_LEVELS = logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL


def get_device() -> str:
    """'GPU' if there is a usable one, and else 'CPU'."""
    return "GPU" if choice.exists("GPU") else "CPU"


def get_build_info() -> str:
    return f"onnx-plaidml {onnx_plaidml.__version__}"


def set_default_logger_severity(severity: int) -> None:
    """The level of our loggers, from 0 for debugging to 4 for fatal errors."""
    if severity not in range(len(_LEVELS)):
        raise InputError(f"a severity is 0, 1, 2, 3 or 4, not {severity!r}")
    logging.getLogger("onnx_plaidml").setLevel(_LEVELS[severity])


def set_seed(seed: int) -> None:
    """For the random operators that have no seed, in sessions that are made from now on."""
    streams.set_default_seed(seed)


def set_default_logger_verbosity(level: int) -> None:
    """Has no effect: there is one level of debugging."""


def disable_telemetry_events() -> None:
    """Has no effect: there is no telemetry."""


enable_telemetry_events = disable_telemetry_events


def preload_dlls(*arguments: Any, **keywords: Any) -> None:
    """Has no effect: no library of CUDA's is needed."""
