"""Softmax and the normalisations as one kernel: a team of work items takes a row through them.

A row's statistics stay in registers. Its other intermediate results stay in local memory where
they fit and nothing else reads them.
"""

import dataclasses
import math
from collections.abc import Collection

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.row_groups import RowGroup
from onnx_plaidml.compiler.schedules.common.spreading import finish_run
from onnx_plaidml.compiler.schedules.common.vectors import has_unit_stride
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.compiler.schedules.gpu.access import below, count_of, power_above
from onnx_plaidml.compiler.schedules.gpu.teams import Team, Teams, largest_group
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Function, Index, Size, ceil_divide, least

_CELLS_PER_MEMBER = 8
_LONGEST_ROW_OF_FEW = 16384
"""Longer rows are worth several work-groups each, unless there are rows for every core."""


def pays(group: RowGroup, target: Target) -> bool:
    reducing = [(stage, stage.reduction) for stage in group.stages if stage.reduction]
    for stage, reduction in reducing:
        if stage.axes != (group.row,) or not _reads_its_row(reduction, group.row):
            return False
    is_shared_out = count_of([group.row]) >= target.cores or _length(group) <= _LONGEST_ROW_OF_FEW
    return bool(reducing) and is_shared_out


def schedule(group: RowGroup, needed_later: Collection[Buffer], target: Target) -> Kernel:
    k, rows = KernelBuilder(), group.row.extent
    # Half of local memory is for the teams' partial results, and half for the rows.
    most = largest_group(target, 2 * len(group.stages))
    members = min(most, power_above(_length(group) / _CELLS_PER_MEMBER))
    teams = min(max(1, min(most, target.group_size) // members), power_above(count_of([group.row])))
    first = k.parallel("rows", ceil_divide(rows, teams)) * teams
    team = Team(k, Teams(members, teams, members_adjoin=True), target)
    # A team past the end repeats the last row, because it must reach the barriers.
    row = k.let("row", least(first + team.number, rows - 1), rows)
    is_real = below(first + team.number, rows)

    read = set().union(*(stage.buffers_read for stage in group.stages))
    room = target.local_bytes // 2
    statistics: dict[Buffer, Value] = {}
    staged: dict[Buffer, Buffer] = {}

    def local_address(buffer: Buffer, address: Size) -> Size:
        return address + (team.number - group.row) * group.row_size(buffer)

    def near(load: v.Load) -> Value:
        if load.buffer not in staged:
            return statistics.get(load.buffer, load)
        return v.cast(
            v.load(staged[load.buffer], local_address(load.buffer, load.address)), load.dtype
        )

    for whole in group.stages:
        k.multiplications += whole.multiplications
        buffer, size = whole.buffer, group.row_size(whole.buffer)
        is_internal = buffer in read and buffer not in needed_later
        stage = whole.with_loads(near)
        held = dtypes.widened(buffer.dtype)
        if is_internal and isinstance(size, int) and 1 < size <= room // (teams * held.itemsize):
            room -= teams * size * held.itemsize
            staged[buffer] = k.shared(held, teams * size)
            address = local_address(buffer, stage.address)
            stage = dataclasses.replace(stage, buffer=staged[buffer], address=address)
        stage = stage.at({group.row: row})
        if stage.axes:
            with k.when(is_real):
                _share_cells(k, stage, team.member, members)
        else:
            value = _statistic(k, stage, team, target)
            if size == 1:
                statistics[buffer] = value
            if size != 1 or not is_internal:
                with k.when((*is_real, *below(team.member, 1))):
                    k.store(stage.buffer, stage.address, value)
        if buffer in read and buffer not in statistics:
            k.barrier(covers_global=buffer not in staged)
    return k.finish("rows", group.origins)


def _reads_its_row(reduction: Reduction, row: Index) -> bool:
    """Not so in a product or a window, whose cells share what they read, nor down a column."""
    if len({factor.indexes for factor in reduction.factors}) > 1:
        return False
    along, across = (
        access.stride_along(reduction.factors, axes) for axes in (reduction.axes, [row])
    )
    return row.extent == 1 or along <= across < math.inf


def _length(group: RowGroup) -> int:
    return max(count_of(s.reduction.axes if s.reduction else s.axes[1:]) for s in group.stages)


def _statistic(k: KernelBuilder, stage: Stage, team: Team, target: Target) -> Value:
    """The one cell that a stage has in the row, as it would be after a trip through memory."""
    value = stage.value
    if stage.reduction:
        result = team.reduce(stage.reduction, Index("none", 1), 0, target)
        value = v.replace(value, {stage.reduction.result: result})
    if dtypes.widened(stage.buffer.dtype) != stage.buffer.dtype:
        value = v.Call(Function.CAST, stage.buffer.dtype, (value,))
    return k.variable("statistic", value)


def _share_cells(k: KernelBuilder, stage: Stage, member: Size, members: int) -> None:
    cell, positions = access.flattened("cell", stage.axes)
    stage = stage.at(positions)
    lanes = access.lanes_along([stage.value], cell) if has_unit_stride(stage.address, cell) else 1
    count = cell.extent // lanes
    with k.loop("turn", ceil_divide(count, members)) as turn:
        number = turn * members + member
        with k.when(below(number, count)):
            finish_run(k, stage, None, cell, k.let("cell", number, count) * lanes, lanes)
