"""What the kernels in the body of a Repeat need."""

import dataclasses
from collections.abc import Iterator, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Branch, Kernel
from onnx_plaidml.compiler.ir.stages import Repeat, Stage, stages_in
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.tile import Size
from onnx_plaidml.tile.integers import indexes_in


class Invariants:
    """Takes the stages that schedules add to a loop's body, such as packing, out of the loop."""

    def __init__(self, repeat: Repeat) -> None:
        self.taken: list[Stage] = []
        self._written = {stage.buffer for stage in stages_in(repeat.body)}
        self._read = {buffer for stage in stages_in(repeat.body) for buffer in stage.buffers_read}

    def take(self, stage: Stage) -> bool:
        """Whether the stage now runs once, before the loop."""
        own = {*stage.axes, *(stage.reduction.axes if stage.reduction else ()), v.DATA}
        used = indexes_in(stage.address).union(*(value.indexes for value in stage.values))
        # Any other buffer is one that a schedule has made, and its kernel may be in the loop.
        steady = (self._read - self._written) | {taken.buffer for taken in self.taken}
        if not used <= own or not stage.buffers_read <= steady or stage.buffer in self._written:
            return False
        self.taken.append(stage)
        return True


def is_due(trip: Size, limit: Buffer) -> Value:
    return v.Integer(trip) < v.load(limit, 0)


def predicated(repeat: Repeat) -> Repeat:
    """The loop with kernels that do nothing past its limit, so that the host can run ahead."""
    if repeat.limit is None:
        return repeat
    return repeat.with_body(_only_if(is_due(repeat.step, repeat.limit), repeat.body))


def _only_if(condition: Value, steps: Sequence[Kernel | Repeat]) -> Iterator[Kernel | Repeat]:
    for step in steps:
        if isinstance(step, Repeat):
            yield step.with_body(_only_if(condition, step.body))
        else:
            yield dataclasses.replace(step, body=[Branch(condition, list(step.body))])
