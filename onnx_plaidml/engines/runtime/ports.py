"""How an executable's inputs and outputs reach its kernels."""

import math

import numpy as np

from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.device_tensor import DeviceTensor, HeldArray, on_host
from onnx_plaidml.engines.runtime.driver import Memory, Queue
from onnx_plaidml.engines.runtime.host_arrays import result_bytes
from onnx_plaidml.engines.runtime.storage import Storage, StoredTensor
from onnx_plaidml.engines.runtime.workspace import headroom


class Allocation:
    """Memory for one of a module's buffers. It grows, and the buffer follows."""

    def __init__(self, storage: Storage, queue: Queue, buffer: int) -> None:
        self._storage, self._queue, self._buffer = storage, queue, buffer
        self._own: Memory | None = None
        self._capacity = -1
        self._points_at_own = False

    def reserve(self, size: int) -> Memory:
        """Put the buffer in this allocation's own memory, with room for `size` bytes."""
        if size > self._capacity:
            more = 0 if self._own is None else headroom(size)
            self.release()
            self._own = memory = self._storage.allocate(size, more)
            self._capacity = memory.size
        if not self._points_at_own:
            self._point_at(self._own)
            self._points_at_own = True
        return self._own

    @property
    def bytes(self) -> int:
        return max(self._capacity, 0)

    def release(self) -> None:
        self._points_at_own, self._capacity, self._own = False, -1, None

    def _point_at(self, memory: Memory) -> None:
        self._points_at_own = False
        self._queue.bind(self._buffer, memory)


class Inlet(Allocation):
    _uploaded: HeldArray | None = None

    def feed(self, value: Array | DeviceTensor, loans: list[tuple[Array, Memory]]) -> None:
        """`loans` collects what a run reads in place, which the caller keeps until it is done."""
        if isinstance(value, np.ndarray):
            self._uploaded = None
            self._feed_array(value, loans)
        elif isinstance(value, StoredTensor) and value.storage is self._storage:
            if value.spacing and (runs := value.runs).number * runs.size:
                self._uploaded = None
                self._queue.copy(self.reserve(runs.number * runs.size), value.memory, runs)
            else:
                self._point_at(value.memory)
        elif value is not self._uploaded or not self._points_at_own:
            self._uploaded = None
            self._feed_array(on_host(value), loans)
            self._uploaded = value if isinstance(value, HeldArray) else None

    def _feed_array(self, array: Array, loans: list[tuple[Array, Memory]]) -> None:
        driver, size = self._storage.driver, array.nbytes
        if size >= driver.smallest_loan and array.flags.c_contiguous:
            is_free = driver.loans_may_overlap or not any(
                np.may_share_memory(array, other) for other, _ in loans
            )
            if is_free and (memory := driver.borrow(array, is_written=False)) is not None:
                loans.append((array, memory))
                self._point_at(memory)
                return
        self._queue.write(self.reserve(size), array)


class Outlet(Allocation):
    def __init__(self, storage: Storage, queue: Queue, buffer: int, dtype: DType) -> None:
        super().__init__(storage, queue, buffer)
        self._dtype = dtype
        self._awaited: tuple[Array, Memory] | None = None
        self.resize(())

    def resize(self, shape: tuple[int, ...]) -> None:
        self._shape, self._size = shape, math.prod(shape) * self._dtype.itemsize

    def release(self) -> None:
        super().release()
        self._awaited = None

    def keep(self) -> StoredTensor:
        """A new device tensor, which the kernels will fill."""
        self._awaited = None
        tensor = self._storage.tensor(self._shape, self._dtype, self._size)
        self._point_at(tensor.memory)
        return tensor

    def open(self) -> Array:
        """A new array, which the kernels and `collect` will fill."""
        driver, memory = self._storage.driver, None
        if self._size >= driver.smallest_loan:
            cells = result_bytes(self._size)
            memory = driver.borrow(cells, is_written=True)
        if memory is None:
            array, memory = np.empty(self._shape, self._dtype), self.reserve(self._size)
        else:
            array = np.ndarray(self._shape, self._dtype, cells)
            self._point_at(memory)
        self._awaited = array, memory
        return array

    def collect(self) -> None:
        if self._awaited is not None:
            (array, memory), self._awaited = self._awaited, None
            if memory is self._own:
                self._queue.read(array, memory)
            else:
                self._queue.refresh(memory)
