"""Schedules give a stage its loops. Each module is one schedule, or parts that several share."""

from onnx_plaidml.engines.opencl.kernel import Kernel
from onnx_plaidml.engines.opencl.schedules import cells, ordered, product, ranking
from onnx_plaidml.engines.opencl.stages import OrderedStage, Ranking, Repeat, Stage, Step
from onnx_plaidml.engines.opencl.target import Target


def schedule(steps: list[Step], target: Target) -> list[Kernel | Repeat]:
    """The kernels for all the steps, in order."""
    scheduled: list[Kernel | Repeat] = []
    waiting: list[Step | Kernel] = list(reversed(steps))
    while waiting:
        match step := waiting.pop():
            case Kernel():
                scheduled.append(step)
            case Repeat():
                scheduled.append(Repeat(step.step, schedule(list(step.body), target)))
            case OrderedStage():
                scheduled.append(ordered.schedule(step, target))
            case Ranking():
                scheduled.append(ranking.schedule(step, target))
            case Stage():
                waiting += reversed(_schedule_stage(step, target))
    return scheduled


def _schedule_stage(stage: Stage, target: Target) -> list[Kernel | Stage]:
    """A schedule may leave parts of its work as further stages."""
    if problem := product.recognise(stage):
        return product.schedule(problem, target)
    return [cells.schedule(stage, target)]
