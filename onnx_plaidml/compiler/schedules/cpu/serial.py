"""Run small steps one after another in a single work item, on a CPU.

Waking the cores for a kernel and waiting for them takes about 20 microseconds. Steps that are
done sooner on one core share a kernel, and a small recurrent body loops inside one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from onnx_plaidml.compiler.ir.kernel import MAX_BUFFERS, Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import (
    Attention,
    OrderedStage,
    Ranking,
    Repeat,
    Stage,
    Step,
    stages_in,
)
from onnx_plaidml.compiler.schedules.common import cells, ordered, spreading
from onnx_plaidml.compiler.schedules.common.products import recognise
from onnx_plaidml.compiler.schedules.common.row_groups import RowGroup
from onnx_plaidml.compiler.schedules.cpu import product
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, integers

_SMALL_CYCLES = 60_000
_MAX_STAGES = 24


def gather_small(
    steps: Sequence[Step | RowGroup], target: Target
) -> Iterator[Step | RowGroup | Kernel]:
    """The steps, with each run of small ones as a kernel."""
    run: list[Step | RowGroup] = []
    for step in steps:
        is_small = _is_small(step, target)
        if not is_small or not _fits_one_kernel([*run, step]):
            yield from _finished(run, target)
            run = []
        if is_small:
            run.append(step)
        else:
            yield step
    yield from _finished(run, target)


def _plain(steps: Sequence[Step | RowGroup]) -> list[Step]:
    return [s for step in steps for s in (step.originals if isinstance(step, RowGroup) else [step])]


def _is_small(step: Step | RowGroup, target: Target, limit: int = _SMALL_CYCLES) -> bool:
    if isinstance(step, Repeat):  # each of its stages would be a launch in every trip
        body_is_small = all(_is_small(inner, target, 4 * _SMALL_CYCLES) for inner in step.body)
        return body_is_small and _fits_one_kernel([step])
    if isinstance(step, Ranking | Attention):
        return False
    cycles = sum(_cycles(stage, target) for stage in stages_in(_plain([step])))
    return cycles <= limit


def _cycles(stage: Stage, target: Target) -> float:
    """A rough time on one core. A size that may change counts as endless."""
    reduced = stage.reduction.axes if stage.reduction else ()
    cell_count, terms = (integers.product(i.extent for i in axes) for axes in (stage.axes, reduced))
    if not isinstance(cell_count, int) or not isinstance(terms, int):
        return math.inf
    if recognise(stage):
        return cell_count * terms / target.vector_width * 2
    lanes = target.vector_width if stage.reduction else cells.lanes_for(stage, target)
    return cell_count * spreading.work_of(stage) / lanes / 2


def _fits_one_kernel(steps: Sequence[Step | RowGroup]) -> bool:
    stages = list(stages_in(_plain(steps)))
    buffers = sum(len(stage.buffers_read) + 2 for stage in stages)  # and maybe packed weights
    return len(stages) <= _MAX_STAGES and buffers <= MAX_BUFFERS


def _finished(run: Sequence[Step | RowGroup], target: Target) -> Sequence[Step | RowGroup | Kernel]:
    if len(run) < 2 and not any(isinstance(step, Repeat) for step in run):
        return run
    k, steps = KernelBuilder(), _plain(run)
    _emit(k, steps, {}, target)
    origins = dict.fromkeys(origin for stage in stages_in(steps) for origin in stage.origins)
    return [k.finish("serial", tuple(origins))]


def _emit(
    k: KernelBuilder, steps: Sequence[Step], trips: Mapping[Index, Size], target: Target
) -> None:
    for step in steps:
        with k.serially():
            if isinstance(step, Repeat):
                trip = k.parallel("trip", step.step.extent)
                _emit(k, step.body, {**trips, step.step: trip}, target)
            elif isinstance(step, OrderedStage):
                ordered.emit(k, OrderedStage(step.stage.at(trips), step.ordered), target)
            else:
                assert isinstance(step, Stage)
                k.multiplications += step.multiplications
                if problem := recognise(step.at(trips)):
                    product.emit(k, problem, target)
                else:
                    cells.emit(k, step.at(trips), target)
