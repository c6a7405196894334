"""Attention on a GPU: a work-group takes some rows past all the keys, one block after another.

A team shares a few rows. Each member scores its own keys in registers; the weights then pass
through local memory, and each member adds the weighted values of its own columns.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import PRODUCT, Attention
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common import attending
from onnx_plaidml.compiler.schedules.common.attending import BOUND, HIDDEN, ZERO, Share, base_of
from onnx_plaidml.compiler.schedules.common.vectors import across_lanes, lane_of, vectorise
from onnx_plaidml.compiler.schedules.gpu import access, matrix_attention, matrix_attention_blocks
from onnx_plaidml.compiler.schedules.gpu.access import LANES, below
from onnx_plaidml.compiler.schedules.gpu.attention_blocks import (
    FEW_ROWS,
    Blocks,
    choose_blocks,
    part_length,
)
from onnx_plaidml.compiler.schedules.gpu.teams import Team, Teams
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import BOOL, FLOAT32, INT32
from onnx_plaidml.tile import Aggregate, Index, Size, ceil_divide, least
from onnx_plaidml.tile import Function as F

_NAN_BITS = 2**31 - 1


def schedule(attention: Attention, target: Target) -> list[Kernel]:
    if choice := matrix_attention_blocks.choose(attention, target):
        return matrix_attention.schedule(choice, target)
    k, b = KernelBuilder(), choose_blocks(attention, target)
    share = Share(k, attention, part_length(attention, b.height, b.length, target))
    group = _Group(k, attention, share, b, target)
    ceiling = attending.ceiling(attention, FEW_ROWS, b.length)
    mask = _Mask(group, ceiling, target) if ceiling else None
    with k.loop("turn", *share.blocks(b.length)) as turn:
        first = share.block(turn, b.length, group.first_row if mask else None) * b.length
        group.attend(first, mask.lets_through(first) if mask else ())
    group.finish()
    return share.kernels(LANES)


class _Group:
    """Queries, keys and values past the end are zero. Such rows get the last one's mask."""

    def __init__(
        self, k: KernelBuilder, attention: Attention, share: Share, b: Blocks, target: Target
    ) -> None:
        self.k, self.attention, self.share, self.b = k, attention, share, b
        rows, columns = attention.row.extent, attention.column.extent
        self.first_row = k.parallel("rows", ceil_divide(rows, b.height)) * b.height
        self._first_column = k.parallel("columns", ceil_divide(columns, b.width)) * b.width
        self.team = Team(k, Teams(b.members, b.teams, True, b.rows), target)
        self._own = self.team.number * b.rows
        places = (self.first_row + self._own + n for n in range(b.rows))
        self.rows = [k.let("row", least(place, rows - 1), rows) for place in places]
        self._queries = k.shared(FLOAT32, b.height * b.pitch)
        self._staged = k.shared(FLOAT32, b.staged_cells)
        self._weights = k.shared(FLOAT32, b.length * b.weight_pitch)
        self.tops, self._totals = (k.variable("row", x, b.rows) for x in (HIDDEN, ZERO))
        self._sums = [[k.variable("sum", ZERO, LANES) for _ in range(b.runs)] for _ in self.rows]
        self._slabs = ceil_divide(attention.channel.extent, b.slab)
        if self._slabs == 1:
            self._stage_queries(0)

    def attend(self, first: Size, is_seen: v.Conditions | Value) -> None:
        """Barriers stay outside branches, even if a block is skipped."""
        k, b = self.k, self.b
        scores = [[k.variable("score", ZERO) for _ in range(b.keys)] for _ in self.rows]
        self._multiply_keys(scores, first, is_seen)
        most = k.variable("most", self.tops)
        with k.when(is_seen):
            for row, line in zip(self.rows, scores, strict=True):
                for score, (key, exists) in zip(line, self.own_keys(first), strict=True):
                    formula = v.replace(self.at(self.attention.score, row, key), {PRODUCT: score})
                    k.assign(score, v.guarded(exists, formula, HIDDEN))
            k.assign(most, v.call(F.MAX, _packed(map(attending.greatest_of, scores)), most))
        top = self.team.combine(Aggregate.MAX, most)
        with k.when(is_seen):
            self._weigh(scores, top)
        self._add_values(first, is_seen)

    def finish(self) -> None:
        k, b, member = self.k, self.b, self.team.member
        totals = self.team.combine(Aggregate.SUM, self._totals)
        if b.slices > 1:
            self._join_slices()
        columns = self.attention.column.extent
        lanes = next(n for n in (LANES, 2, 1) if columns % n == 0)
        for n, row in enumerate(self.rows):
            is_real = below(self.first_row + self._own + n, self.attention.row.extent)
            with k.when((*is_real, *below(member, b.across))):
                leads = below(self._first_column + member, 1)
                ending = self.share.ending(row, lane_of(self.tops, n), lane_of(totals, n), leads)
                for run, start in itertools.product(range(b.runs), range(0, LANES, lanes)):
                    at = (self._first_column + self._column(run) + start) // lanes
                    if v.open_conditions(below(at, columns // lanes)) is None:
                        continue
                    with k.when(below(at, columns // lanes)):
                        sums = v.Lanes(self._sums[n][run], tuple(range(start, start + lanes)))
                        at = k.let("columns", at, columns // lanes) * lanes
                        attending.store(k, ending, sums, at)

    def at(self, value: Value, row: Size, key: Size) -> Value:
        cell = {self.attention.row: row, self.attention.key: key}
        return v.substitute(value, self.share.batch | cell)

    def own_keys(self, first: Size) -> Iterator[tuple[Size, v.Conditions]]:
        """The member's keys in a block, each with the condition that it exists."""
        for n in range(self.b.keys):
            key = first + n * self.b.members + self.team.member
            yield key, below(key, self.attention.key.extent)

    def read_together(
        self,
        formula: Value,
        lines: tuple[Index, Size, int],
        cells: tuple[Index, Size, int],
        use: Callable[[Size, Size, Value, int], None],
    ) -> None:
        """Share out a rectangle, whose sides are each an axis, a start and a length."""
        k, formula = self.k, v.substitute(formula, self.share.batch)
        (down, top, height), (along, left, width) = lines, cells
        lanes = access.lanes_along([formula], along)
        runs, threads = width // lanes, self.b.threads
        strides = [access.stride_along([formula], [axis]) for axis in (down, along)]
        with k.loop("turn", ceil_divide(height * runs, threads)) as turn:
            number = turn * threads + self.team.thread
            with k.when(below(number, height * runs)):
                number = k.let("cell", number, height * runs)
                line, run = number // runs, number % runs
                if lanes == 1 and strides[0] < strides[1]:
                    line, run = number % height, number // height
                start = left + run * lanes
                value = vectorise(v.substitute(formula, {down: top + line}), along, start, lanes)
                exists = (*below(top + line, down.extent), *below(start, along.extent))
                use(
                    line,
                    run * lanes,
                    k.variable("cells", v.guarded(exists, value, ZERO), lanes),
                    lanes,
                )

    def _stage(
        self,
        into: tuple[Buffer, int],
        formula: Value,
        lines: tuple[Index, Size, int],
        cells: tuple[Index, Size, int],
    ) -> None:
        buffer, pitch = into

        def store(line: Size, at: Size, value: Value, lanes: int) -> None:
            self.k.store(buffer, line * pitch + at, value, lanes)

        self.read_together(formula, lines, cells, store)

    def _stage_queries(self, start: Size) -> None:
        row, queries, b = self.attention.row, self.attention.queries, self.b
        channels = self.attention.channel, start, b.slab
        self._stage((self._queries, b.pitch), queries, (row, self.first_row, b.height), channels)

    def _multiply_keys(
        self, products: Sequence[Sequence[v.Variable]], first: Size, is_seen: v.Conditions | Value
    ) -> None:
        k, b, attention = self.k, self.b, self.attention
        with k.loop("slab", self._slabs) as slab:
            k.barrier()
            with k.when(is_seen):
                if self._slabs != 1:
                    self._stage_queries(slab * b.slab)
                keys, channels = (
                    (attention.key, first, b.length),
                    (attention.channel, slab * b.slab, b.slab),
                )
                self._stage((self._staged, b.pitch), attention.keys, keys, channels)
            k.barrier()
            with k.when(is_seen), k.loop("channels", b.slab // LANES) as step:

                def line(buffer: Buffer, number: Size) -> Value:
                    return k.variable(
                        "line", v.load(buffer, number * b.pitch + step * LANES, LANES)
                    )

                queries = [line(self._queries, self._own + n) for n in range(b.rows)]
                for j in range(b.keys):
                    key = line(self._staged, j * b.members + self.team.member)
                    for n, (query, sums) in itertools.product(
                        range(LANES), zip(queries, products, strict=True)
                    ):
                        k.assign(
                            sums[j], v.MultiplyAdd(lane_of(query, n), lane_of(key, n), sums[j])
                        )

    def _weigh(self, scores: Sequence[Sequence[Value]], top: Value) -> None:
        k, b, attention = self.k, self.b, self.attention
        base = k.variable("base", base_of(top))
        shrink = k.variable("shrink", attending.weight(attention, base_of(self.tops), base))
        k.assign(self.tops, top)
        k.assign(self._totals, self._totals * shrink)
        for j in range(b.keys):
            weights = attending.weight(attention, _packed(line[j] for line in scores), base)
            weights, key = k.variable("weight", weights), j * b.members + self.team.member
            k.store(self._weights, key * b.weight_pitch + self._own, weights)
            k.assign(self._totals, self._totals + weights)
        for n, line in enumerate(self._sums):
            for total in line:
                k.assign(total, total * lane_of(shrink, n))

    def _add_values(self, first: Size, is_seen: v.Conditions | Value) -> None:
        k, b, attention = self.k, self.b, self.attention
        with k.loop("slab", b.length // b.terms) as slab:
            k.barrier()
            with k.when(is_seen):
                keys = attention.key, first + slab * b.terms, b.terms
                columns = attention.column, self._first_column, b.width
                self._stage((self._staged, b.width), attention.values, keys, columns)
            k.barrier()
            with k.when(is_seen), k.loop("term", b.terms // b.slices) as step:
                term = step * b.slices + self.team.member // b.across
                place = (slab * b.terms + term) * b.weight_pitch + self._own
                weights = k.variable("weight", v.load(self._weights, place, b.rows))
                for run in range(b.runs):
                    values = v.load(self._staged, term * b.width + self._column(run), LANES)
                    values = k.variable("value", values)
                    for n, line in enumerate(self._sums):
                        k.assign(line[run], v.MultiplyAdd(lane_of(weights, n), values, line[run]))

    def _join_slices(self) -> None:
        k, b, thread = self.k, self.b, self.team.thread
        for run in range(b.runs):
            k.barrier()
            for n, line in enumerate(self._sums):
                k.store(self._staged, (n * b.threads + thread) * LANES, line[run])
            k.barrier()
            with k.when(below(self.team.member, b.across)), k.loop("slice", b.slices - 1) as other:
                for n, line in enumerate(self._sums):
                    place = n * b.threads + thread + (other + 1) * b.across
                    k.assign(line[run], line[run] + v.load(self._staged, place * LANES, LANES))

    def _column(self, run: int) -> Size:
        return (run * self.b.across + self.team.member % self.b.across) * LANES


class _Mask:
    """Finds the blocks that matter to none of a work-group's rows."""

    def __init__(self, group: _Group, ceiling: Value, target: Target) -> None:
        self._group, self._ceiling = group, ceiling
        k, b, channel = group.k, group.b, group.attention.channel
        self._all = Team(k, Teams(b.threads, 1, True), target, group.team.thread)
        sizes = k.variable("sizes", ZERO, b.rows)
        with k.loop("turn", ceil_divide(channel.extent, b.members)) as turn:
            at = turn * b.members + group.team.member
            query = v.substitute(group.attention.queries, {channel: at})
            own = (v.call(F.ABS, group.at(query, row, 0)) for row in group.rows)
            k.assign(sizes, sizes + v.guarded(below(at, channel.extent), _packed(own), ZERO))
        self._query_sums = group.team.combine(Aggregate.SUM, sizes)

    def lets_through(self, first: Size) -> Value:
        """A work item that sees a key even if all products are 0 need not read the block."""
        group, k, attention = self._group, self._group.k, self._group.attention
        largest = k.variable("largest", v.literal(_NAN_BITS, INT32))

        def include(_line: Size, _at: Size, cells: Value, _lanes: int) -> None:
            own = across_lanes(Aggregate.MAX, attending.magnitude(cells))
            k.assign(largest, v.call(F.MAX, largest, own))

        with k.when(v.call(F.NOT, self._matters(first, v.literal(0, INT32)))):
            k.assign(largest, v.literal(0, INT32))
            for formula, axis in (
                (attention.keys, attention.channel),
                (attention.values, attention.column),
            ):
                cells = axis, 0, int(axis.extent)
                group.read_together(formula, (attention.key, first, group.b.length), cells, include)
        largest_of_all, vote = (
            self._all.combine(Aggregate.MAX, largest),
            k.variable("vote", v.literal(1, INT32)),
        )
        with k.when(largest_of_all < _NAN_BITS):
            k.assign(vote, v.cast(self._matters(first, largest_of_all), INT32))
        return k.variable("seen", self._all.combine(Aggregate.MAX, vote) > 0)

    def _matters(self, first: Size, largest: Value) -> Value:
        group, k = self._group, self._group.k
        matters = k.variable("matters", v.literal(False, BOOL))
        for n, row in enumerate(group.rows):
            bound = k.variable("bound", attending.bound_of(lane_of(self._query_sums, n), largest))
            formula = v.replace(self._ceiling, {BOUND: bound})
            most = attending.greatest_of(
                v.guarded(exists, group.at(formula, row, key), HIDDEN)
                for key, exists in group.own_keys(first)
            )
            is_idle = attending.weighs_nothing(most, lane_of(group.tops, n), bound)
            k.assign(matters, matters | v.call(F.NOT, is_idle))
        return matters


def _packed(cells: Iterable[Value]) -> Value:
    first, *others = cells
    return v.Vector((first, *others)) if others else first
