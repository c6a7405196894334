"""The port of an input that is given up, and of the output that continues it in its memory."""

import math

from onnx_plaidml.compiler.ir.expressions import Evaluator
from onnx_plaidml.compiler.ir.module import Cache, Module
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.device_tensor import DeviceTensor, on_host
from onnx_plaidml.engines.runtime.driver import Memory, Queue, Runs
from onnx_plaidml.engines.runtime.ports import Outlet
from onnx_plaidml.engines.runtime.storage import Spacing, Storage, StoredTensor


class CachePort(Outlet):
    def __init__(self, storage: Storage, queue: Queue, module: Module, cache: Cache) -> None:
        number = module.inputs[cache.input]
        super().__init__(storage, queue, number, module.buffers[number].dtype)
        self.input, self._axis, self._bytes = cache.input, cache.axis, module.buffers[number].bytes
        self._spacing: Spacing | None = None

    def lay_out(self, value_of: Evaluator) -> None:
        """After `resize`."""
        self._room, self._spacing = value_of(self._bytes), None
        if self._axis is not None and self._room:
            self._spacing = self._axis, self._room // math.prod(self._shape[: self._axis])

    def take(self, value: Array | DeviceTensor, held: list[object]) -> StoredTensor:
        """The output, which starts as the input. The caller keeps `held` until the run is done."""
        self.release()
        storage, spacing = self._storage, self._spacing
        own = value if isinstance(value, StoredTensor) and value.storage is storage else None
        if own and own.spacing == spacing and own.memory.size >= self._room:
            tensor = StoredTensor(self._shape, self._dtype, storage, own.lease, spacing)
        else:
            tensor = storage.tensor(self._shape, self._dtype, self._room, spacing)
            if size := math.prod(value.shape) * self._dtype.itemsize:
                self._move(value, own, size, tensor.memory, held)
        self._point_at(tensor.memory)
        return tensor

    def _move(
        self,
        value: Array | DeviceTensor,
        own: StoredTensor | None,
        size: int,
        target: Memory,
        held: list[object],
    ) -> None:
        """A cache that has outgrown its spare rows, or is new, is copied once."""
        axis, pitch = self._spacing or (0, size)
        if own and (not own.spacing or own.spacing[0] == axis):
            source = own.memory
        else:
            source = self._storage.allocate(size)
            held.append(source)
            if own:
                self._queue.copy(source, own.memory, own.runs)
            else:
                self._queue.write(source, on_host(value))
            own = None
        count = math.prod(value.shape[:axis])
        old_pitch = own.spacing[1] if own and own.spacing else size // count
        self._queue.copy(target, source, Runs(count, size // count, old_pitch, pitch))
