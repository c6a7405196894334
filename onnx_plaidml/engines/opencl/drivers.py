"""List the OpenCL devices, best first."""

import collections
import contextlib
import functools
import importlib.metadata
import os
import re
import shutil
import sys
import threading
from typing import TYPE_CHECKING, Any

from onnx_plaidml import cache
from onnx_plaidml.engines import isolated
from onnx_plaidml.engines.opencl import nvidia, probe, process, workspace
from onnx_plaidml.engines.protocol import Candidate, Device, Engine, Unavailable
from onnx_plaidml.errors import DeviceError

if TYPE_CHECKING:
    import pyopencl as cl

    from onnx_plaidml.engines.opencl.engine import OpenCLEngine
    from onnx_plaidml.engines.opencl.verdicts import Verdicts

_CPU_ADVICE = "On a CPU, the `native` engine needs no driver"

_TELLING_EXTENSIONS = re.compile(r"fp16$|fp64$|int64$|subgroups$|matrix")

_starting = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_starting.acquire,
        after_in_parent=_starting.release,
        after_in_child=_starting.release,
    )


class OpenCLCandidate:
    def __init__(self, device: Device, handle: "cl.Device") -> None:
        self.device, self.handle = device, handle

    def facts(self) -> dict[str, str]:
        """What the driver says of itself, for a bug report."""
        import pyopencl as cl

        handle, config = self.handle, cl.device_fp_config
        flags = "DENORM", "FMA", "CORRECTLY_ROUNDED_DIVIDE_SQRT"
        floats = [flag.lower() for flag in flags if handle.single_fp_config & getattr(config, flag)]
        return {
            "driver": f"{handle.driver_version.strip()}, on {handle.platform.version}",
            "language": f"{handle.opencl_c_version.strip()}, {handle.profile}",
            "limits": f"work-groups of {handle.max_work_group_size}, "
            f"{handle.local_mem_size // 1024} KiB of local memory, "
            f"{handle.global_mem_size // 2**20} MiB of global memory",
            "float32": ", ".join(floats) or "no optional features",
            "extensions": " ".join(filter(_TELLING_EXTENSIONS.search, handle.extensions.split())),
        }

    def fast_paths(self) -> dict[str, str | None]:
        from onnx_plaidml.engines.opencl.engine import target_for

        return {} if target_for(self.handle).is_cpu else self._verdicts.report()

    def trust(self) -> None:
        """Skip the probe, in a process whose job is to find the driver's faults."""
        self._problem = None

    def problem(self) -> str | None:
        with _starting:
            return self._problem

    def open(self) -> Engine:
        with _starting:
            return self._engine

    @functools.cached_property
    def _engine(self) -> Engine:
        from onnx_plaidml.engines.opencl.engine import OpenCLEngine

        with process.environment_defaults(_variables()), process.signals_kept():
            return OpenCLEngine(self.device, self.handle, self._verdicts)

    @functools.cached_property
    def _verdicts(self) -> "Verdicts":
        from onnx_plaidml.engines.opencl.verdicts import Verdicts

        return Verdicts(self.device.id, self.handle, _on_trial, _variables())

    @functools.cached_property
    def _problem(self) -> str | None:
        """Only success is remembered on disk, so that a repair takes effect at once."""
        handle = self.handle
        if not _has_int64(handle):
            return "it has no 64-bit integers, in which ONNX holds indexes and shapes"
        identity = handle.platform.version, handle.name, handle.driver_version
        key = probe.fingerprint(repr(identity))
        if not cache.read(key):
            if problem := probe.problem_with(_probed, self.device.id, _variables()):
                return self._explained(problem)
            cache.write(key, b"works")
        cache.note_standing(key, b"works")
        return None

    def _explained(self, problem: str) -> str:
        if workspace.folder() is None and workspace.ADVICE not in problem:
            return f"{problem}. {workspace.ADVICE}"
        if "unknown target CPU" in problem:
            problem = f"the driver is older than this processor: {problem}"
        elif "PoCL" in self.handle.platform.version and not shutil.which("ld"):
            return "PoCL needs the linker `ld` on PATH; install binutils"
        if self.device.kind == "CPU":
            return f"{problem}. {_CPU_ADVICE}"
        report = f"`onnx-plaidml selftest --device {self.device.id}`"
        return f"{problem}. Update the driver; if that does not help, report what {report} prints"


