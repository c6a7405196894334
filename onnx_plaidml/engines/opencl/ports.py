"""How an executable's inputs and outputs reach its kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.device_tensor import DeviceTensor, HeldArray, on_host
from onnx_plaidml.engines.opencl.storage import OpenCLTensor, Storage, as_bytes

_MOST_HEADROOM = 64 * 1024 * 1024

Arguments = Sequence[tuple[cl.Kernel, int]]
"""Kernels, each with the number of one of its arguments."""


class Allocation:
    """Memory that some kernel arguments point at. It grows, and they follow."""

    def __init__(self, storage: Storage, arguments: Arguments) -> None:
        self._storage, self._arguments = storage, arguments
        self._own: cl.Buffer | None = None
        self._capacity = 0
        self._points_at_own = False

    def reserve(self, size: int) -> cl.Buffer:
        """Point the arguments at this allocation's own memory, with room for `size` bytes."""
        if self._own is None or size > self._capacity:
            # A size that has grown once is likely to go on growing.
            headroom = 0 if self._own is None else min(size // 2, _MOST_HEADROOM)
            self.release()
            memory = self._storage.allocate(size, headroom)
            self._capacity, self._own = memory.size, memory
        if not self._points_at_own:
            self._point_at(self._own)
            self._points_at_own = True
        return self._own

    def release(self) -> None:
        self._points_at_own, self._own = False, None

    def _point_at(self, memory: cl.Buffer) -> None:
        self._points_at_own = False
        for kernel, number in self._arguments:
            kernel.set_arg(number, memory)


class Inlet(Allocation):
    _uploaded: HeldArray | None = None

    def feed(self, queue: cl.CommandQueue, value: Array | DeviceTensor, lent: list[Array]) -> Any:
        """Give the kernels `value`. Returns what must be kept until they have finished.

        `lent` collects the arrays that a run reads in place, which OpenCL forbids to overlap.
        """
        storage = self._storage
        if isinstance(value, OpenCLTensor) and value.storage is storage:
            self._point_at(value.memory)
            return value
        if value is self._uploaded and self._points_at_own:
            return None
        self._uploaded = None
        cells = as_bytes(np.ascontiguousarray(on_host(value)))
        in_place = storage.lends(cells.size) and storage.is_aligned(cells)
        if in_place and not any(np.may_share_memory(cells, other) for other in lent):
            lent.append(cells)
            self._point_at(borrowed := storage.borrow(cells, cl.mem_flags.READ_ONLY))
            return borrowed
        memory = self.reserve(cells.size)
        # Dropping a transfer's event waits for it.
        event = cl.enqueue_copy(queue, memory, cells, is_blocking=False) if cells.size else None
        if isinstance(value, HeldArray):
            self._uploaded = value
        return event


class Outlet(Allocation):
    def __init__(self, storage: Storage, arguments: Arguments, dtype: DType) -> None:
        super().__init__(storage, arguments)
        self._dtype = dtype
        self.resize(())

    def resize(self, shape: tuple[int, ...]) -> None:
        self._shape, self._size = shape, math.prod(shape) * self._dtype.itemsize
        self._is_lent = self._storage.lends(self._size)

    def keep(self) -> OpenCLTensor:
        """A new device tensor, which the kernels will fill."""
        tensor = self._storage.tensor(self._shape, self._dtype, self._size)
        self._point_at(tensor.memory)
        return tensor

    def open(self) -> tuple[Array, cl.Buffer]:
        """A new array, and the buffer that the kernels will fill for `collect`."""
        if not self._is_lent:
            return np.empty(self._shape, self._dtype), self.reserve(self._size)
        cells = self._storage.aligned_bytes(self._size)
        self._point_at(borrowed := self._storage.borrow(cells, cl.mem_flags.READ_WRITE))
        return cells.view(self._dtype).reshape(self._shape), borrowed

    def collect(self, queue: cl.CommandQueue, array: Array, memory: cl.Buffer) -> cl.Event | None:
        if not self._size:
            return None
        if not self._is_lent:
            return cl.enqueue_copy(queue, as_bytes(array), memory, is_blocking=False)
        # Only a mapping makes the driver bring the array up to date.
        mapped, _ = cl.enqueue_map_buffer(
            queue, memory, cl.map_flags.READ, 0, self._size, np.uint8, is_blocking=False
        )
        return mapped.base.release(queue)
