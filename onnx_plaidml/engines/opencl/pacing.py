"""How far the host runs ahead in a loop that the device may end.

Kernels past the end do nothing, so the host launches a batch of trips before it waits to look.
Batches grow with the trips made, which keeps both the waits and the idle launches a small share.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyopencl as cl

from onnx_plaidml.compiler.ir.module import Repetition
from onnx_plaidml.errors import LimitError

_FIRST_BATCH = 8
_LARGEST_BATCH = 256
_MOST_TRIPS = 2**31 - 1
"""A counter may be a 32-bit argument."""


def first_batch(loop: Repetition, trips: int) -> int:
    return min(trips, 1 if loop.stride > _FIRST_BATCH else _FIRST_BATCH)


def batch_end(
    queue: cl.CommandQueue,
    memory: Mapping[int, cl.Buffer],
    under_way: Sequence[tuple[Repetition, int]],
    trips: int,
) -> int:
    """The trip up to which the last of these loops goes on. Each comes with its counter."""
    *outer, (loop, made) = under_way
    if made >= trips:
        return made

    def limit(loop: Repetition) -> int:
        assert loop.limit is not None
        cell = np.empty(1, np.int64)
        cl.enqueue_copy(queue, cell, memory[loop.limit])
        return -(-int(cell[0]) // loop.stride)

    # In a trip that is past the end of an outer loop, nothing has set this loop's limit.
    if any(each.limit is not None and counter >= limit(each) for each, counter in outer):
        return made
    end = min(trips, limit(loop), made + min(made, _LARGEST_BATCH))
    if end > _MOST_TRIPS:
        raise LimitError(f"a loop has not ended after {made:,} trips")
    return end