def candidates() -> list[Candidate]:
    process.require_own_drivers()
    with _starting:
        return _started()


def _probed(device_id: str) -> isolated.Check:
    """Runs in the probing process, like `_on_trial`."""
    return probe.checker(_opened(device_id))


def _on_trial(device_id: str) -> isolated.Check:
    from onnx_plaidml.engines.opencl.makers import SPELLINGS

    engine, paths = _opened(device_id), {path.name: path for path in SPELLINGS}
    return lambda name: engine.fault_of(paths[name])


def _opened(device_id: str) -> "OpenCLEngine":
    """Without fast paths."""
    from onnx_plaidml.engines.opencl.engine import OpenCLEngine

    for candidate in candidates():
        if isinstance(candidate, OpenCLCandidate) and candidate.device.id == device_id:
            return OpenCLEngine(candidate.device, candidate.handle)
    raise DeviceError("a new process does not find it")


@functools.cache
def _started() -> list[Candidate]:
    with process.environment_defaults(_variables()), process.signals_kept():
        return _listed()


def _variables() -> dict[str, str]:
    """What pyopencl and the drivers read when they start."""
    variables = {
        # pyopencl's own cache is a database without a bound, which fails in a read-only home.
        "PYOPENCL_NO_CACHE": "1",
        # The vectoriser of Intel's CPU runtime crashes on some padded windows. We write vectors.
        "CL_CONFIG_USE_VECTORIZER": "0",
    }
    folder = workspace.folder()
    return variables | ({"POCL_CACHE_DIR": str(folder)} if folder else {})


def _listed() -> list[Candidate]:
    was_imported = "pyopencl" in sys.modules
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        return [_unavailable("opencl", f"pyopencl cannot be loaded: {error}")]
    platforms, naming = [], nvidia.variables()
    with process.environment_defaults(naming), contextlib.suppress(cl.Error):
        platforms = list(dict.fromkeys(cl.get_platforms()))  # one that is named twice comes twice
    skipped: list[Candidate] = []
    if problem := nvidia.problem(bool(naming), was_imported):
        skipped.append(_unavailable("cl:nvidia", problem, "GPU"))
    if not platforms:
        return skipped or [_unavailable("opencl", "no OpenCL driver is installed")]
    process.note_drivers_started()
    found: list[OpenCLCandidate] = []
    taken: collections.Counter[str] = collections.Counter()
    for platform in platforms:
        handles = []
        with contextlib.suppress(cl.Error):
            handles = platform.get_devices()
        if not handles:
            advice = "" if workspace.folder() else f". {workspace.ADVICE}"
            reason = f"the driver has no devices{advice}"
            skipped.append(_unavailable(f"cl:{_slug(platform.name)}", reason))
        for handle in handles:
            name = "embedded" if _is_embedded(handle) else _slug(handle.name)
            driver = "embedded PoCL" if _is_embedded(handle) else platform.name.strip()
            description = f"{handle.name.strip()}, {handle.max_compute_units} units ({driver})"
            device = Device(f"cl:{name}.{taken[name]}", "opencl", _kind(handle), description)
            taken[name] += 1
            found.append(OpenCLCandidate(device, handle))
    return [*sorted(found, key=_preference), *skipped]


def _kind(handle: Any) -> str:
    """Anything but a GPU or a CPU, such as an FPGA or its emulator, is an accelerator."""
    import pyopencl as cl

    if handle.type & cl.device_type.GPU:
        return "GPU"
    return "CPU" if handle.type & cl.device_type.CPU else "accelerator"


def _has_int64(handle: Any) -> bool:
    """They are optional in the embedded profile."""
    return handle.profile.strip() == "FULL_PROFILE" or "cles_khr_int64" in handle.extensions.split()


def _preference(candidate: OpenCLCandidate) -> tuple[bool, ...]:
    """Discrete GPUs, integrated GPUs, CPUs, accelerators; the embedded driver last of its kind."""
    is_gpu = candidate.device.kind == "GPU"
    return (
        not is_gpu,
        candidate.device.kind == "accelerator",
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


def _unavailable(name: str, reason: str, kind: str = "") -> Unavailable:
    return Unavailable(Device(name, "opencl", kind, "OpenCL"), reason)
