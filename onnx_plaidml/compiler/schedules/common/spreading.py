"""Spread a stage's cells over work items, loops and vector lanes."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common.vectors import has_unit_stride, lane_of, vectorise
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, ceil_divide, integers, least
from onnx_plaidml.tile.integers import Operation, Poly
from onnx_plaidml.tile.sizes import estimate

WORK_PER_ITEM = 16384
"""How many cell operations make starting a work item on a CPU negligible."""


@contextlib.contextmanager
def spread(
    k: KernelBuilder,
    axes: Sequence[Index],
    work: int,
    target: Target,
    unrolled: Collection[int] = range(5),
) -> Iterator[dict[Index, Size]]:
    """Visit all values of `axes`, each of which costs `work`; gives the position for each axis.

    On a CPU the last axes become loops, until a work item has enough to do. The innermost
    is unrolled if its extent is among `unrolled`.
    """
    outer = list(axes)
    inner: list[Index] = []
    while target.is_cpu and outer and isinstance(extent := outer[-1].extent, int):
        if work * extent > WORK_PER_ITEM:
            break
        work *= extent
        inner.insert(0, outer.pop())
    chunk = WORK_PER_ITEM // work if target.is_cpu and outer else 1
    chunked = outer.pop() if chunk > 1 else None
    positions = {axis: k.parallel(axis.name, axis.extent) for axis in outer}
    with contextlib.ExitStack() as stack:
        if chunked is not None:
            start, count = parallel_chunks(k, chunked, chunk)
            positions[chunked] = start + stack.enter_context(k.loop(chunked.name, count, chunk))
        positions |= stack.enter_context(k.loops(inner[:-1]))
        yield positions | stack.enter_context(k.loops(inner[-1:], unrolled))


def parallel_chunks(k: KernelBuilder, axis: Index, chunk: int) -> tuple[Size, Size]:
    """Give each work item up to `chunk` positions of an axis: where they start, and how many."""
    start = k.parallel(axis.name, ceil_divide(axis.extent, chunk)) * chunk
    return start, least(axis.extent - start, chunk)


def vector_runs(
    k: KernelBuilder, start: Size, count: Size, limit: Size, lanes: int, extent: Size | None = None
) -> Iterator[tuple[Size, int]]:
    """Cover `count` (at most `limit`) positions with whole vectors, and then the rest.

    Gives each position and its lanes from inside the loop for it. If the positions are a chunk
    that starts at a whole vector, `extent` is that of their axis.
    """
    whole, rest = count // lanes, (count if extent is None else extent) % lanes
    if whole != 0:
        with k.loop("v", whole, limit // lanes, isinstance(whole, int) and whole <= 4) as vector:
            yield start + vector * lanes, lanes
    end = start + whole * lanes
    if not isinstance(rest, int):
        with k.loop("rest", count % lanes, lanes) as single:
            yield end + single, 1
    elif rest and isinstance(count, int):
        yield from narrower_runs(end, count % lanes)
    elif rest:
        with k.when((count % lanes - 1,)):
            yield from narrower_runs(end, rest)


def narrower_runs(start: Size, count: int) -> Iterator[tuple[Size, int]]:
    """Cover less than a vector's positions with vectors of ever fewer lanes."""
    for lanes in (8, 4, 2, 1):
        if count & lanes:
            yield start, lanes
            start += lanes


def store_run(
    k: KernelBuilder, stage: Stage, value: v.Value, axis: Index, at: Size, lanes: int
) -> None:
    """Store `value`, which is for `lanes` positions of `axis` from `at`, where the stage says."""
    if lanes == 1 or has_unit_stride(stage.address, axis):
        k.store(stage.buffer, integers.substitute(stage.address, {axis: at}), value, lanes)
        return
    for lane in range(lanes):
        single = lane_of(value, lane)
        k.store(stage.buffer, integers.substitute(stage.address, {axis: at + lane}), single)


def finish_run(
    k: KernelBuilder,
    stage: Stage,
    result: v.Value | None,
    axis: Index,
    at: Size,
    lanes: int,
    spaced: bool = False,
) -> None:
    """Compute and store `lanes` cells of a stage, given the result of its reduction for them."""
    value = vectorise(stage.value, axis, at, lanes, spaced)
    if stage.reduction and result:
        value = v.replace(value, {stage.reduction.result: result})
    store_run(k, stage, value, axis, at, lanes)


def merge_axes(stage: Stage) -> Stage:
    """Join neighbouring axes, and neighbouring reduced axes, wherever that costs no division."""
    for position in reversed(range(1, len(stage.axes))):
        if joined := _joined(stage, *stage.axes[position - 1 : position + 1]):
            merged, axis = joined
            axes = (*stage.axes[: position - 1], axis, *stage.axes[position + 1 :])
            stage = dataclasses.replace(merged, axes=axes)
    for position in reversed(range(1, len(stage.reduction.axes) if stage.reduction else 0)):
        assert stage.reduction
        old = stage.reduction.axes
        if joined := _joined(stage, *old[position - 1 : position + 1]):
            merged, axis = joined
            assert merged.reduction
            axes = (*old[: position - 1], axis, *old[position + 1 :])
            stage = dataclasses.replace(
                merged, reduction=dataclasses.replace(merged.reduction, axes=axes)
            )
    return stage


def _joined(stage: Stage, outer: Index, inner: Index) -> tuple[Stage, Index] | None:
    both = Index(f"{outer.name}{inner.name}", outer.extent * inner.extent, is_axis=False)
    merged = stage.at({outer: both // inner.extent, inner: both % inner.extent})
    sizes = [merged.address, *(s for value in v.subvalues(*merged.values) for s in value.sizes)]
    atoms = (atom for size in sizes if isinstance(size, Poly) for atom in size.atoms())
    if any(isinstance(atom, Operation) and both in atom.indexes for atom in atoms):
        return None
    return merged, both


def work_of(stage: Stage) -> int:
    """Roughly how many operations one cell takes."""
    work = len(v.subvalues(stage.value))
    if stage.reduction:
        terms = estimate(integers.product(axis.extent for axis in stage.reduction.axes))
        work += terms * len(v.subvalues(*stage.reduction.factors))
    return work
