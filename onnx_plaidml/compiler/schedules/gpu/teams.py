"""Reductions in which a team of work items shares the terms of each cell.

They serve sums and extremes over long axes, global pooling and matrix-vector products.
"""

import functools
import math
from dataclasses import dataclass

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder, Operation
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.spreading import finish_run
from onnx_plaidml.compiler.schedules.common.vectors import across_lanes, lane_of
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.compiler.schedules.gpu.access import below, count_of, power_above
from onnx_plaidml.compiler.schedules.gpu.splitting import most_splits, split
from onnx_plaidml.compiler.schedules.gpu.terms import reduce_alone
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import UINT32, widened
from onnx_plaidml.tile import Aggregate, Index, Size, ceil_divide, least

_FEWEST_TERMS = 32
_TERMS_PER_MEMBER = 8
_TERMS_PER_MEMBER_OF_A_SPLIT = 32
_CELLS_PER_LINE = 32
_RADIX = 16
_BYTES_PER_LANE = 8


@dataclass(frozen=True)
class Teams:
    members: int
    teams: int
    """A work-group has so many teams of so many members. Both are powers of two."""
    members_adjoin: bool
    """Whether neighbouring work items take neighbouring terms, or else neighbouring cells."""
    lanes: int = 1
    """Cells for each team."""
    splits: int = 1


