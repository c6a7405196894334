"""The memory of one device, which all its executables share."""

import concurrent.futures
import contextlib
import weakref
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from onnx_plaidml.compiler.ir.recipes import Recipe
from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.device_tensor import DeviceTensor
from onnx_plaidml.engines.runtime.driver import Driver, Memory
from onnx_plaidml.engines.runtime.host_arrays import as_bytes
from onnx_plaidml.locks import new_lock

_SMALLEST_ALLOCATION = 64  # OpenCL has no empty buffers
_SAMPLED_BYTES = 256
_COMPARED_AT_ONCE = 4 * 1024 * 1024
_FEWEST_FOR_THREADS = 16
_PACKING_THREADS = 3  # each holds a copy of one tensor
_MAX_POOLED_BUFFERS = 512
_MAX_POOLED_BYTES = 96 * 1024 * 1024


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant on the device. It stays there as long as an executable holds this."""

    memory: Memory


class Storage:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._lock = new_lock()
        self._weights = weakref.WeakValueDictionary[tuple[int, bytes], Weights]()
        self._pool = _Pool()

    def allocate(self, size: int, headroom: int = 0) -> Memory:
        largest = self.driver.largest
        return self.driver.allocate(max(min(size + headroom, largest), size, _SMALLEST_ALLOCATION))

    def all_weights(self, makers: Collection[Recipe]) -> list[Weights]:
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

    def tensor(self, shape: tuple[int, ...], dtype: DType, size: int) -> "StoredTensor":
        """A tensor of `size` bytes for a kernel to fill, in the memory of a dropped one if any."""
        step = max(1 << max(size.bit_length() - 3, 0), _SMALLEST_ALLOCATION)
        capacity = min(max(-(-size // step), 1) * step, self.driver.largest)
        with self._lock:
            memory = self._pool.take(capacity)
        tensor = StoredTensor(shape, dtype, self, memory or self.allocate(capacity))
        if capacity <= _MAX_POOLED_BYTES // 4:
            with self._lock:
                if self._pool.is_full:
                    self._pool = _Pool()
                self._pool.watch(tensor, capacity)
        return tensor

    def download(self, tensor: "StoredTensor") -> Array:
        array = np.empty(tensor.shape, tensor.dtype)
        if array.size:
            with self.driver.working("copy a tensor to the host"):
                self.driver.download(as_bytes(array), tensor.memory)
        return array

    def _holds(self, memory: Memory, cells: Array) -> bool:
        for start in range(0, cells.size, _COMPARED_AT_ONCE):
            expected = cells[start : start + _COMPARED_AT_ONCE]
            found = np.empty_like(expected)
            self.driver.download(found, memory, start)
            if not np.array_equal(found, expected):
                return False
        return True

    def _constant(self, cells: Array) -> Memory:
        return self.driver.upload(cells) if cells.size else self.allocate(0)


class _Pool:
    """Keeps the memory of tensors for later ones.

    No Python code runs when a tensor is dropped, because a finaliser would swallow a Ctrl-C.
    """

    def __init__(self) -> None:
        self._watched: dict[int, tuple[weakref.ref[StoredTensor], Memory]] = {}
        self._dropped: dict[int, list[weakref.ref[StoredTensor]]] = {}
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MAX_POOLED_BYTES or len(self._watched) >= _MAX_POOLED_BUFFERS

    def watch(self, tensor: "StoredTensor", capacity: int) -> None:
        reference = weakref.ref(tensor, self._dropped.setdefault(capacity, []).append)
        self._bytes += capacity
        self._watched[id(reference)] = reference, tensor.memory

    def take(self, capacity: int) -> Memory | None:
        if not (dropped := self._dropped.get(capacity)):
            return None
        _, memory = self._watched.pop(id(dropped.pop()))
        self._bytes -= capacity
        return memory


class StoredTensor(DeviceTensor):
    """A run waits for its kernels, so none is using the memory when the tensor is dropped."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, storage: Storage, memory: Memory
    ) -> None:
        super().__init__(shape, dtype)
        self.storage, self.memory = storage, memory

    def _download(self) -> Array:
        return self.storage.download(self)
