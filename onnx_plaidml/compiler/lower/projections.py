"""Compute attention's queries, keys and values in one product, whose weights lie side by side.

That is one launch for three, and on a GPU it has three times the tiles to fill the cores with.
"""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import constant_cells
from onnx_plaidml.compiler.ir.recipes import Joined, Recipe
from onnx_plaidml.compiler.ir.stages import Attention, Stage, Step, stages_in
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.lower.dataflow import Dataflow
from onnx_plaidml.tile import Index, Size, product
from onnx_plaidml.tile.sizes import ravel

_MOST_STAGES_BETWEEN = 6
"""Enough for a norm of each head, a rotary embedding and a cache."""


class _Projection(NamedTuple):
    stage: Stage
    data: Value
    weights: Recipe
    """As [depth, column]."""

    @property
    def width(self) -> int:
        return int(self.stage.axes[-1].extent)


def join_projections(steps: Sequence[Step], ports: Collection[Buffer]) -> list[Step]:
    attentions = [step for step in steps if isinstance(step, Attention)]
    if not attentions:
        return list(steps)
    flow, writers = Dataflow(steps, steps, ports), collections.defaultdict(list)
    for step in steps:
        if isinstance(step, Stage):
            writers[step.buffer].append(step)
    near = {b for attention in attentions for b in _sources(attention, writers)}
    # These readers cannot be given another address.
    fixed = set(ports).union(
        *(stage.tables for stage in stages_in(steps)),
        *(s.buffers_read for s in stages_in([x for x in steps if not _is_plain(x)])),
    )
    groups: dict[Hashable, list[_Projection]] = collections.defaultdict(list)
    for buffer, stage in flow.writers.items():
        if buffer in near and buffer not in fixed and (found := _projection(stage)):
            assert stage.reduction
            kind = buffer.dtype, stage.reduction.factors[0].dtype, stage.reduction.factors[1].dtype
            groups[found.data, stage.axes[:-1], stage.reduction.axes, kind].append(found)

    replaced: dict[Buffer, Stage | None] = {}
    moves: dict[Buffer, Callable[[Size], Value]] = {}
    for first, *others in (group for group in groups.values() if len(group) > 1):
        joined = _joined([first, *others], moves)
        replaced |= {first.stage.buffer: joined} | {p.stage.buffer: None for p in others}
    kept = (replaced.get(s.buffer, s) if isinstance(s, Stage) else s for s in steps)
    return [_reading(step, moves) for step in kept if step]


def _is_plain(step: Step) -> bool:
    return isinstance(step, Stage | Attention)


def _sources(attention: Attention, writers: Mapping[Buffer, Sequence[Stage]]) -> set[Buffer]:
    """The buffers that its operands come from, as far back as the nearest products."""
    found = {x.buffer for x in v.loads_in(attention.queries, attention.keys, attention.values)}
    for _ in range(_MOST_STAGES_BETWEEN):
        stages = [stage for buffer in found for stage in writers.get(buffer, ())]
        found = found.union(*(s.buffers_read for s in stages if s.multiplications == 0))
    return found


def _projection(stage: Stage) -> _Projection | None:
    """It reads nothing but its data and constants, so it can run as soon as the data is there."""
    reduction, shape = stage.reduction, [axis.extent for axis in stage.axes]
    if not (reduction and stage.axes and len(reduction.factors) == 2 and len(reduction.axes) == 1):
        return None
    column = stage.axes[-1]
    data, weights = sorted(reduction.factors, key=lambda factor: column in factor.indexes)
    cells = constant_cells(weights, (*reduction.axes, column))
    fills = stage.address == ravel(stage.axes, shape) and stage.buffer.size == product(shape)
    if cells is None or not fills or column in data.indexes or stage.tables:
        return None
    is_alone = all(constant_cells(load, [column]) for load in v.loads_in(stage.value))
    return _Projection(stage, data, cells) if is_alone else None


def _joined(group: Sequence[_Projection], moves: dict[Buffer, Callable[[Size], Value]]) -> Stage:
    """The one stage. `moves` learns how to read each old buffer's cells from the new one."""
    first, data = group[0].stage, group[0].data
    assert first.reduction
    *starts, width = itertools.accumulate((p.width for p in group), initial=0)
    column, (depth,) = Index("columns", width, is_axis=False), first.reduction.axes
    axes = (*first.axes[:-1], column)
    shape = [axis.extent for axis in axes]
    buffer = Buffer(first.buffer.dtype, product(shape))

    def moving(start: int, own: int) -> Callable[[Size], Value]:
        return lambda address: v.load(buffer, address // own * width + start + address % own)

    moves |= {p.stage.buffer: moving(at, p.width) for p, at in zip(group, starts, strict=True)}
    contents = Joined(tuple(p.weights for p in group))
    factors = tuple(
        x
        if x is data
        else v.load(Buffer(x.dtype, depth.extent * width, contents), depth * width + column)
        for x in first.reduction.factors
    )
    reductions = [p.stage.reduction for p in group if p.stage.reduction]
    reduction = dataclasses.replace(
        first.reduction,
        factors=factors,
        is_sensitive=any(each.is_sensitive for each in reductions),
    )
    origins = tuple(dict.fromkeys(origin for p in group for origin in p.stage.origins))
    value = _shared_epilogue(group, column) or _chosen_epilogue(group, starts, column)
    return Stage(origins, axes, buffer, ravel(axes, shape), value, reduction)


def _shared_epilogue(group: Sequence[_Projection], column: Index) -> Value | None:
    """One formula with joined constants, if theirs differ in nothing else."""
    loads = [v.loads_in(p.stage.value) for p in group]
    if len({tuple(load.dtype for load in own) for own in loads}) > 1:
        return None
    joined = []
    for alike in zip(*loads, strict=True):
        parts = (constant_cells(x, p.stage.axes[-1:]) for x, p in zip(alike, group, strict=True))
        contents = Joined(tuple(filter(None, parts)))
        joined.append(v.load(Buffer(alike[0].dtype, column.extent, contents), column))
    value, *others = (
        v.replace(p.stage.value, dict(zip(own, joined, strict=True)))
        for p, own in zip(group, loads, strict=True)
    )
    is_shared = all(other is value for other in others)
    return value if is_shared and group[0].stage.axes[-1] not in value.indexes else None


def _chosen_epilogue(group: Sequence[_Projection], starts: Sequence[int], column: Index) -> Value:
    dtype = group[0].stage.value.dtype
    value = v.literal(0, dtype)
    for p, start in zip(group, starts, strict=True):
        own = v.substitute(p.stage.value, {p.stage.axes[-1]: column - start})
        value = v.guarded([column - start, start + p.width - 1 - column], own, value)
    return value


def _reading(step: Step, moves: Mapping[Buffer, Callable[[Size], Value]]) -> Step:
    if not isinstance(step, Stage | Attention):
        return step
    loads = (load for stage in stages_in([step]) for load in stage.loads)
    moved: dict[Value, Value] = {x: moves[x.buffer](x.address) for x in loads if x.buffer in moves}
    return step.with_values(lambda value: v.replace(value, moved)) if moved else step
