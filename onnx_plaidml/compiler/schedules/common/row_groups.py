"""Find runs of stages that can be one kernel because they share their rows.

A row is a value of the leading axes. If each stage reads what the earlier ones wrote only in its
own row, a work item can take a few rows through all of them. Softmax, the normalisations and a
depthwise convolution with the pointwise ones after it have this form.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.compiler.ir.kernel import MAX_BUFFERS
from onnx_plaidml.compiler.ir.stages import Stage, Step
from onnx_plaidml.compiler.ir.values import Buffer, Load
from onnx_plaidml.tile import Index, Size, product
from onnx_plaidml.tile.algebra import is_below
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.sizes import unravel

_MAX_STAGES = 8


@dataclass(frozen=True)
class RowGroup:
    row: Index
    stages: tuple[Stage, ...]
    """Each has `row` as its first axis."""
    originals: tuple[Stage, ...]

    @property
    def origins(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(origin for stage in self.stages for origin in stage.origins))

    def row_size(self, buffer: Buffer) -> Size:
        """How many cells of a buffer that a stage writes belong to one row."""
        return buffer.size // self.row.extent


def group_rows(steps: Sequence[Step], pays: Callable[[RowGroup], bool]) -> list[Step | RowGroup]:
    """The steps, with each run of two or more that shares its rows, and `pays`, as a group."""
    grouped: list[Step | RowGroup] = []
    run: list[Stage] = []
    flat: dict[tuple[int, Index], Stage] = {}
    for step in steps:
        group = _grouped([*run, step], pays, flat) if run and isinstance(step, Stage) else None
        if group:
            grouped[-1] = group
        else:
            grouped.append(step)
            run, flat = [], {}
        if isinstance(step, Stage):
            run.append(step)
    return grouped


def _grouped(
    stages: Sequence[Stage], pays: Callable[[RowGroup], bool], flat: dict[tuple[int, Index], Stage]
) -> RowGroup | None:
    """`flat` keeps each stage in terms of each row, since a run is tried again as it grows."""
    *earlier, last = stages
    written = {stage.buffer for stage in earlier}
    touched = written.union(*(stage.buffers_read for stage in earlier))
    if written.isdisjoint(last.buffers_read) or last.buffer in touched or written & last.tables:
        return None
    if any(stage.buffer in stage.buffers_read for stage in stages):
        return None  # a loop's limit, which every work item of the group would read meanwhile
    if len(stages) > _MAX_STAGES or len(touched | last.buffers_read) > MAX_BUFFERS:
        return None
    for length in reversed(range(len(last.axes) + 1)):
        row = Index("row", product(axis.extent for axis in last.axes[:length]), is_axis=False)
        if row.extent == 1 or all(_leading_axes(stage, row) for stage in stages):
            for number, stage in enumerate(stages):
                if (number, row) not in flat:
                    flat[number, row] = _with_row(stage, row)
            group = RowGroup(row, tuple(flat[n, row] for n in range(len(stages))), tuple(stages))
            if _stays_in_rows(group) and pays(group):
                return group
    return None


def _leading_axes(stage: Stage, row: Index) -> tuple[Index, ...]:
    """The axes that together make a row; none if no such axes exist."""
    prefixes = (stage.axes[:length] for length in range(1, len(stage.axes) + 1))
    return next((axes for axes in prefixes if product(a.extent for a in axes) == row.extent), ())


def _with_row(stage: Stage, row: Index) -> Stage:
    leading = _leading_axes(stage, row)
    flat = stage.at(dict(zip(leading, unravel(row, [a.extent for a in leading]), strict=True)))
    return dataclasses.replace(flat, axes=(row, *flat.axes))


def _stays_in_rows(group: RowGroup) -> bool:
    """Whether every buffer that passes between the stages is accessed row by row."""
    loads = [load for stage in group.stages for load in stage.loads]
    passed = {stage.buffer for stage in group.stages} & {load.buffer for load in loads}
    accesses: list[Stage | Load] = [*group.stages, *loads]
    return all(_is_in_row(group, x.buffer, x.address) for x in accesses if x.buffer in passed)


def _is_in_row(group: RowGroup, buffer: Buffer, address: Size) -> bool:
    if group.row.extent == 1:
        return True
    size = group.row_size(buffer)
    offset = address - group.row * size
    fills_buffer = size * group.row.extent == buffer.size
    return fills_buffer and group.row not in indexes_in(offset) and is_below(offset, size)
