"""Scatters and running aggregates: loops along the axes where order matters, items elsewhere."""

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import OrderedStage
from onnx_plaidml.compiler.schedules.common.spreading import spread, work_of
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import product
from onnx_plaidml.tile.sizes import estimate


def schedule(step: OrderedStage, target: Target) -> Kernel:
    k = KernelBuilder()
    emit(k, step, target)
    return k.finish("ordered", step.stage.origins)


def emit(k: KernelBuilder, step: OrderedStage, target: Target) -> None:
    stage = step.stage
    free = [axis for axis in stage.axes if axis not in step.ordered]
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
