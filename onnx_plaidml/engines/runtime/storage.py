"""The memory of one device, which all its executables share."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from onnx_plaidml import blobs
from onnx_plaidml.compiler.ir.recipes import Recipe
from onnx_plaidml.digests import digest
from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.device_tensor import DeviceTensor
from onnx_plaidml.engines.runtime.driver import Driver, Memory, Runs
from onnx_plaidml.engines.runtime.host_arrays import ALIGNMENT, as_bytes
from onnx_plaidml.locks import new_lock
from onnx_plaidml.parallel import in_threads

_SMALLEST_ALLOCATION = 64  # OpenCL has no empty buffers
_FEWEST_FOR_THREADS = 16
_MAX_POOLED_BUFFERS = 512
_MAX_POOLED_BYTES = 96 * 1024 * 1024

Spacing: TypeAlias = tuple[int, int]
"""An axis with spare rows, and the bytes from one position of the axes before it to the next."""


class Lease:
    """The use of some memory, which a cache passes from tensor to tensor."""

    __slots__ = ("__weakref__", "memory")

    def __init__(self, memory: Memory) -> None:
        self.memory = memory


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant on the device. It stays there as long as an executable holds this."""

    memory: Memory
    cells: Array
    """The same bytes on the host. Many are in a blob, which takes no memory beside a GPU."""


class Storage:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._lock = new_lock()
        self._weights = weakref.WeakValueDictionary[tuple[str, int], Weights]()
        self._by_recipe = weakref.WeakValueDictionary[str, Weights]()
        self._pool = _Pool()

    def allocate(self, size: int, headroom: int = 0) -> Memory:
        largest = self.driver.largest
        return self.driver.allocate(max(min(size + headroom, largest), size, _SMALLEST_ALLOCATION))

    def all_weights(self, recipes: Sequence[tuple[str, Recipe]]) -> list[Weights]:
        """Each lowering writes its recipes anew, so they come with their digests."""
        try:
            if len(recipes) < _FEWEST_FOR_THREADS:
                return list(map(self._made, recipes))
            return in_threads(self._made, recipes)
        finally:
            blobs.finish_reading()

    def note_recipes(self, digests: Sequence[str], weights: Sequence[Weights]) -> None:
        """Say which recipes made these weights, in another process."""
        self._by_recipe.update(zip(digests, weights, strict=True))

    def tensor(
        self, shape: tuple[int, ...], dtype: DType, size: int, spacing: Spacing | None = None
    ) -> "StoredTensor":
        """A tensor of `size` bytes for a kernel to fill, in the memory of a dropped one if any."""
        step = max(1 << max(size.bit_length() - 3, 0), _SMALLEST_ALLOCATION)
        capacity = min(max(-(-size // step), 1) * step, self.driver.largest)
        with self._lock:
            memory = self._pool.take(capacity)
        lease = Lease(memory or self.allocate(capacity))
        if capacity <= _MAX_POOLED_BYTES // 4:
            with self._lock:
                if self._pool.is_full:
                    self._pool = _Pool()
                self._pool.watch(lease, capacity)
        return StoredTensor(shape, dtype, self, lease, spacing)

    def download(self, tensor: "StoredTensor") -> Array:
        array = np.empty(tensor.shape, tensor.dtype)
        if not array.size:
            return array
        count, size, pitch, _ = tensor.runs
        cells = as_bytes(array) if size == pitch else np.empty(count * pitch, np.uint8)
        with self.driver.working("copy a tensor to the host"):
            self.driver.download(cells, tensor.memory)
        if size != pitch:
            as_bytes(array).reshape(count, size)[...] = cells.reshape(count, pitch)[:, :size]
        return array

    def _made(self, named: tuple[str, Recipe]) -> Weights:
        key, recipe = named
        weights = self._by_recipe.get(key)
        if weights is None or not _is_intact(weights.cells):
            weights = self._by_recipe[key] = self._holding(as_bytes(recipe()))
        return weights

    def _holding(self, cells: Array) -> Weights:
        """Other recipes may have given the same bytes."""
        blob = blobs.blob_of(cells)
        if blob and (blob.offset_of(cells) % ALIGNMENT or cells.size < blobs.SMALLEST):
            cells = cells.copy()
        cells = blobs.kept(cells)
        key = digest(cells), id(blobs.blob_of(cells))
        with self._lock:
            if (weights := self._weights.get(key)) is None:
                blobs.reading(cells)
                memory = self.driver.upload(cells) if cells.size else self.allocate(0)
                weights = self._weights[key] = Weights(memory, cells)
            return weights


def _is_intact(cells: Array) -> bool:
    blob = blobs.blob_of(cells)
    return blob is None or blobs.find(blob.name) is blob


class _Pool:
    """Keeps the memory of tensors for later ones.

    No Python code runs when a tensor is dropped, because a finaliser would swallow a Ctrl-C.
    """

    def __init__(self) -> None:
        self._watched: dict[int, tuple[weakref.ref[Lease], Memory]] = {}
        self._dropped: dict[int, list[weakref.ref[Lease]]] = {}
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MAX_POOLED_BYTES or len(self._watched) >= _MAX_POOLED_BUFFERS

    def watch(self, lease: Lease, capacity: int) -> None:
        reference = weakref.ref(lease, self._dropped.setdefault(capacity, []).append)
        self._bytes += capacity
        self._watched[id(reference)] = reference, lease.memory

    def take(self, capacity: int) -> Memory | None:
        if not (dropped := self._dropped.get(capacity)):
            return None
        _, memory = self._watched.pop(id(dropped.pop()))
        self._bytes -= capacity
        return memory


class StoredTensor(DeviceTensor):
    """A run waits for its kernels, so none is using the memory when the tensor is dropped."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        storage: Storage,
        lease: Lease,
        spacing: Spacing | None,
    ) -> None:
        self.shape, self.dtype, self.spacing = shape, dtype, spacing
        self.storage, self.lease, self.memory = storage, lease, lease.memory

    @property
    def runs(self) -> Runs:
        """How to copy its cells without the spare rows."""
        axis, pitch = self.spacing or (0, None)
        size = math.prod(self.shape[axis:]) * self.dtype.itemsize
        return Runs(math.prod(self.shape[:axis]), size, pitch or size, size)

    def _download(self) -> Array:
        return self.storage.download(self)
