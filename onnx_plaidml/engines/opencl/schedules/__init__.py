"""Schedules give a stage its loops. Each module is one schedule, or parts that several share."""

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx_plaidml.engines.opencl.elementary import inline_functions
from onnx_plaidml.engines.opencl.kernel import Kernel
from onnx_plaidml.engines.opencl.schedules import (
    cells,
    ordered,
    product,
    ranking,
    serial,
    strips,
    winograd,
)
from onnx_plaidml.engines.opencl.schedules.row_groups import RowGroup, group_rows
from onnx_plaidml.engines.opencl.stages import OrderedStage, Ranking, Repeat, Stage, Step, stages_in
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.engines.opencl.values import Buffer


def schedule(
    steps: Sequence[Step], outputs: Collection[Buffer], target: Target
) -> list[Kernel | Repeat]:
    """The kernels for all the steps, in order."""
    if target.is_cpu:
        steps = _with_inline_functions(steps)
    uses = collections.Counter(outputs)
    for stage in stages_in(steps):
        uses.update({stage.buffer, *stage.buffers_read})
    return _Scheduler(uses, target).schedule(steps)


def _with_inline_functions(steps: Sequence[Step]) -> list[Step]:
    changed = list(steps)
    for position, step in enumerate(steps):
        if isinstance(step, Stage):
            changed[position] = step.with_values(inline_functions)
        elif isinstance(step, Repeat):
            changed[position] = Repeat(step.step, _with_inline_functions(step.body))
    return changed


class _Scheduler:
    def __init__(self, uses: collections.Counter[Buffer], target: Target) -> None:
        self._uses, self._target = uses, target

    def schedule(self, steps: Sequence[Step]) -> list[Kernel | Repeat]:
        grouped: Iterable[Step | RowGroup | Kernel] = steps
        if self._target.is_cpu:
            grouped = serial.gather_small(group_rows(steps, self._pays), self._target)
        return [kernel for step in grouped for kernel in self._kernels(step)]

    def _pays(self, group: RowGroup) -> bool:
        return strips.pays(group, self._target)

    def _kernels(self, step: Step | RowGroup | Kernel) -> Iterator[Kernel | Repeat]:
        target = self._target
        match step:
            case Kernel():
                yield step
            case Repeat():
                yield Repeat(step.step, self.schedule(step.body))
            case OrderedStage():
                yield ordered.schedule(step, target)
            case Ranking():
                yield ranking.schedule(step, target)
            case RowGroup():
                inside = collections.Counter(
                    b for s in step.stages for b in {s.buffer, *s.buffers_read}
                )
                shared = {buffer for buffer, count in inside.items() if self._uses[buffer] > count}
                yield strips.schedule(step, shared, target)
            case Stage():
                for part in _schedule_stage(step, target):
                    yield from self._kernels(part)


def _schedule_stage(stage: Stage, target: Target) -> list[Kernel | Stage]:
    """A schedule may leave parts of its work as further stages."""
    problem = product.recognise(stage)
    if problem is None:
        return [cells.schedule(stage, target)]
    if target.is_cpu and target.winograd and (convolution := winograd.recognise(problem)):
        return winograd.schedule(convolution, target)
    return product.schedule(problem, target)
