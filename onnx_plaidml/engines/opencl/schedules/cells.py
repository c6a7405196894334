"""The schedule for any stage: each cell on its own, with vectors along the last axis if they pay.

It serves elementwise work, copies, reductions, pooling and depthwise convolution.
"""

import dataclasses

from onnx_plaidml.engines.opencl import values as v
from onnx_plaidml.engines.opencl.kernel import Kernel, KernelBuilder
from onnx_plaidml.engines.opencl.schedules import spreading
from onnx_plaidml.engines.opencl.schedules.reducing import reduce
from onnx_plaidml.engines.opencl.stages import Stage
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.engines.opencl.vectors import has_unit_stride, is_contiguous
from onnx_plaidml.tile import Index, Size, integers
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.sizes import estimate


def schedule(stage: Stage, target: Target) -> Kernel:
    k = KernelBuilder()
    k.multiplications += stage.multiplications
    emit(k, stage, target)
    return k.finish("reduce" if stage.reduction else "map", stage.origins)


def emit(k: KernelBuilder, stage: Stage, target: Target) -> None:
    stage = spreading.merge_axes(stage)
    work = spreading.work_of(stage)
    lanes = lanes_for(stage, target)
    if lanes == 1:
        with spreading.spread(k, stage.axes, work, target) as positions:
            emit_run(k, stage.at(positions), Index("none", 1), 0, 1, 1, 1, target)
    else:
        *outer, last = stage.axes
        chunk = max(1, spreading.WORK_PER_ITEM // work) * lanes
        chunk = max(chunk, 4 * lanes)
        row_work = work * max(1, estimate(last.extent) // lanes)
        if estimate(last.extent) <= 2 * chunk and outer:
            with spreading.spread(k, outer, row_work, target) as positions:
                emit_run(k, stage.at(positions), last, 0, last.extent, last.extent, lanes, target)
        else:
            positions = {axis: k.parallel(axis.name, axis.extent) for axis in outer}
            start, count = spreading.parallel_chunks(k, last, chunk)
            emit_run(k, stage.at(positions), last, start, count, chunk, lanes, target)


def lanes_for(stage: Stage, target: Target) -> int:
    """How many cells along the last axis to compute at once."""
    if not target.is_cpu or not stage.axes or not has_unit_stride(stage.address, stage.axes[-1]):
        return 1
    last, values = stage.axes[-1], v.subvalues(*stage.values)
    varying = [value.dtype for value in values if last in value.indexes]
    lanes = min(target.lanes(dtype, last.extent) for dtype in (stage.buffer.dtype, *varying))
    if lanes == 1 or all(is_contiguous(value, last, lanes) for value in stage.values):
        return lanes
    if stage.reduction:
        if all(is_contiguous(factor, last, lanes) for factor in stage.reduction.factors):
            return lanes
        return 1
    # Gathering lanes one by one is worth it only before real arithmetic.
    return lanes if sum(isinstance(value, v.Call | v.MultiplyAdd) for value in values) > 8 else 1


def emit_run(
    k: KernelBuilder,
    stage: Stage,
    axis: Index,
    start: Size,
    count: Size,
    limit: Size,
    lanes: int,
    target: Target,
) -> None:
    """Compute `count` cells along `axis`. A window wholly inside its input needs no tests."""

    def run(stage: Stage, is_hot: bool) -> None:
        for at, width in spreading.vector_runs(k, start, count, limit, lanes):
            result = None
            if stage.reduction:
                result = reduce(k, stage.reduction, axis, at, width, target, is_hot)
            spreading.finish_run(k, stage, result, axis, at, width)

    inside = _interior(stage, axis) if target.is_cpu else None
    if inside is None:
        run(stage, True)
        return
    with k.when(inside[0]):
        run(inside[1], True)
    with k.otherwise():
        run(stage, lanes > 1)


def _interior(stage: Stage, axis: Index) -> tuple[v.Conditions, Stage] | None:
    """When every term of the reduction is in range, and the stage without the tests for that."""
    if not stage.reduction:
        return None
    conditions: list[Size] = []
    factors = []
    for factor in stage.reduction.factors:
        if isinstance(factor, v.Guarded):
            for condition in factor.conditions:
                worst = {}
                for index in stage.reduction.axes:
                    step = coefficient(condition, index)
                    if not isinstance(step, int):
                        return None
                    worst[index] = index.extent - 1 if step < 0 else 0
                conditions.append(integers.substitute(condition, worst))
            factor = factor.inside
        factors.append(factor)
    remaining = v.open_conditions(conditions)
    if not remaining or any(axis in integers.indexes_in(c) for c in remaining):
        return None
    reduction = dataclasses.replace(stage.reduction, factors=tuple(factors))
    return remaining, dataclasses.replace(stage, reduction=reduction)
