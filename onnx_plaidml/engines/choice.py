"""Find the engine and device that a user's words mean."""

import importlib
import logging
import os
import re
import warnings
from collections.abc import Iterator

from onnx_plaidml.engines.protocol import Candidate, Engine
from onnx_plaidml.errors import DeviceNotFoundError, FallbackWarning

ENGINES = ("opencl", "plaidml", "numpy")
"""In order of preference. Each is a package here with `candidates()`, best device first."""

_log = logging.getLogger(__name__)
_KIND = re.compile(r"(CPU|GPU|CUDA)(?::(\d{1,9}))?", re.IGNORECASE | re.ASCII)
_PLAIDML_ID = re.compile(r"(llvm|opencl|metal|cm|cuda)_.*\.\d+", re.DOTALL)
_INSTALL_ADVICE = (
    "Install your GPU maker's OpenCL driver or PoCL (on Debian or Ubuntu: "
    "apt install pocl-opencl-icd); `onnx-plaidml devices` shows what was found"
)


def candidates(engine: str | None = None) -> Iterator[Candidate]:
    """Every device, working or not, best first. An engine is loaded only once it is reached."""
    if engine is not None and engine not in ENGINES:
        raise DeviceNotFoundError(f"there is no engine {engine!r}; the engines are {ENGINES}")
    for name in ENGINES if engine is None else (engine,):
        yield from importlib.import_module(f"onnx_plaidml.engines.{name}").candidates()


def exists(device: str | None) -> bool:
    try:
        return _find(_requested(device), None) is not None
    except DeviceNotFoundError:
        return False


def open_engine(device: str | None, engine: str | None) -> Engine:
    device = _requested(device)
    found = _find(device, engine)
    notes = []
    if found is None and device is not None and device.upper() in ("GPU", "CUDA"):
        found = _find("CPU", engine)
        notes.append("no usable GPU was found")
    if found is None:
        listed = "".join(
            f"\n  {c.device.id}: {c.problem() or 'usable'}" for c in candidates(engine)
        )
        wanted = "no device" if device is None else f"no device {device!r}"
        of_engine = f" for the {engine} engine" if engine else ""
        raise DeviceNotFoundError(f"there is {wanted}{of_engine} that works. Found:{listed}")
    chosen_by_name = engine is not None or device == found.device.id
    if found.device.engine != ENGINES[0] and not chosen_by_name:
        problems = "; ".join(f"{c.device.id}: {c.problem()}" for c in candidates(ENGINES[0]))
        notes = [f"no suitable OpenCL driver works ({problems}). {_INSTALL_ADVICE}"]
    if notes:
        message = f"running on the {found.device.kind} ({found.device.id}), because {notes[0]}"
        _log.info("Falling back: %s", message)
        warnings.warn(message, FallbackWarning, stacklevel=4)
    return found.open()


def _requested(device: str | None) -> str | None:
    if device is not None and not isinstance(device, str):
        raise DeviceNotFoundError(f"a device is text such as 'CPU' or 'GPU:1', not {device!r}")
    return (device or os.environ.get("ONNX_PLAIDML_DEVICE", "")).strip() or None


def _find(device: str | None, engine: str | None) -> Candidate | None:
    if device is None:
        return next((c for c in candidates(engine) if not c.problem()), None)
    match = _KIND.fullmatch(device)
    if not match:
        named = (c for c in candidates(engine or _engine_of(device)) if c.device.id == device)
        return next((c for c in named if not c.problem()), None)
    kind = "CPU" if match[1].upper() == "CPU" else "GPU"
    # Numbers count within one engine: the first that has a working device of this kind.
    for name in ENGINES if engine is None else (engine,):
        working = (c for c in candidates(name) if c.device.kind == kind and not c.problem())
        number = -1
        for number, candidate in enumerate(working):
            if number == int(match[2] or 0):
                return candidate
        if number >= 0 or (kind == "GPU" and _find(None, name)):
            break  # PlaidML sees no GPU that a working OpenCL does not, so it need not start
    return None


def _engine_of(device_id: str) -> str:
    if _PLAIDML_ID.fullmatch(device_id):
        return "plaidml"
    return "numpy" if device_id == "numpy" else "opencl"
