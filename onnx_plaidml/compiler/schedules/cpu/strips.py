"""The CPU schedule for a row group: each work item takes a strip of rows through every stage.

What passes between the stages stays in the core's own cache, and in private memory if nothing
else reads it.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import SCRATCH_BYTES, Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.common import cells, spreading
from onnx_plaidml.compiler.schedules.common.products import Product, recognise
from onnx_plaidml.compiler.schedules.common.row_groups import RowGroup
from onnx_plaidml.compiler.schedules.cpu import product
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, ceil_divide, greatest, least, total
from onnx_plaidml.tile.sizes import estimate

_FEWEST_ROWS_PER_CORE = 4
_STRIPS_WITH_PRODUCTS = (6, 12, 24)  # whole register tiles
_SHORT_ROW_BYTES = 64
"""Vectors run across such rows, which they cannot where a row is repeated."""
_ROWS_SIDE_BY_SIDE = 4  # lets one row's work hide the latency of another's


def pays(group: RowGroup, target: Target) -> bool:
    rows = estimate(group.row.extent)
    if group.row.extent == 1 or _row_bytes(group) > SCRATCH_BYTES // _STRIPS_WITH_PRODUCTS[0]:
        return False
    for original, stage in zip(group.originals, group.stages, strict=True):
        if recognise(original) or recognise(stage):
            problem = recognise(stage)
            if not problem or not _suits_strips(problem, group.row):
                return False
        elif (
            stage.reduction and stage.axes == (group.row,) and cells.lanes_for(original, target) > 1
        ):
            return False  # its vectors run across the rows
    if weight_bytes := _weight_bytes(group):
        # Every strip reads all the weights, and every core needs several strips.
        enough = rows >= _STRIPS_WITH_PRODUCTS[0] * _FEWEST_ROWS_PER_CORE * target.cores
        return enough and weight_bytes <= target.cache_bytes
    is_small = rows * _row_bytes(group) <= SCRATCH_BYTES // 4
    return is_small or rows >= _FEWEST_ROWS_PER_CORE * target.cores


def schedule(group: RowGroup, needed_later: Collection[Buffer], target: Target) -> Kernel:
    k, height = KernelBuilder(), _height(group, target)
    first = k.parallel("strip", ceil_divide(group.row.extent, height)) * height
    inside = Index("inside", height)
    passed = set().union(*(stage.buffers_read for stage in group.stages))
    private = {
        stage.buffer: k.private(stage.buffer.dtype, height * size)
        for stage in group.stages
        if stage.buffer in passed
        and stage.buffer not in needed_later
        and isinstance(size := group.row_size(stage.buffer), int)
    }
    k.multiplications += total(stage.multiplications for stage in group.stages)

    def emit(row: Size) -> None:
        for whole in group.stages:
            stage = _in_strip(whole, group, private, inside).at({group.row: row})
            stage = dataclasses.replace(stage, axes=(inside, *stage.axes))
            stage = stage.at({inside: 0} if height == 1 else {})
            with k.serially():
                if recognise(whole) and (problem := recognise(stage)):
                    product.emit(k, problem, target)
                else:
                    cells.emit(k, stage, target)

    rows = group.row.extent
    repeating = least(first + inside, rows - 1)  # a short last strip repeats its last row
    if rows % height == 0:
        emit(first + inside)
    elif _row_bytes(group) > _SHORT_ROW_BYTES:
        emit(repeating)
    else:
        with k.when((rows - height - first,)):
            emit(k.let("first", first, greatest(rows - height + 1, 1)) + inside)
        with k.otherwise():
            emit(repeating)
    return k.finish("strips", group.origins)


def _suits_strips(problem: Product, row: Index) -> bool:
    """A product with a window stays apart, since it may be better off transformed."""
    is_plain = not problem.batch and len(problem.depth) == 1
    return is_plain and row in problem.rows and product.needs_no_packing(problem)


def _weight_bytes(group: RowGroup) -> int:
    problems = filter(None, map(recognise, group.stages))
    return sum(
        estimate(p.depth_count * p.column.extent) * p.reduction.dtype.itemsize for p in problems
    )


def _row_bytes(group: RowGroup) -> int:
    passed = (stage.buffer for stage in group.stages[:-1])
    return sum(estimate(group.row_size(buffer)) * buffer.dtype.itemsize for buffer in passed)


def _height(group: RowGroup, target: Target) -> int:
    rows, fitting = estimate(group.row.extent), SCRATCH_BYTES // max(1, _row_bytes(group))
    if weight_bytes := _weight_bytes(group):
        overhead = 0.5 if weight_bytes <= target.cache_bytes // 2 else 4  # in rows, for each strip

        def time(height: int) -> float:
            """For the busiest core."""
            return math.ceil(math.ceil(rows / height) / target.cores) * (height + overhead)

        return min((height for height in _STRIPS_WITH_PRODUCTS if height <= fitting), key=time)
    work = sum(
        spreading.work_of(stage) * math.prod(estimate(axis.extent) for axis in stage.axes[1:])
        for stage in group.stages
    )
    wanted = max(_ROWS_SIDE_BY_SIDE, spreading.WORK_PER_ITEM // work)
    return max(1, min(wanted, fitting, rows // (_FEWEST_ROWS_PER_CORE * target.cores)))


def _in_strip(
    stage: Stage, group: RowGroup, private: Mapping[Buffer, Buffer], inside: Index
) -> Stage:
    """The stage on the private buffers, whose rows are counted from the strip's first."""

    def moved(buffer: Buffer, address: Size) -> tuple[Buffer, Size]:
        if buffer not in private:
            return buffer, address
        return private[buffer], address + (inside - group.row) * group.row_size(buffer)

    buffer, address = moved(stage.buffer, stage.address)
    stage = stage.with_loads(
        lambda x: v.load(*moved(x.buffer, x.address)) if x.buffer in private else x
    )
    return dataclasses.replace(stage, buffer=buffer, address=address)
