"""The schedule for any stage: each cell on its own, with vectors along the last axis if they pay.

It serves elementwise work, copies, reductions, pooling and depthwise convolution.
"""

import math
from collections.abc import Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common import spreading
from onnx_plaidml.compiler.schedules.common.reducing import reduce_runs
from onnx_plaidml.compiler.schedules.common.vectors import has_unit_stride, is_contiguous
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size
from onnx_plaidml.tile.sizes import estimate

_MAX_VECTORS_IN_A_BLOCK = 8
_LONG_FORMULA = 20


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
            _emit_runs(k, stage.at(positions), Index("none", 1), [(0, 1)], target)
    elif stage.reduction and isinstance(stage.axes[-1].extent, int):
        _emit_blocks(k, stage, work, lanes, target)
    else:
        _emit_rows(k, stage, work, lanes, target)


def lanes_for(stage: Stage, target: Target) -> int:
    """How many cells along the last axis to compute at once."""
    if not target.is_cpu or not stage.axes or not has_unit_stride(stage.address, stage.axes[-1]):
        return 1
    last, values = stage.axes[-1], v.subvalues(*stage.values)
    varying = [value.dtype for value in values if last in value.indexes]
    lanes = min(target.lanes(dtype, last.extent) for dtype in (stage.buffer.dtype, *varying))
    spaced = target.has_spaced_loads
    if lanes == 1 or all(is_contiguous(value, last, lanes, spaced) for value in stage.values):
        return lanes
    if stage.reduction:
        if all(is_contiguous(factor, last, lanes, spaced) for factor in stage.reduction.factors):
            return lanes
        return 1
    # Gathering lanes one by one is worth it only before real arithmetic.
    return lanes if sum(isinstance(value, v.Call | v.MultiplyAdd) for value in values) > 8 else 1


def _emit_rows(k: KernelBuilder, stage: Stage, work: int, lanes: int, target: Target) -> None:
    """One vector after another. A work item takes some rows, or a chunk of a long one."""
    *outer, last = stage.axes
    chunk = max(4, spreading.WORK_PER_ITEM // work) * lanes

    def emit_row(row: Stage, start: Size, count: Size, limit: Size) -> None:
        for run in spreading.vector_runs(k, start, count, limit, lanes, last.extent):
            _emit_runs(k, row, last, [run], target)

    if estimate(last.extent) <= 2 * chunk and outer:
        row_work = work * max(1, estimate(last.extent) // lanes)
        with spreading.spread(k, outer, row_work, target) as positions:
            emit_row(stage.at(positions), 0, last.extent, last.extent)
    else:
        positions = {axis: k.parallel(axis.name, axis.extent) for axis in outer}
        emit_row(stage.at(positions), *spreading.parallel_chunks(k, last, chunk), chunk)


def _emit_blocks(k: KernelBuilder, stage: Stage, work: int, lanes: int, target: Target) -> None:
    """Several vectors side by side, which share the tests for padding and hide latency."""
    *outer, last = stage.axes
    vectors, rest = divmod(int(last.extent), lanes)
    rows = math.prod(estimate(axis.extent) for axis in outer)
    most = _MAX_VECTORS_IN_A_BLOCK if len(v.subvalues(stage.value)) < _LONG_FORMULA else 4
    if not k.is_serial:
        most = max(2, min(most, rows * vectors // target.cores))
    size = max(range(1, most + 1), key=lambda n: (vectors % n == 0 and 2 * n >= most, n))
    size = min(size, vectors)
    whole, left = divmod(vectors, size)

    def block(start: Size, count: int) -> list[tuple[Size, int]]:
        return [(start + n * lanes, lanes) for n in range(count)]

    remainder = [
        *block(whole * size * lanes, left),
        *spreading.narrower_runs(vectors * lanes, rest),
    ]
    blocks = k.index("block", whole + bool(remainder))
    with spreading.spread(k, [*outer, blocks], work * size, target, unrolled=()) as positions:
        number = positions.pop(blocks)
        row = stage.at(positions)
        with k.when((whole - 1 - number,) if remainder else ()):
            _emit_runs(k, row, last, block(number * size * lanes, size), target)
        if remainder:
            with k.otherwise():
                _emit_runs(k, row, last, remainder, target)


def _emit_runs(
    k: KernelBuilder, stage: Stage, axis: Index, runs: Sequence[tuple[Size, int]], target: Target
) -> None:
    """Compute and store vectors of cells along `axis`, each given by its position and lanes."""
    results: Sequence[v.Value | None] = [None] * len(runs)
    if stage.reduction:
        results = reduce_runs(k, stage.reduction, axis, runs, target)
    for result, run in zip(results, runs, strict=True):
        spreading.finish_run(k, stage, result, axis, *run, target.has_spaced_loads)
