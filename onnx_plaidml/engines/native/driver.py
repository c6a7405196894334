"""This processor, as the runtime drives it."""

import contextlib
from collections.abc import Mapping
from types import TracebackType

from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.native import jit, machine
from onnx_plaidml.engines.native.block import Block
from onnx_plaidml.engines.native.pool import MOST_THREADS
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.native.queue import NativeQueue
from onnx_plaidml.engines.runtime.exiting import Delaying
from onnx_plaidml.engines.runtime.host_arrays import aligned_bytes
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.limits import host_memory

_CACHE_LINE = 64
_LARGEST_REALIGNED = 1024 * 1024


class _Working(Delaying):
    def __init__(self, action: str) -> None:
        self._action = action

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        Delaying.__exit__(self, kind, error, _)
        if isinstance(error, MemoryError):
            raise DeviceError(f"the machine lacks the memory to {self._action}: {error}") from error


class NativeDriver:
    smallest_loan: float = 16 * 1024
    builds_in_parallel = True
    loans_may_overlap = True

    def __init__(self, processor: Processor, threads: int) -> None:
        self._processor, self._threads = processor, min(threads, MOST_THREADS)
        self.largest = self.capacity = host_memory()
        self.cache_bytes = machine.cache_sizes()[1]
        self.identity: Mapping[str, str] = {
            "name": processor.description,
            "platform": processor.triple,
            "driver": "native",
        }

    def working(self, action: str) -> _Working:
        return _Working(action)

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def is_shortage(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def allocate(self, size: int) -> Block:
        return Block(aligned_bytes(size))

    def borrow(self, cells: Array, is_written: bool) -> Block:
        return Block(cells)

    def upload(self, cells: Array) -> Block:
        given = Block(cells)
        if given.address % _CACHE_LINE == 0 or given.size > _LARGEST_REALIGNED:
            return given
        aligned = self.allocate(given.size)
        aligned.cells[:] = cells
        return aligned

    def download(self, cells: Array, memory: Block) -> None:
        cells[:] = memory.cells[: cells.size]

    def build(self, source: str, is_cached: bool = True) -> jit.Code:
        return jit.Code(source, self._processor, is_cached)

    def load(self, module: Module, programs: Mapping[str, jit.Code]) -> NativeQueue:
        return NativeQueue(module, programs, self._threads)
