"""The working memory of one model, which all its compilations share.

A run borrows an arena for the buffers between its kernels, so there are only as many arenas as
runs at one time.
"""

import contextlib
import time
import weakref
from collections.abc import Sequence
from typing import Protocol

from onnx_plaidml.engines.runtime.driver import Memory, Queue
from onnx_plaidml.engines.runtime.storage import Storage
from onnx_plaidml.locks import new_lock

SPARE_BYTES = 128 * 1024 * 1024
"""Kept beyond what recent runs need: once in arenas, and once for inputs and outputs."""
RECENT_SECONDS = 10.0
_MOST_HEADROOM = 64 * 1024 * 1024


def headroom(size: int) -> int:
    """A size that has grown once is likely to go on growing."""
    return min(size // 2, _MOST_HEADROOM)


class Tenant(Protocol):
    """An executable, which has memory of its own for its inputs and outputs."""

    last_run: float

    @property
    def port_bytes(self) -> int: ...

    def release_ports(self) -> None:
        """Unless it is running."""


class Arena:
    """Allocations, roughly from the largest to the smallest."""

    def __init__(self) -> None:
        self.memories: list[Memory | None] = []
        self.layout = object()
        """Another object whenever one of the memories is replaced."""
        self.needed = 0
        """The most bytes that a recent run used."""

    @property
    def bytes(self) -> int:
        return sum(memory.size for memory in self.memories if memory is not None)

    def grow(self, sizes: Sequence[int], storage: Storage) -> None:
        memories = self.memories
        memories += [None] * (len(sizes) - len(memories))
        for slot, size in enumerate(sizes):
            if (old := memories[slot]) is None or old.size < size:
                more = 0 if old is None else headroom(size)
                self.layout, memories[slot], old = object(), None, None
                memories[slot] = storage.allocate(size, more)


class Workspace:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.idle: list[Arena] = []
        """The last is the likeliest to be in a cache."""
        self._tenants = weakref.WeakSet[Tenant]()
        self._lock = new_lock()
        self.trimmed = time.monotonic()

    def admit(self, tenant: Tenant) -> None:
        with self._lock:
            self._release_ports(used_before=time.monotonic())
            self._tenants.add(tenant)

    def trim(self) -> None:
        """Free what no run has needed since the last call, beyond the spare bytes."""
        with self._lock:
            since, self.trimmed = self.trimmed, time.monotonic()
            spare = SPARE_BYTES
            for arena in self.idle[::-1]:
                excess, arena.needed = max(arena.bytes - arena.needed * 3 // 2, 0), 0
                if excess <= spare:
                    spare -= excess
                else:
                    with contextlib.suppress(ValueError):  # a run has just taken it
                        self.idle.remove(arena)
            self._release_ports(used_before=since)

    def _release_ports(self, used_before: float) -> None:
        spare = SPARE_BYTES
        for tenant in sorted(self._tenants, key=lambda tenant: -tenant.last_run):
            if tenant.last_run <= used_before and (spare := spare - tenant.port_bytes) < 0:
                tenant.release_ports()


class Scratch:
    """One executable's claim on the workspace. Each group of its buffers gets one allocation."""

    def __init__(self, workspace: Workspace, queue: Queue, groups: Sequence[Sequence[int]]) -> None:
        self._workspace, self._queue, self._groups = workspace, queue, groups
        self._sizes: Sequence[int] = ()
        self._bytes = 0
        self._fits: object = None
        self._bound: object = None
        """The layouts that are known to be large enough, and that the buffers point into."""

    def resize(self, sizes: Sequence[int]) -> None:
        self._sizes, self._bytes, self._fits = sizes, sum(sizes), None

    def borrow(self) -> Arena:
        """An arena that the buffers are in. A run that fails drops it, as it may be too large."""
        try:
            arena = self._workspace.idle.pop()
        except IndexError:
            arena = Arena()
        if arena.layout is not self._fits:
            arena.grow(self._sizes, self._workspace.storage)
            if arena.layout is not self._bound:
                self._fits = self._bound = None
                for group, memory in zip(self._groups, arena.memories, strict=False):
                    for buffer in group:
                        self._queue.bind(buffer, memory)
            self._fits = self._bound = arena.layout
        return arena

    def give_back(self, arena: Arena) -> float:
        """Once the kernels have finished. Gives the time."""
        workspace, now = self._workspace, time.monotonic()
        arena.needed = max(arena.needed, self._bytes)
        workspace.idle.append(arena)
        if now - workspace.trimmed >= RECENT_SECONDS:
            workspace.trim()
        return now
