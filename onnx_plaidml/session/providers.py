"""onnxruntime's execution providers, as wishes for a device."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from onnx_plaidml.engines import choice
from onnx_plaidml.errors import FallbackWarning, InputError

Providers: TypeAlias = dict[str, dict[str, str]]
"""With their options, in order of preference."""

OURS, _CPU = _ALWAYS = "PlaidMLExecutionProvider", "CPUExecutionProvider"
_FOR_GPUS = tuple(
    f"{name}ExecutionProvider"
    for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "WebGpu")
)


def get_available_providers() -> list[str]:
    """Either stands for the best device."""
    return list(_ALWAYS)


def get_all_providers() -> list[str]:
    return [*_FOR_GPUS, *_ALWAYS]


def named(providers: Sequence[Any] | None, options: Sequence[Any] | None) -> Providers:
    entries = [providers] if isinstance(providers, str) else list(providers or ())
    found: Providers = {}
    for number, entry in enumerate(entries):
        own = options[number] if options and number < len(options) else {}
        name, own = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, own)
        if not isinstance(name, str) or not isinstance(own or {}, Mapping):
            raise InputError(f"a provider is a name, or a name and a dict, not {entry!r}")
        found.setdefault(name, {str(key): str(value) for key, value in (own or {}).items()})
    return found


def device_for(providers: Providers) -> str | None:
    """The GPU that they ask for. None is the best device, or that of ONNX_PLAIDML_DEVICE."""
    name = _wish(providers)
    if name is None or os.environ.get("ONNX_PLAIDML_DEVICE", "").strip():
        return None
    number = providers[name].get("device_id", "0")
    if choice.exists(device := f"GPU:{number}"):
        return device
    message = f"{name} asks for GPU {number}, which is not here; running on the best device"
    warnings.warn(message, FallbackWarning, stacklevel=3)
    return None


def is_standing_in() -> bool:
    return hasattr(sys.modules.get("onnxruntime"), "__onnx_plaidml__")


def in_use(providers: Providers, is_on_gpu: bool) -> Providers:
    """Programs branch on the first, so one that takes us for onnxruntime gets a name it knows."""
    granted = [name] if is_on_gpu and (name := _wish(providers)) else []
    rest = (_CPU, OURS) if is_standing_in() else _ALWAYS
    return {name: providers.get(name, {}) for name in (*granted, *rest)}


def _wish(providers: Providers) -> str | None:
    """The CPU's provider takes every node, so later ones do not count."""
    for name, options in providers.items():
        if name in _FOR_GPUS or (name == OURS and "device_id" in options):
            return name
        if name in _ALWAYS:
            break
    return None
