"""The schedules for GPUs: very many short work items, which cooperate through local memory."""

from onnx_plaidml.compiler.ir.kernel import Kernel
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common import convolutions, spreading
from onnx_plaidml.compiler.schedules.common.products import recognise
from onnx_plaidml.compiler.schedules.gpu import (
    coded_weights,
    matrix_blocking,
    matrix_product,
    patches,
    staged_product,
    teams,
    transforms,
    transposing,
)
from onnx_plaidml.compiler.schedules.gpu.blocking import choose_blocking
from onnx_plaidml.compiler.target import Target


def schedule(stage: Stage, target: Target) -> list[Kernel | Stage]:
    problem = recognise(stage)
    if problem and (repacked := coded_weights.repacked(problem)):
        stage, problem = repacked, recognise(repacked)
    if problem and problem.rows:
        if convolution := convolutions.choose(problem, target):
            return transforms.schedule(convolution)
        if choice := matrix_blocking.choose(problem, target):
            return matrix_product.schedule(problem, choice)
        if blocking := choose_blocking(problem, target):
            return staged_product.schedule(problem, blocking, target)
    stage = spreading.merge_axes(stage)
    if shape := teams.choose_teams(stage, target):
        return teams.schedule(stage, shape, target)
    if (axis := transposing.reading_axis(stage, target)) is not None:
        return [transposing.schedule(stage, axis, target)]
    return [patches.schedule(stage, target)]
