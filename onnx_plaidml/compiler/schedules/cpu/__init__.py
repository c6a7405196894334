"""The schedules for CPUs: a few long work items, with explicit vectors."""

from onnx_plaidml.compiler.ir.kernel import Kernel
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common import cells, convolutions, spreading
from onnx_plaidml.compiler.schedules.common.products import recognise
from onnx_plaidml.compiler.schedules.cpu import product, transposing, winograd
from onnx_plaidml.compiler.target import Target


def schedule(stage: Stage, target: Target) -> list[Kernel | Stage]:
    problem = recognise(stage)
    if problem is None:
        merged = spreading.merge_axes(stage)
        if (reading := transposing.reading_axis(merged, target)) is not None:
            return [transposing.schedule(merged, reading, target)]
        return [cells.schedule(stage, target)]
    if convolution := convolutions.choose(problem, target):
        return winograd.schedule(convolution, target)
    return product.schedule(problem, target)
