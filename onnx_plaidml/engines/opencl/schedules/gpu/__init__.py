"""The schedules for GPUs: very many short work items, which cooperate through local memory."""

from onnx_plaidml.engines.opencl.kernel import Kernel
from onnx_plaidml.engines.opencl.schedules import cells, product, spreading, winograd
from onnx_plaidml.engines.opencl.schedules.gpu import (
    patches,
    staged_product,
    teams,
    transforms,
    transposing,
)
from onnx_plaidml.engines.opencl.schedules.gpu.blocking import choose_blocking
from onnx_plaidml.engines.opencl.stages import Stage
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.tile import integers

_MOST_FLATTENED_TERMS = 2**30
"""A broadcast can have more terms than a 32-bit index counts, though no buffer is that large."""


def schedule(stage: Stage, target: Target) -> list[Kernel | Stage]:
    terms = stage.reduction.axes if stage.reduction else ()
    if integers.product(axis.extent for axis in terms) > _MOST_FLATTENED_TERMS:
        return [cells.schedule(stage, target)]
    problem = product.recognise(stage)
    if problem and problem.rows:
        if convolution := winograd.choose(problem, target):
            return transforms.schedule(convolution)
        if blocking := choose_blocking(problem, target):
            return staged_product.schedule(problem, blocking, target)
    stage = spreading.merge_axes(stage)
    if shape := teams.choose_teams(stage, target):
        return teams.schedule(stage, shape, target)
    if (axis := transposing.reading_axis(stage, target)) is not None:
        return [transposing.schedule(stage, axis, target)]
    return [patches.schedule(stage, target)]
