"""One OpenCL device, as the runtime drives it."""

import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from types import TracebackType

import pyopencl as cl

from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.opencl import intel_cpu
from onnx_plaidml.engines.opencl.drivers import shares_host_memory
from onnx_plaidml.engines.opencl.pinned import SMALLEST_COPY, Rings
from onnx_plaidml.engines.opencl.process import (
    environment_defaults,
    require_own_drivers,
    signals_kept,
)
from onnx_plaidml.engines.opencl.programs import Built
from onnx_plaidml.engines.opencl.queue import OpenCLQueue
from onnx_plaidml.engines.runtime.exiting import Delaying
from onnx_plaidml.engines.runtime.host_arrays import aligned_bytes, as_bytes
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.limits import host_memory

_SMALLEST_LOAN = 256 * 1024  # below this, a copy costs less than a new buffer and its mapping


class _Working(Delaying):
    def __init__(self, action: str) -> None:
        self._action = action

    def __enter__(self) -> None:
        require_own_drivers()
        super().__enter__()

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        super().__exit__(kind, error, _)
        if isinstance(error, cl.Error | MemoryError):
            raise DeviceError(f"the OpenCL driver failed to {self._action}: {error}") from error


class OpenCLDriver:
    builds_in_parallel = False
    loans_may_overlap = False

    def __init__(self, handle: cl.Device) -> None:
        with self.working("open the device"), environment_defaults(intel_cpu.variables(handle)):
            self.context = cl.Context([handle])
            self._queue = cl.CommandQueue(self.context)
        self._alignment = max(handle.mem_base_addr_align // 8, 64)
        kind = handle.type
        self._is_host_memory = bool(kind & cl.device_type.CPU and not kind & cl.device_type.GPU)
        self.largest: int = handle.max_mem_alloc_size
        self.capacity: int = host_memory() if self._is_host_memory else handle.global_mem_size
        self.cache_bytes: int = handle.global_mem_cache_size
        acts_as_card = os.environ.get("ONNX_PLAIDML_SCHEDULES") == "gpu"  # to test without one
        self.smallest_loan = (
            _SMALLEST_LOAN if self._is_host_memory and not acts_as_card else math.inf
        )
        is_shared = self._is_host_memory or shares_host_memory(handle)
        self._rings = Rings(self._queue) if acts_as_card or not is_shared else None
        self.identity: Mapping[str, str] = {
            "name": handle.name.strip(),
            "platform": handle.platform.version.strip(),
            "driver": handle.driver_version.strip(),
        }

    def working(self, action: str) -> _Working:
        return _Working(action)

    def compiling(self) -> AbstractContextManager[None]:
        return signals_kept()

    def is_shortage(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError | cl.MemoryError)

    def allocate(self, size: int) -> cl.Buffer:
        if self._is_host_memory:  # PoCL allocates at the first launch, and crashes if it cannot
            return self.borrow(aligned_bytes(size, self._alignment), is_written=True)
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def borrow(self, cells: Array, is_written: bool) -> cl.Buffer | None:
        if cells.ctypes.data % self._alignment:
            return None
        access = cl.mem_flags.READ_WRITE if is_written else cl.mem_flags.READ_ONLY
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=as_bytes(cells))

    def upload(self, cells: Array) -> cl.Buffer:
        if cells.size >= self.smallest_loan and (lent := self.borrow(cells, False)) is not None:
            return lent
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=cells)

    def download(self, cells: Array, memory: cl.Buffer) -> None:
        if self._rings and cells.size >= SMALLEST_COPY and (ring := self._rings.take()):
            ring.read(self._queue, cells, memory)
            self._rings.give_back(ring)
        else:
            cl.enqueue_copy(self._queue, cells, memory)

    def build(self, source: str, is_cached: bool = True) -> Built:
        return Built(self.context, source, is_cached)

    def load(self, module: Module, programs: Mapping[str, Built]) -> OpenCLQueue:
        return OpenCLQueue(self.context, module, programs, self._rings)
