"""Stages that read along one axis and write along another, with a tile in local memory between."""

import math
from collections.abc import Iterator

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.gpu.access import below, count_of, stride_along
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, ceil_divide, integers

_SIDE = 32
_SHORTEST_AXIS = 8
"""With fewer cells along an axis, a plain copy already uses most of each line that it reads."""


def reading_axis(stage: Stage, target: Target) -> Index | None:
    """The axis along which the stage's source lies in memory, if the result lies along another."""
    if stage.reduction or not stage.axes or _side(stage, target) < _SHORTEST_AXIS:
        return None
    *others, last = stage.axes
    if count_of([last]) < _SHORTEST_AXIS:
        return None
    if not _SHORTEST_AXIS <= stride_along([stage.value], [last]) < math.inf:
        return None
    long = (axis for axis in others if count_of([axis]) >= _SHORTEST_AXIS)
    return next((axis for axis in long if stride_along([stage.value], [axis]) == 1), None)


def schedule(stage: Stage, reading: Index, target: Target) -> Kernel:
    k, writing, side = KernelBuilder(), stage.axes[-1], _side(stage, target)
    tiled = (reading, writing)
    stage = stage.at({a: k.parallel(a.name, a.extent) for a in stage.axes if a not in tiled})
    corner = {axis: k.parallel(axis.name, ceil_divide(axis.extent, side)) * side for axis in tiled}
    threads = min(target.max_group_size, side * side // 4)
    thread = k.work_group(threads)
    # The odd pitch puts a column's cells in different banks.
    cells = k.shared(dtypes.widened(stage.value.dtype), side * (side + 1))

    def visit(slow: Index, fast: Index) -> Iterator[tuple[Size, dict[Index, Size]]]:
        """The work item's cells: where each is in local memory, and in the stage."""
        with k.loop("turn", side * side // threads, unrolled=True) as turn:
            number = turn * threads + thread
            inside = {slow: number // side, fast: number % side}
            with k.when(tuple(c for a in tiled for c in below(corner[a] + inside[a], a.extent))):
                cell = {a: k.let(a.name, corner[a] + inside[a], a.extent) for a in tiled}
                yield inside[writing] * (side + 1) + inside[reading], cell

    for place, cell in visit(writing, reading):
        k.store(cells, place, v.substitute(stage.value, cell))
    k.barrier()
    for place, cell in visit(reading, writing):
        k.store(stage.buffer, integers.substitute(stage.address, cell), v.load(cells, place))
    return k.finish("transpose", stage.origins)


def _side(stage: Stage, target: Target) -> int:
    side, size = _SIDE, dtypes.widened(stage.value.dtype).itemsize
    while side * (side + 1) * size > target.local_bytes:
        side //= 2
    return side
