"""Build OpenCL programs, and keep them in the cache, which can be shipped as a driver's own cannot.

pyopencl's cache takes a lock file. A process killed at the wrong moment leaves it behind, and
every later build then waits a minute and fails.
"""

import contextlib
import linecache
import os
import threading
import warnings

import pyopencl as cl

from onnx_plaidml import cache
from onnx_plaidml.engines.opencl import intel_cpu, pocl_files, pocl_needs, workspace
from onnx_plaidml.engines.opencl.process import signals_kept
from onnx_plaidml.errors import DeviceError

_building = threading.Lock()


def rounds_correctly(device: cl.Device) -> bool:
    """Whether float32 division and square root do, in the programs that are built here."""
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


class Built:
    """A program. Hold on to this for as long as its kernels may be launched."""

    def __init__(self, context: cl.Context, source: str, is_cached: bool = True) -> None:
        self.device = device = context.devices[0]
        self._context, self._source, self._options = context, source, ["-w"]
        if rounds_correctly(device):
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        identity = device.platform.version, device.name, device.driver_version
        added = os.environ.get("PYOPENCL_BUILD_OPTIONS")  # pyopencl appends these
        key = repr((*identity, *intel_cpu.variables(device).values(), self._options, added, source))
        with _building, warnings.catch_warnings(), signals_kept():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self._files = None
            if pocl_needs.is_pocl(device):
                pocl_needs.require()
                self._files = pocl_files.files_for(key, self, is_cached)
            with self._files.building() if self._files else contextlib.nullcontext():
                needs_binary = is_cached and not pocl_needs.is_pocl(device)
                self._program = self._through_binary(key) if needs_binary else self._from_source()

    def kernel(self, name: str) -> cl.Kernel:
        """A new kernel object, with arguments of its own."""
        kernel = cl.Kernel(self._program, name)
        # pyopencl writes Python for each kernel object, and leaves the text here for ever.
        for key in list(linecache.cache):
            if key.startswith("<generated: ") and "pyopencl" in key:
                linecache.cache.pop(key, None)
        return kernel

    def save(self) -> None:
        """Keep what the first launches have compiled."""
        if self._files:
            with _building:
                self._files.save()

    def _from_source(self) -> cl.Program:
        try:
            return cl.Program(self._context, self._source).build(self._options, cache_dir=False)
        except cl.Error as error:
            if workspace.folder() is None:
                raise DeviceError(f"a build failed. {workspace.ADVICE}: {error}") from error
            raise

    def _through_binary(self, key: str) -> cl.Program:
        context = self._context
        if binary := cache.read(key):
            with contextlib.suppress(cl.Error):
                return cl.Program(context, context.devices, [binary]).build(self._options)
        program = self._from_source()
        with contextlib.suppress(cl.Error):
            cache.write(key, bytes(program.binaries[0]))
        return program