class Team:
    """The work items that one work item shares its terms with."""

    def __init__(
        self, k: KernelBuilder, shape: Teams, target: Target, thread: Size | None = None
    ) -> None:
        """`thread` is given if other teams have made the work-group already."""
        self._k, self._shape, self._shuffle = k, shape, target.shuffle
        if thread is None:
            thread = k.work_group(shape.members * shape.teams)
        self.thread = thread
        self._spacing = 1 if shape.members_adjoin else shape.teams
        self.member = thread // self._spacing % shape.members
        self.number = thread // shape.members if shape.members_adjoin else thread % shape.teams

    def reduce(
        self, reduction: Reduction, axis: Index, at: Size, target: Target, share: Size = 0
    ) -> Value:
        """The result for the team's cells, from `at` along `axis`. Every member gets it."""
        k, shape, aggregate = self._k, self._shape, reduction.aggregate
        term, positions = access.flattened("term", reduction.axes)
        positions |= {axis: at} if shape.lanes == 1 else {}
        factors = [v.substitute(factor, positions) for factor in reduction.factors]
        width = access.lanes_along(factors, term) if shape.members_adjoin else 1
        steps = ceil_divide(term.extent, shape.members * width * shape.splits)
        step, lane = k.index("step", steps), k.index("lane", width)
        # Shares take turns, so that no position is a product of two unknowns.
        start = ((step * shape.splits + share) * shape.members + self.member) * width
        factors = [
            v.guarded(
                below(start, term.extent),
                v.substitute(factor, {term: start + lane if width > 1 else start}),
                v.literal(aggregate.identity(factor.dtype), factor.dtype),
            )
            for factor in factors
        ]
        own = Reduction(aggregate, (step,), tuple(factors))
        if width > 1:
            vector = k.variable("lanes", reduce_alone(k, own, lane, 0, width, target), width)
            return self.combine(aggregate, across_lanes(aggregate, vector))
        return self.combine(aggregate, reduce_alone(k, own, axis, at, shape.lanes, target))

    def combine(self, aggregate: Aggregate, own: Value) -> Value:
        """The aggregate of the members' values. In a loop, a barrier must follow it."""
        k, members, lanes = self._k, self._shape.members, self._shape.lanes
        near, own = self._shuffled(aggregate, own)
        if members == near:
            return k.variable("result", own, lanes)
        cells = k.shared(widened(own.dtype), members * self._shape.teams * lanes)
        mine, leader = self.thread, self.thread - self.member * self._spacing

        def combined(first: Size, chosen: range) -> Value:
            values = (v.load(cells, (first + n * self._spacing) * lanes, lanes) for n in chosen)
            return functools.reduce(functools.partial(v.call, aggregate.function), values)

        k.store(cells, mine * lanes, own, lanes)
        k.barrier()
        if members // near > _RADIX:
            left = power_above(math.sqrt(members // near) / 2) * near
            with k.when(below(self.member, left)):
                k.store(cells, mine * lanes, combined(mine, range(0, members, left)))
            k.barrier()
            members = left
        return k.variable("result", combined(leader, range(0, members, near)))

    def _shuffled(self, aggregate: Aggregate, own: Value) -> tuple[int, Value]:
        """How many members share a sub-group, and their aggregate, which each of them gets."""
        k, shape, shuffle, dtype = self._k, self._shape, self._shuffle, widened(own.dtype)
        has_words = dtype.itemsize == UINT32.itemsize
        if not (shuffle and has_words and shuffle.lanes <= shape.members * shape.teams):
            return 1, own
        near = max(1, min(shape.members, shuffle.lanes // self._spacing))
        total = k.variable("near", v.cast(own, dtype), shape.lanes)
        for bit in range(near.bit_length() - 1):
            mask, others = v.literal(self._spacing << bit, UINT32), []
            for lane in range(shape.lanes):
                word = k.variable("word", v.bitcast(lane_of(total, lane), UINT32))
                k.instruction(shuffle, Operation.SHUFFLE, word, mask, result=word)
                others.append(v.bitcast(word, dtype))
            other = v.Vector(tuple(others)) if shape.lanes > 1 else others[0]
            k.assign(total, v.call(aggregate.function, total, other))
        return near, total


def choose_teams(stage: Stage, target: Target) -> Teams | None:
    """None if a work item for each cell does as well."""
    if not stage.reduction or (terms := count_of(stage.reduction.axes)) < _FEWEST_TERMS:
        return None
    factors, cells = stage.reduction.factors, count_of(stage.axes)
    term_stride = access.stride_along(factors, stage.reduction.axes)
    adjoin = not stage.axes or term_stride < access.stride_along(factors, stage.axes)
    is_scalar = adjoin or not access.suits_vectors(stage.value)
    lanes = 1 if is_scalar else access.lanes_along(factors, stage.axes[-1])
    cells = max(1, cells // lanes)
    most = largest_group(target, lanes)
    members = power_above(min(terms / _TERMS_PER_MEMBER, target.threads / cells))
    if adjoin:
        members = min(most, max(members, min(_CELLS_PER_LINE, power_above(terms / access.LANES))))
        teams = min(max(1, target.group_size // members), power_above(cells))
    else:
        members = min(members, max(1, most // min(_CELLS_PER_LINE // lanes, power_above(cells))))
        teams = min(most // members, power_above(cells))
    splits = min(
        target.threads // (cells * members), terms // members // _TERMS_PER_MEMBER_OF_A_SPLIT
    )
    if members == 1:
        return None

    def is_valid(shape: Teams) -> bool:
        threads = shape.members * shape.teams
        fits = threads == power_above(threads) <= most and shape.splits * shape.members <= terms
        return fits and (shape.members_adjoin, shape.lanes) == (adjoin, lanes)

    default = Teams(members, teams, adjoin, lanes, max(1, min(splits, most_splits(stage, target))))
    return target.choose(f"teams {cells}x{terms}", default, is_valid)


def largest_group(target: Target, lanes: int) -> int:
    """The most work items for which local memory holds `lanes` cells each."""
    room = max(1, target.local_bytes // (lanes * _BYTES_PER_LANE))
    return min(target.max_group_size, power_above(room + 1) // 2)


def schedule(stage: Stage, shape: Teams, target: Target) -> list[Kernel | Stage]:
    k = KernelBuilder()
    k.multiplications += stage.multiplications
    share, stage, remaining = split(k, stage, shape.splits)
    cell, positions = access.flattened("cell", stage.axes)
    stage = stage.at(positions)
    assert stage.reduction
    count = cell.extent // shape.lanes
    first = k.parallel("group", ceil_divide(count, shape.teams)) * shape.teams
    team = Team(k, shape, target)
    # A team past the end repeats the last cell, because it must reach the barriers.
    at = k.let("cell", least(first + team.number, count - 1), count) * shape.lanes
    result = team.reduce(stage.reduction, cell, at, target, share)
    with k.when((*below(team.member, 1), *below(first + team.number, count))):
        finish_run(k, stage, result, cell, at, shape.lanes)
    return [k.finish("reduce", stage.origins), *remaining]
