"""List the OpenCL devices, best first."""

import collections
import contextlib
import functools
import importlib.metadata
import os
import re
import shutil
import threading
from typing import TYPE_CHECKING, Any

from onnx_plaidml import cache
from onnx_plaidml.engines.opencl import probe, process, workspace
from onnx_plaidml.engines.protocol import Candidate, Device, Engine, Unavailable

if TYPE_CHECKING:
    import pyopencl as cl

_starting = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_starting.acquire,
        after_in_parent=_starting.release,
        after_in_child=_starting.release,
    )


class OpenCLCandidate:
    def __init__(self, device: Device, handle: "cl.Device", numbers: tuple[int, int]) -> None:
        self.device, self.handle, self._numbers = device, handle, numbers

    def problem(self) -> str | None:
        with _starting:
            return self._problem

    def open(self) -> Engine:
        with _starting, process.signals_kept():
            return self._engine

    @functools.cached_property
    def _engine(self) -> Engine:
        from onnx_plaidml.engines.opencl.engine import OpenCLEngine

        return OpenCLEngine(self.device, self.handle)

    @functools.cached_property
    def _problem(self) -> str | None:
        """Only success is remembered on disk, so that a repair takes effect at once."""
        handle = self.handle
        identity = repr((handle.platform.version, handle.name, handle.driver_version))
        key = probe.fingerprint(identity)
        if cache.read(key):
            return None
        problem = probe.problem_with(*self._numbers, _variables())
        if problem is None:
            cache.write(key, b"works")
        elif "PoCL" in handle.platform.version and not shutil.which("ld"):
            return "PoCL needs the linker `ld` on PATH; install binutils"
        elif "unknown target CPU" in problem:
            return f"the driver is older than this processor; install a newer PoCL ({problem})"
        return problem


def candidates() -> list[Candidate]:
    process.require_own_drivers()
    with _starting:
        return _started()


@functools.cache
def _started() -> list[Candidate]:
    with process.environment_defaults(_variables()), process.signals_kept():
        return _listed()


def _variables() -> dict[str, str]:
    """What pyopencl and the drivers read when they start."""
    # pyopencl's own cache is a database without a bound, which fails in a read-only home.
    folder = workspace.folder()
    return {"PYOPENCL_NO_CACHE": "1"} | ({"POCL_CACHE_DIR": str(folder)} if folder else {})


def _listed() -> list[Candidate]:
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        return [_unavailable("opencl", f"pyopencl cannot be loaded: {error}")]
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if not platforms:
        return [_unavailable("opencl", "no OpenCL driver is installed")]
    process.note_drivers_started()
    found: list[OpenCLCandidate] = []
    skipped: list[Candidate] = []
    taken: collections.Counter[str] = collections.Counter()
    for platform_number, platform in enumerate(platforms):
        handles = []
        with contextlib.suppress(cl.Error):
            handles = platform.get_devices()
        if not handles:
            skipped.append(_unavailable(f"cl:{_slug(platform.name)}", "the driver has no devices"))
        for device_number, handle in enumerate(handles):
            name = "embedded" if _is_embedded(handle) else _slug(handle.name)
            driver = "embedded PoCL" if _is_embedded(handle) else platform.name.strip()
            kind = "GPU" if handle.type & cl.device_type.GPU else "CPU"
            description = f"{handle.name.strip()}, {handle.max_compute_units} units ({driver})"
            device = Device(f"cl:{name}.{taken[name]}", "opencl", kind, description)
            taken[name] += 1
            found.append(OpenCLCandidate(device, handle, (platform_number, device_number)))
    return [*sorted(found, key=_preference), *skipped]


def _preference(candidate: OpenCLCandidate) -> tuple[bool, ...]:
    """Discrete GPUs, integrated GPUs, then CPUs; a system driver before the embedded one."""
    is_gpu = candidate.device.kind == "GPU"
    return (
        not is_gpu,
        is_gpu and shares_host_memory(candidate.handle),
        _is_embedded(candidate.handle),
    )


def shares_host_memory(handle: Any) -> bool:
    import pyopencl as cl

    try:
        return bool(handle.host_unified_memory)
    except cl.Error:  # the query is deprecated
        return False


def _is_embedded(handle: Any) -> bool:
    version = handle.platform.version
    return "RELOC" in version and f"PoCL {_embedded_version()}" in version


@functools.cache
def _embedded_version() -> str | None:
    try:
        return importlib.metadata.version("pocl-binary-distribution")
    except importlib.metadata.PackageNotFoundError:
        return None


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", name.lower()))) or "device"


def _unavailable(name: str, reason: str) -> Unavailable:
    return Unavailable(Device(name, "opencl", "", "OpenCL"), reason)
