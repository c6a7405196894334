"""Schedules give a stage its loops. Each module is one schedule, or parts that several share."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx_plaidml import background
from onnx_plaidml.compiler.choices import Chooser
from onnx_plaidml.compiler.ir.echoes import Echo, Echoes
from onnx_plaidml.compiler.ir.kernel import Kernel
from onnx_plaidml.compiler.ir.stages import (
    Attention,
    OrderedStage,
    Ranking,
    Repeat,
    Scattering,
    Stage,
    Step,
    stages_in,
)
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules import cpu, gpu
from onnx_plaidml.compiler.schedules.common import ordered, ranking
from onnx_plaidml.compiler.schedules.common.looping import Invariants, predicated
from onnx_plaidml.compiler.schedules.common.problems import Problem
from onnx_plaidml.compiler.schedules.common.row_groups import RowGroup, group_rows
from onnx_plaidml.compiler.schedules.cpu import attention as cpu_attention
from onnx_plaidml.compiler.schedules.cpu import serial, strips
from onnx_plaidml.compiler.schedules.gpu import attention as gpu_attention
from onnx_plaidml.compiler.schedules.gpu import bounding, rows, running, scattering, top_k
from onnx_plaidml.compiler.target import Target


def schedule(
    steps: Sequence[Step], outputs: Collection[Buffer], target: Target
) -> Sequence[Kernel | Echo | Repeat]:
    """The kernels for all the steps, in order."""
    steps = _prepared(steps, target)
    return _Scheduler(steps, outputs, target).schedule(steps)


def problems_in(
    steps: Sequence[Step], outputs: Collection[Buffer], target: Target
) -> list[Problem]:
    steps = _prepared(steps, target)
    return list(_Scheduler(steps, outputs, target).problems(steps))


def kernels_for(
    problem: Problem, target: Target, invariants: Invariants | None = None
) -> list[Kernel]:
    if isinstance(problem.step, Attention):
        return (cpu_attention if target.is_cpu else gpu_attention).schedule(problem.step, target)
    if isinstance(problem.step, RowGroup):
        return [(strips if target.is_cpu else rows).schedule(problem.step, problem.outputs, target)]
    return list(_stage_kernels(problem.step, target, invariants))


class _Scheduler:
    def __init__(self, steps: Sequence[Step], outputs: Collection[Buffer], target: Target) -> None:
        self._uses, self._target = collections.Counter(outputs), target
        self._loops: list[Invariants] = []
        self._echoes = Echoes()
        for stage in stages_in(steps):
            self._uses.update({stage.buffer, *stage.buffers_read})

    def schedule(self, steps: Sequence[Step]) -> list[Kernel | Repeat]:
        return [kernel for step in self._grouped(steps) for kernel in self._kernels(step)]

    def problems(self, steps: Sequence[Step]) -> Iterator[Problem]:
        for step in self._grouped(steps):
            if isinstance(step, Repeat):
                first_trip = [s.at({step.step: 0}) for s in step.body if isinstance(s, Stage)]
                yield from self.problems(first_trip)
            elif isinstance(step, Stage | RowGroup | Attention):
                yield self._problem(step)

    def _grouped(self, steps: Sequence[Step]) -> Iterable[Step | RowGroup | Kernel]:
        target = self._target
        if not target.is_cpu:
            return group_rows(steps, functools.partial(rows.pays, target=target))
        grouped = group_rows(steps, functools.partial(strips.pays, target=target))
        return serial.gather_small(grouped, target, self._loops[-1] if self._loops else None)

    def _problem(self, step: Stage | RowGroup | Attention) -> Problem:
        if isinstance(step, Attention):
            return Problem(step, (step.result.buffer,))
        if isinstance(step, Stage):
            return Problem(step, (step.buffer,))
        inside = collections.Counter(b for s in step.stages for b in {s.buffer, *s.buffers_read})
        passed = set().union(*(stage.buffers_read for stage in step.stages))
        written = (stage.buffer for stage in step.stages)
        return Problem(
            step, tuple(b for b in written if b not in passed or self._uses[b] > inside[b])
        )

    def _kernels(self, step: Step | RowGroup | Kernel) -> Sequence[Kernel | Repeat]:
        background.checkpoint()
        target = self._target
        match step:
            case Kernel():
                return [step]
            case Repeat():
                return self._loop(step)
            case OrderedStage() | Ranking() if not target.is_cpu:
                return list(_unordered_kernels(step, target))
            case OrderedStage():
                return [ordered.schedule(step, target)]
            case Ranking():
                return [ranking.schedule(step, target)]
        problem = self._problem(step)
        if target.tuned and problem.key in target.tuned:
            target = dataclasses.replace(target, chooser=Chooser(target.tuned[problem.key]))
        if self._loops:
            return self._scheduled(problem, target, self._loops[-1])
        return self._echoes.kernels(
            problem, problem.stages, lambda: self._scheduled(problem, target, None)
        )

    def _scheduled(
        self, problem: Problem, target: Target, invariants: Invariants | None
    ) -> Sequence[Kernel | Repeat]:
        kernels = kernels_for(problem, target, invariants)
        if not target.is_cpu:
            return bounding.bounded(kernels, problem, target)
        cycles = serial.open_cycles(problem.stages, target, is_in_loop=bool(invariants))
        return [dataclasses.replace(kernel, cycles=cycles) for kernel in kernels]

    def _loop(self, repeat: Repeat) -> list[Kernel | Repeat]:
        invariants = Invariants(repeat)
        self._loops.append(invariants)
        loop = serial.loop(repeat, invariants, self._target) if self._target.is_cpu else None
        loop = loop or predicated(repeat.with_body(self.schedule(repeat.body)))
        self._loops.pop()
        return [*(k for stage in invariants.taken for k in self._kernels(stage)), loop]


def _prepared(steps: Sequence[Step], target: Target) -> Sequence[Step]:
    return steps if target.is_cpu else list(bounding.with_short_reductions(steps))


def _unordered_kernels(step: OrderedStage | Ranking, target: Target) -> Iterator[Kernel | Repeat]:
    """A GPU spreads the axes that a CPU takes in order."""
    parts: Sequence[Kernel | Repeat | Stage]
    if isinstance(step, Ranking):
        parts = top_k.schedule(step, target)
    elif isinstance(step, Scattering):
        parts = scattering.schedule(step, target)
    else:
        parts = running.schedule(step, target)
    for part in parts:
        yield from _stage_kernels(part, target) if isinstance(part, Stage) else (part,)


def _stage_kernels(
    stage: Stage, target: Target, invariants: Invariants | None = None
) -> Iterator[Kernel]:
    """A schedule may leave parts of its work as further stages."""
    for part in (cpu if target.is_cpu else gpu).schedule(stage, target):
        if isinstance(part, Kernel):
            yield part
        elif not (invariants and invariants.take(part)):
            yield from _stage_kernels(part, target, invariants)
