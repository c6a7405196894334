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
from onnx_plaidml.compiler.ir.values import subvalues
from onnx_plaidml.compiler.schedules.common import cells, ordered, spreading
from onnx_plaidml.compiler.schedules.common.looping import Invariants, is_due
from onnx_plaidml.compiler.schedules.common.products import recognise
from onnx_plaidml.compiler.schedules.common.row_groups import RowGroup
from onnx_plaidml.compiler.schedules.cpu import product
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, ceil_divide, integers, least
from onnx_plaidml.tile.sizes import estimate, may_be_small

_SMALL_CYCLES = 60_000
_CYCLES_IN_A_LAUNCH = 4_000_000
"""Of a loop. Ctrl-C is noticed only between launches."""
_SMALL_WEIGHT_BYTES = 48 * 1024
_MAX_STAGES = 24


def gather_small(
    steps: Sequence[Step | RowGroup], target: Target, invariants: Invariants | None = None
) -> Iterator[Step | RowGroup | Kernel]:
    """The steps, with each run of small ones as a kernel."""
    run: list[Step | RowGroup] = []
    for step in steps:
        is_small = _is_small(step, target) and (bool(invariants) or not _streams_weights(step))
        if not is_small or not _fits_one_kernel([*run, step]):
            yield from _finished(run, target, invariants)
            run = []
        if is_small:
            run.append(step)
        else:
            yield step
    yield from _finished(run, target, invariants)


def loop(repeat: Repeat, invariants: Invariants, target: Target) -> Repeat | None:
    """If the body is small, a loop over launches that each make many of the trips."""
    if not _has_small_body(repeat, target):
        return None
    trips = repeat.step.extent
    stride = max(1, int(_CYCLES_IN_A_LAUNCH // _trip_cycles(repeat, target)))
    launch = Index(f"{repeat.step.name}s", ceil_divide(trips, stride), is_axis=False)
    k, first = KernelBuilder(), launch * stride
    _emit_trips(k, repeat, first, least(trips - first, stride), {}, target, invariants)
    return Repeat(launch, [_kernel(k, repeat.body)], repeat.limit, stride)


def open_cycles(stages: Sequence[Stage], target: Target, is_in_loop: bool) -> Size | None:
    """A formula for the time of stages whose sizes are open. Only a run shows if they are small."""
    cycles: Size = 0
    for stage in stages:
        count = integers.product(axis.extent for axis in stage.axes)
        reduced = stage.reduction.axes if stage.reduction else ()
        terms = integers.product(axis.extent for axis in reduced)
        cycles += count * (terms * 2 + len(subvalues(stage.value)))
    if isinstance(cycles, int):
        return None
    weights = {b for stage in stages for b in stage.buffers_read if b.contents and stage.reduction}
    fetching = 0 if is_in_loop else integers.total(b.size * b.dtype.itemsize for b in weights)
    return (cycles + 2 * fetching) // (2 * target.vector_width)


def _plain(steps: Sequence[Step | RowGroup]) -> list[Step]:
    return [s for step in steps for s in (step.originals if isinstance(step, RowGroup) else [step])]


def _streams_weights(step: Step | RowGroup) -> bool:
    """Outside a loop, weights come from memory, and each core fetches only so much."""
    stages = (stage for stage in _plain([step]) if isinstance(stage, Stage) and recognise(stage))
    sizes = (b.size * b.dtype.itemsize for s in stages for b in s.buffers_read if b.contents)
    return any(size > _SMALL_WEIGHT_BYTES for size in sizes)


def _has_small_body(repeat: Repeat, target: Target) -> bool:
    """The bar is higher than for other steps, since each stage would be a launch in every trip."""
    is_small = all(_is_small(step, target, in_a_loop=True) for step in repeat.body)
    return is_small and _fits_one_kernel([repeat])


def _trip_cycles(repeat: Repeat, target: Target) -> float:
    return 1 + sum(
        _loop_cycles(step, target)
        if isinstance(step, Repeat)
        else sum(_cycles(stage, target, in_a_loop=True) for stage in stages_in([step]))
        for step in repeat.body
    )


def _loop_cycles(repeat: Repeat, target: Target) -> float:
    trips = repeat.step.extent
    return trips * _trip_cycles(repeat, target) if isinstance(trips, int) else math.inf


def _is_small(step: Step | RowGroup, target: Target, in_a_loop: bool = False) -> bool:
    if isinstance(step, Repeat):
        return _has_small_body(step, target) and _loop_cycles(step, target) <= _CYCLES_IN_A_LAUNCH
    if isinstance(step, Ranking | Attention):
        return False
    cycles = sum(_cycles(stage, target, in_a_loop) for stage in stages_in(_plain([step])))
    return cycles <= _SMALL_CYCLES * (4 if in_a_loop else 1)


def _cycles(stage: Stage, target: Target, in_a_loop: bool) -> float:
    """A rough time on one core. A size that may change counts as endless.

    In a loop that would cost too much, so only a size that data decides does.
    """
    reduced = stage.reduction.axes if stage.reduction else ()
    cell_count, terms = (integers.product(i.extent for i in axes) for axes in (stage.axes, reduced))
    if in_a_loop and not may_be_small(cell_count * terms):
        cell_count, terms = estimate(cell_count), estimate(terms)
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


def _finished(
    run: Sequence[Step | RowGroup], target: Target, invariants: Invariants | None
) -> Sequence[Step | RowGroup | Kernel]:
    if len(run) < 2 and not any(isinstance(step, Repeat) for step in run):
        return run
    k, steps = KernelBuilder(), _plain(run)
    _emit(k, steps, {}, target, invariants)
    return [_kernel(k, steps)]


def _kernel(k: KernelBuilder, steps: Sequence[Step]) -> Kernel:
    origins = dict.fromkeys(origin for stage in stages_in(steps) for origin in stage.origins)
    return k.finish("serial", tuple(origins))


def _emit(
    k: KernelBuilder,
    steps: Sequence[Step],
    trips: Mapping[Index, Size],
    target: Target,
    invariants: Invariants | None,
) -> None:
    for step in steps:
        with k.serially():
            if isinstance(step, Repeat):
                _emit_loop(k, step, trips, target, invariants)
            elif isinstance(step, OrderedStage):
                ordered.emit(k, OrderedStage(step.stage.at(trips), step.ordered), target)
            else:
                assert isinstance(step, Stage)
                k.multiplications += step.multiplications
                if problem := recognise(step.at(trips)):
                    product.emit(k, problem, target, invariants)
                else:
                    cells.emit(k, step.at(trips), target)


def _emit_loop(
    k: KernelBuilder,
    repeat: Repeat,
    trips: Mapping[Index, Size],
    target: Target,
    outer: Invariants | None,
) -> None:
    invariants = Invariants(repeat)
    with k.set_aside() as statements:
        _emit_trips(k, repeat, 0, repeat.step.extent, trips, target, invariants)
    _emit(k, [s for s in invariants.taken if not (outer and outer.take(s))], {}, target, None)
    k.extend(statements)


def _emit_trips(
    k: KernelBuilder,
    repeat: Repeat,
    first: Size,
    count: Size,
    outer: Mapping[Index, Size],
    target: Target,
    invariants: Invariants,
) -> None:
    trips = repeat.step.extent
    with k.loop("trip", count, trips) as later:
        trip = later if first == 0 else k.let("trip", first + later, trips)
        with k.when(is_due(trip, repeat.limit) if repeat.limit else ()):
            _emit(k, repeat.body, {**outer, repeat.step: trip}, target, invariants)
        if repeat.limit and count != 1:
            with k.otherwise():
                k.leave_loop()
