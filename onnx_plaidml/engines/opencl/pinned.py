"""Large copies to and from a device with its own memory, by way of pinned host memory.

A card reaches only pinned pages by itself. A copy goes in pieces, so that the host fills or empties
one while the card works on another.
"""

import collections
import weakref

import numpy as np
import pyopencl as cl

from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.runtime import exiting
from onnx_plaidml.locks import new_lock

SMALLEST_COPY = 128 * 1024
PIECE_BYTES = 2 * 1024 * 1024
PIECES = 4
MOST_RINGS = 4
"""For each device. Pinned memory cannot be paged out, so further threads do without."""


class Ring:
    """Pinned pieces that are used in turn, by one thread."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        # OpenCL has no word for it, but drivers pin the mapping of such a buffer.
        size, flags = PIECES * PIECE_BYTES, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        access = cl.map_flags.READ | cl.map_flags.WRITE
        memory = cl.Buffer(queue.context, flags, size)
        cells, _ = cl.enqueue_map_buffer(queue, memory, access, 0, size, np.uint8)
        self._free: list[Array] = np.split(cells, PIECES)
        self._busy = collections.deque[tuple[Array, cl.Event, Array | None]]()
        """Oldest first: a piece, the device's copy, and the cells that await a piece being read."""

    def write(self, queue: cl.CommandQueue, memory: cl.Buffer, cells: Array) -> None:
        for start in range(0, cells.size, PIECE_BYTES):
            part, piece = cells[start : start + PIECE_BYTES], self._piece()
            staged = piece[: part.size]
            staged[:] = part
            event = cl.enqueue_copy(queue, memory, staged, dst_offset=start, is_blocking=False)
            self._busy.append((piece, event, None))
            queue.flush()

    def read(self, queue: cl.CommandQueue, cells: Array, memory: cl.Buffer) -> None:
        """The cells are complete after `drain`."""
        for start in range(0, cells.size, PIECE_BYTES):
            part, piece = cells[start : start + PIECE_BYTES], self._piece()
            staged = piece[: part.size]
            event = cl.enqueue_copy(queue, staged, memory, src_offset=start, is_blocking=False)
            self._busy.append((piece, event, part))
            queue.flush()

    def drain(self) -> None:
        while self._busy:
            self._free.append(self._oldest())

    @property
    def is_whole(self) -> bool:
        """An error or Ctrl-C in a copy loses a piece, which the device might still be using."""
        return len(self._free) == PIECES

    def _piece(self) -> Array:
        return self._free.pop() if self._free else self._oldest()

    def _oldest(self) -> Array:
        piece, event, part = self._busy.popleft()
        event.wait()
        if part is not None:
            part[:] = piece[: part.size]
        return piece


class Rings:
    """Those of one device. Each is made when it is first needed."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, self._lock, self._most = queue, new_lock(), MOST_RINGS
        self._all = weakref.WeakSet[Ring]()
        self._idle: list[Ring] = []
        exiting.at_exit(self._close)

    def take(self) -> Ring | None:
        """None if all are in use, and no more memory may be pinned."""
        with self._lock:
            if self._idle:
                return self._idle.pop()
            if len(self._all) < self._most:
                try:
                    self._all.add(ring := Ring(self._queue))
                    return ring
                except (cl.Error, MemoryError):
                    self._most = len(self._all)
            return None

    def give_back(self, ring: Ring) -> None:
        """Waits for the ring's copies."""
        ring.drain()
        if ring.is_whole:
            self._idle.append(ring)

    def _close(self) -> None:
        """Dropping a mapping enqueues a command, which must not run while the driver unloads."""
        self._most = 0
        if self._idle:
            self._idle.clear()
            self._queue.finish()
