"""The memory of one device, which all its executables share."""

import concurrent.futures
import contextlib
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.device_tensor import DeviceTensor
from onnx_plaidml.engines.opencl import exiting
from onnx_plaidml.engines.opencl.process import require_own_drivers
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.limits import host_memory

_SMALLEST_ALLOCATION = 64  # OpenCL has no empty buffers
_SMALLEST_LOAN = 256 * 1024  # below this, a copy costs less than a new buffer and its mapping
_SAMPLED_BYTES = 256
_COMPARED_AT_ONCE = 4 * 1024 * 1024
_FEWEST_FOR_THREADS = 16
_PACKING_THREADS = 3  # each holds a copy of one tensor
_MAX_SPARE_BUFFERS = 256
_MAX_SPARE_BYTES = 64 * 1024 * 1024


@contextlib.contextmanager
def driver_errors(action: str) -> Iterator[None]:
    require_own_drivers()
    try:
        with exiting.delayed():
            yield
    except (cl.Error, MemoryError) as error:
        raise DeviceError(f"the OpenCL driver failed to {action}: {error}") from error


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant on the device. It stays there as long as an executable holds this."""

    memory: cl.Buffer


class Storage:
    def __init__(self, context: cl.Context) -> None:
        self.context = context
        device = context.devices[0]
        self._alignment = max(device.mem_base_addr_align // 8, 64)
        self._is_host_memory = not device.type & cl.device_type.GPU and bool(
            device.type & cl.device_type.CPU
        )
        self.largest: int = device.max_mem_alloc_size
        self.capacity: int = host_memory() if self._is_host_memory else device.global_mem_size
        self._queue = cl.CommandQueue(context)
        self._lock = threading.Lock()
        self._weights = weakref.WeakValueDictionary[tuple[int, bytes], Weights]()
        self._spare: dict[int, list[cl.Buffer]] = {}
        self._spare_bytes = self._spare_count = 0

    def allocate(self, size: int, headroom: int = 0) -> cl.Buffer:
        size = max(min(size + headroom, self.largest), size, _SMALLEST_ALLOCATION)
        if self._is_host_memory:  # PoCL allocates at the first launch, and crashes if it cannot
            return self.borrow(self.aligned_bytes(size), cl.mem_flags.READ_WRITE)
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def all_weights(self, makers: Collection[Callable[[], Array]]) -> list[Weights]:
        """Packing, hashing and copying release the GIL, so a model's many weights use threads."""
        if len(makers) >= _FEWEST_FOR_THREADS:
            # No thread can be started once the main one has ended, or when memory is short.
            with (
                contextlib.suppress(RuntimeError),
                concurrent.futures.ThreadPoolExecutor(_PACKING_THREADS) as pool,
            ):
                return list(pool.map(lambda make: self.weights(make()), makers))
        return [self.weights(make()) for make in makers]

    def weights(self, array: Array) -> Weights:
        """Constants are known by their bytes, since each lowering folds and packs them anew."""
        cells = as_bytes(array)
        key = cells.size, cells[:: cells.size // _SAMPLED_BYTES | 1].tobytes()
        with self._lock:
            weights = self._weights.get(key)
            if weights is None or not self._holds(weights.memory, cells):
                weights = self._weights[key] = Weights(self._constant(cells))
            return weights

    def tensor(self, shape: tuple[int, ...], dtype: DType, size: int) -> "OpenCLTensor":
        """A tensor of `size` bytes for a kernel to fill, in the memory of a dropped one if any."""
        step = max(1 << max(size.bit_length() - 3, 0), _SMALLEST_ALLOCATION)
        capacity = min(max(-(-size // step), 1) * step, self.largest)
        with self._lock:
            if spare := self._spare.get(capacity):
                self._spare_bytes -= capacity
                self._spare_count -= 1
                return OpenCLTensor(shape, dtype, self, spare.pop())
        return OpenCLTensor(shape, dtype, self, self.allocate(capacity))

    def take_back(self, memory: cl.Buffer) -> None:
        # This runs in a finaliser, perhaps while its own thread holds the lock.
        if memory.size <= _MAX_SPARE_BYTES // 4 and self._lock.acquire(blocking=False):
            try:
                self._keep_spare(memory)
            finally:
                self._lock.release()

    def download(self, tensor: "OpenCLTensor") -> Array:
        array = np.empty(tensor.shape, tensor.dtype)
        if array.size:
            with driver_errors("copy a tensor to the host"):
                cl.enqueue_copy(self._queue, as_bytes(array), tensor.memory)
        return array

    def lends(self, size: int) -> bool:
        """Whether kernels should work in an array of so many bytes, rather than in a copy."""
        return self._is_host_memory and size >= _SMALLEST_LOAN

    def is_aligned(self, array: Array) -> bool:
        return not array.ctypes.data % self._alignment

    def aligned_bytes(self, size: int) -> Array:
        block = np.empty(size + self._alignment, np.uint8)
        start = -block.ctypes.data % self._alignment
        return block[start : start + size]

    def borrow(self, cells: Array, access: int) -> cl.Buffer:
        """A buffer in the memory of an aligned array."""
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=cells)

    def _holds(self, memory: cl.Buffer, cells: Array) -> bool:
        for start in range(0, cells.size, _COMPARED_AT_ONCE):
            expected = cells[start : start + _COMPARED_AT_ONCE]
            found = np.empty_like(expected)
            cl.enqueue_copy(self._queue, found, memory, src_offset=start)
            if not np.array_equal(found, expected):
                return False
        return True

    def _constant(self, cells: Array) -> cl.Buffer:
        if not cells.size:
            return self.allocate(0)
        if self.lends(cells.size) and self.is_aligned(cells):
            return self.borrow(cells, cl.mem_flags.READ_ONLY)
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=cells)

    def _keep_spare(self, memory: cl.Buffer) -> None:
        if (
            self._spare_bytes + memory.size > _MAX_SPARE_BYTES
            or self._spare_count == _MAX_SPARE_BUFFERS
        ):
            self._spare.clear()
            self._spare_bytes = self._spare_count = 0
        self._spare.setdefault(memory.size, []).append(memory)
        self._spare_bytes += memory.size
        self._spare_count += 1


class OpenCLTensor(DeviceTensor):
    """A run waits for its kernels, so none is using the memory when the tensor is dropped."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, storage: Storage, memory: cl.Buffer
    ) -> None:
        super().__init__(shape, dtype)
        self.storage, self.memory = storage, memory

    def __del__(self) -> None:
        self.storage.take_back(self.memory)

    def _download(self) -> Array:
        return self.storage.download(self)


def as_bytes(array: Array) -> Array:
    """The buffer protocol does not know ml_dtypes' types."""
    return array.reshape(-1).view(np.uint8)
