"""Stages that read along one axis and write along another, with a small tile between.

Cell by cell, each load would take a cache line of its own, and a pitch that is a power of two
would put all those lines in one set.
"""

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common import spreading
from onnx_plaidml.compiler.schedules.common.vectors import has_unit_stride, is_contiguous, vectorise
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, ceil_divide, least, product
from onnx_plaidml.tile.sizes import estimate

_SIDE = 64
_SHORTEST_AXIS = 16
_FEWEST_CELLS = 16384


def reading_axis(stage: Stage, target: Target) -> Index | None:
    """The axis along which the stage's source lies in memory, if the result lies along another."""
    if stage.reduction or estimate(product(a.extent for a in stage.axes)) < _FEWEST_CELLS:
        return None
    *others, last = stage.axes
    if estimate(last.extent) < _SHORTEST_AXIS or not has_unit_stride(stage.address, last):
        return None
    if not (lanes := _lanes(stage, target)) > 1 or is_contiguous(stage.value, last, lanes, True):
        return None
    long = (axis for axis in others if estimate(axis.extent) >= _SHORTEST_AXIS)
    moving = (axis for axis in long if axis in stage.value.indexes)
    return next((axis for axis in moving if is_contiguous(stage.value, axis, lanes)), None)


def schedule(stage: Stage, reading: Index, target: Target) -> Kernel:
    k, writing, lanes = KernelBuilder(), stage.axes[-1], _lanes(stage, target)
    tile = k.private(dtypes.widened(stage.value.dtype), _SIDE * _SIDE)
    blocks = [k.index("block", ceil_divide(axis.extent, _SIDE)) for axis in (reading, writing)]
    others = [axis for axis in stage.axes if axis not in (reading, writing)]
    work = spreading.work_of(stage) * _SIDE * _SIDE // 4
    with spreading.spread(k, [*others, *blocks], work, target, ()) as positions:
        top, left = (positions.pop(block) * _SIDE for block in blocks)
        height, width = least(reading.extent - top, _SIDE), least(writing.extent - left, _SIDE)
        cell = stage.at(positions)
        with k.loop("column", width, _SIDE) as column:
            line = v.substitute(cell.value, {writing: left + column})
            for at, n in spreading.vector_runs(k, 0, height, _SIDE, lanes, reading.extent):
                k.store(tile, column * _SIDE + at, vectorise(line, reading, top + at, n), n)
        with k.loop("row", height, _SIDE) as row:
            line_stage = cell.finishing_at({reading: top + row})
            for at, n in spreading.vector_runs(k, 0, width, _SIDE, lanes, writing.extent):
                cells = tuple(v.load(tile, (at + lane) * _SIDE + row) for lane in range(n))
                value = v.Vector(cells) if n > 1 else cells[0]
                spreading.store_run(k, line_stage, value, writing, left + at, n)
    return k.finish("transpose", stage.origins)


def _lanes(stage: Stage, target: Target) -> int:
    types = (stage.buffer.dtype, *(value.dtype for value in v.subvalues(stage.value)))
    return min(target.lanes(dtype, _SHORTEST_AXIS) for dtype in types)
