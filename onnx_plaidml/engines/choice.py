"""Find the engine and device that a user's words mean."""

import importlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence

from onnx_plaidml.engines.gpu_signs import rule_out_a_gpu
from onnx_plaidml.engines.protocol import Candidate, Device, Engine, Unavailable
from onnx_plaidml.errors import DeviceNotFoundError, FallbackWarning

ENGINES = ("native", "opencl", "plaidml", "numpy")
"""Each is a package here with `candidates()`, best device first."""
GENERATING = ENGINES[:2]
"""Those that run our own kernels. The others are far slower."""

_log = logging.getLogger(__name__)
_KIND = re.compile(r"(CPU|GPU|CUDA)(?::(\d{1,9}))?", re.IGNORECASE | re.ASCII)
_PLAIDML_ID = re.compile(r"(llvm|opencl|metal|cm|cuda)_.*\.\d+", re.DOTALL)
_INSTALL_ADVICE = (
    "Install llvmlite, your GPU maker's OpenCL driver or PoCL (on Debian or Ubuntu: "
    "apt install pocl-opencl-icd); `onnx-plaidml devices` shows what was found"
)

_has_seen_gpu = False


def candidates(engine: str | None = None) -> Iterator[Candidate]:
    """Every device, working or not, best first. An engine is loaded only once it is reached."""
    if engine is not None and engine not in ENGINES:
        raise DeviceNotFoundError(f"there is no engine {engine!r}; the engines are {ENGINES}")
    if engine is not None:
        yield from _listed(engine)
        return
    is_loaded = "onnx_plaidml.engines.opencl" in sys.modules
    is_plain = not is_loaded and not _tests_gpu_schedules() and rule_out_a_gpu()
    opencl = [] if is_plain else _listed("opencl")
    ahead = [c for c in opencl if c.device.kind == "GPU" or _tests_gpu_schedules()]
    yield from ahead
    yield from _listed("native")
    yield from (candidate for candidate in opencl or _listed("opencl") if candidate not in ahead)
    for name in ENGINES[len(GENERATING) :]:
        yield from _listed(name)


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
        gpus = (c for c in _listed(engine or "opencl") if c.device.kind == "GPU")
        reasons = "".join(f" ({c.device.id}: {c.problem()})" for c in gpus)
        notes.append(f"no usable GPU was found{reasons}")
    if found is None:
        listed = "".join(
            f"\n  {c.device.id}: {c.problem() or 'usable'}" for c in candidates(engine)
        )
        wanted = "no device" if device is None else f"no device {device!r}"
        of_engine = f" for the {engine} engine" if engine else ""
        raise DeviceNotFoundError(f"there is {wanted}{of_engine} that works. Found:{listed}")
    chosen_by_name = engine is not None or device == found.device.id
    if found.device.engine not in GENERATING and not chosen_by_name:
        better = (candidate for name in GENERATING for candidate in _listed(name))
        problems = "; ".join(f"{c.device.id}: {c.problem() or 'usable'}" for c in better)
        notes = [f"no suitable device works ({problems}). {_INSTALL_ADVICE}"]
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
    for names in _engines_for(kind) if engine is None else [[engine]]:
        listed = (c for name in names for c in candidates(name) if c.device.kind == kind)
        number = -1
        for number, candidate in enumerate(c for c in listed if not c.problem()):
            if number == int(match[2] or 0):
                return candidate
        if number >= 0:
            break
    return None


def _engines_for(kind: str) -> list[Sequence[str]]:
    """Numbers count within one of these groups: the first that has a working device."""
    if kind == "GPU":  # apart from Metal's, PlaidML sees no GPU that OpenCL does not
        return [["opencl"], ["plaidml"]] if sys.platform == "darwin" else [["opencl"]]
    return [GENERATING[:: -1 if _tests_gpu_schedules() else 1], ["plaidml"], ["numpy"]]


def _listed(engine: str) -> list[Candidate]:
    global _has_seen_gpu
    try:
        listed = importlib.import_module(f"onnx_plaidml.engines.{engine}").candidates()
    except DeviceNotFoundError as error:
        # A forked child has lost OpenCL. Unless that costs it a GPU, it can do without.
        if _has_seen_gpu:
            raise
        return [Unavailable(Device(engine, engine, "", ""), str(error))]
    _has_seen_gpu |= any(c.device.kind == "GPU" and not isinstance(c, Unavailable) for c in listed)
    return listed


def _tests_gpu_schedules() -> bool:
    """Only an OpenCL device can run them."""
    return os.environ.get("ONNX_PLAIDML_SCHEDULES") == "gpu"


def _engine_of(device_id: str) -> str:
    if _PLAIDML_ID.fullmatch(device_id):
        return "plaidml"
    return {"numpy": "numpy", "native.0": "native"}.get(device_id, "opencl")
