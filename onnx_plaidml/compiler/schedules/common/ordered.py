"""Scatters and running aggregates: loops along the axes where order matters, items elsewhere."""

import math

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import OrderedStage
from onnx_plaidml.compiler.schedules.common.cells import lanes_for
from onnx_plaidml.compiler.schedules.common.spreading import (
    finish_run,
    spread,
    vector_runs,
    work_of,
)
from onnx_plaidml.compiler.schedules.common.vectors import vectorise
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, ceil_divide, least, product
from onnx_plaidml.tile.sizes import estimate

_LINE = 16
_WIDEST_BAND = 2048


def schedule(step: OrderedStage, target: Target) -> Kernel:
    k = KernelBuilder()
    emit(k, step, target)
    return k.finish("ordered", step.stage.origins)


def _emit_columns(k: KernelBuilder, step: OrderedStage, free: list[Index], target: Target) -> None:
    """A work item takes a band of columns down the ordered axis, so that it follows memory."""
    stage, (*outer, column) = step.stage, free
    reduction = stage.reduction
    assert reduction
    lanes, spaced = lanes_for(stage, target), target.has_spaced_loads
    rows = estimate(product(axis.extent for axis in outer))
    bands = 1 if k.is_serial else math.ceil(target.cores / rows)
    width = min(math.ceil(estimate(column.extent) / bands / _LINE) * _LINE, _WIDEST_BAND)
    width = min(column.extent, width) if isinstance(column.extent, int) else width
    running = k.private(reduction.dtype, width)
    work = work_of(stage) * width * estimate(product(axis.extent for axis in step.ordered))
    band = k.index("band", ceil_divide(column.extent, width))
    with spread(k, [*outer, band], work, target, ()) as positions:
        start = positions.pop(band) * width
        count = least(column.extent - start, width)
        with k.loop("column", count, width) as at:
            k.store(running, at, reduction.identity)
        with k.loops(step.ordered) as more:
            row = stage.at(positions | more)
            assert row.reduction
            for at, n in vector_runs(k, 0, count, width, lanes, column.extent):
                terms = [vectorise(x, column, start + at, n, spaced) for x in row.reduction.factors]
                total = k.variable("total", reduction.step(v.load(running, at, n), terms), n)
                k.store(running, at, total)
                finish_run(k, row, total, column, start + at, n)


def emit(k: KernelBuilder, step: OrderedStage, target: Target) -> None:
    stage = step.stage
    free = [axis for axis in stage.axes if axis not in step.ordered]
    if stage.reduction and free and free[-1] is stage.axes[-1] and target.is_cpu:
        _emit_columns(k, step, free, target)
        return
    work = work_of(stage) * estimate(product(axis.extent for axis in step.ordered))
    # A CPU's innermost loop should follow memory, and a scatter is free to.
    inner = []
    if target.is_cpu and not stage.reduction and free and free[-1] is stage.axes[-1]:
        inner = [free.pop()] if len(free) > 1 or estimate(free[-1].extent) < 4096 else []
    with spread(k, free, work * estimate(product(i.extent for i in inner)), target) as positions:
        running = stage.reduction and k.variable("running", stage.reduction.identity)
        with k.loops([*step.ordered, *inner]) as more:
            cell = stage.at(positions | more)
            value = cell.value
            if cell.reduction and running:
                k.assign(running, cell.reduction.step(running, cell.reduction.factors))
                value = v.replace(value, {cell.reduction.result: running})
            k.store(cell.buffer, cell.address, value)
