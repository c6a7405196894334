"""Check that PoCL has what it needs to compile. Without it, it aborts the process or hangs."""

import contextlib
import mmap
import os
import signal
import sys
from typing import TYPE_CHECKING

from onnx_plaidml.engines.opencl import workspace
from onnx_plaidml.errors import DeviceError

if TYPE_CHECKING:
    import pyopencl as cl

LARGE_LAUNCH = 65535
"""PoCL compiles a kernel once more when it first has so many work items."""
_DESCRIPTORS = 16
_MAPPINGS = 32  # a kernel takes five
_MEGABYTES = 192  # PoCL 3.1 maps 122 for its first program


def is_pocl(device: "cl.Device") -> bool:
    return bool(device.platform.name == "Portable Computing Language")


def prepare_for_barriers() -> None:
    """PoCL 7.1 repeats a load after a barrier, when another work item may have changed the cell.

    It reads this switch whenever it compiles, which may be at any launch, so the switch stays.
    """
    os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")


def require() -> None:
    if sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
        raise DeviceError(
            "PoCL cannot wait for its linker while SIGCHLD is ignored; "
            "restore that signal's default, or use the `native` engine"
        )
    try:
        with contextlib.ExitStack() as opened:
            for _ in range(_DESCRIPTORS):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        raise DeviceError(f"PoCL needs {_DESCRIPTORS} more files to compile: {error}") from error
    try:
        mmap.mmap(-1, _MEGABYTES * 2**20, access=mmap.ACCESS_COPY).close()
    except OSError as error:
        raise DeviceError(f"PoCL needs {_MEGABYTES} MB of memory to compile: {error}") from error
    try:
        with contextlib.ExitStack() as opened:
            for _ in range(_MAPPINGS):
                opened.enter_context(mmap.mmap(-1, 1))  # shared ones are never merged
    except OSError as error:
        raise DeviceError(
            "PoCL keeps every kernel loaded, and the process has no memory mappings left for more; "
            f"restart it, raise vm.max_map_count, or use the `native` engine: {error}"
        ) from error
    workspace.require_one()
