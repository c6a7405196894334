"""Attention on a CPU: a work item takes some rows past all the keys, one block after another.

A block's keys and values are packed, or read in place. A register tile of rows then gets its
scores, turns them into weights and adds the weighted values to its sums, all in the core's cache.
"""

import dataclasses
from collections.abc import Callable, Iterator

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import PRODUCT, Attention
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common import attending
from onnx_plaidml.compiler.schedules.common.attending import BOUND, HIDDEN, ZERO, Share, base_of
from onnx_plaidml.compiler.schedules.common.spreading import vector_runs
from onnx_plaidml.compiler.schedules.common.vectors import across_lanes, vectorise
from onnx_plaidml.compiler.schedules.cpu.attention_blocks import (
    FEW_ROWS,
    Blocks,
    choose_blocks,
    part_length,
    reads_in_place,
)
from onnx_plaidml.compiler.schedules.cpu.attention_in_place import BlockInPlace, for_one_token
from onnx_plaidml.compiler.schedules.cpu.attention_keys import KeyBlock
from onnx_plaidml.compiler.schedules.cpu.attention_packed import PackedBlock
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.tile import Aggregate, Index, Size, ceil_divide, least
from onnx_plaidml.tile import Function as F


def schedule(attention: Attention, target: Target) -> list[Kernel]:
    """A decoder's open compilation also gets kernels for one token. Only one set has work items."""
    kernels = _kernels(attention, target)
    if not (token := for_one_token(attention)):
        return kernels
    single, is_single = token
    if not reads_in_place(single, choose_blocks(single, target), target.vector_width):
        return kernels
    return [
        *(_only_if(1 - is_single, kernel, kernel.schedule) for kernel in kernels),
        *(_only_if(is_single, x, f"token_{x.schedule}") for x in _kernels(single, target)),
    ]


def _only_if(flag: Size, kernel: Kernel, name: str) -> Kernel:
    grid, work = (Index("wanted", flag, is_axis=False), *kernel.grid), kernel.multiplications
    return dataclasses.replace(kernel, schedule=name, grid=grid, multiplications=work * flag)


def _kernels(attention: Attention, target: Target) -> list[Kernel]:
    k, b, lanes = KernelBuilder(), choose_blocks(attention, target), target.vector_width
    share = Share(k, attention, part_length(attention, b, target))
    rows = _Rows(k, attention, share, b, lanes)
    ceiling = attending.ceiling(attention, FEW_ROWS, b.keys(lanes))
    rows.begin(is_bounded=ceiling is not None)
    with k.loop("turn", *share.blocks(b.keys(lanes))) as turn:
        number = share.block(turn, b.keys(lanes), rows.first if ceiling else None)
        kind = BlockInPlace if reads_in_place(attention, b, lanes) else PackedBlock
        block = kind(k, attention, share, b, lanes, number)
        largest = block.largest() if ceiling and isinstance(block, PackedBlock) else None
        with k.loop("tile", rows.tiles, b.tiles) as tile:
            is_seen = rows.sees(tile, block, ceiling, largest) if ceiling and largest else ()
            with k.when(is_seen):
                rows.attend(tile, block)
    rows.finish()
    return share.kernels(lanes)


class _Rows:
    """A work item's queries, and their sums so far. Rows past the end repeat the last one."""

    def __init__(
        self, k: KernelBuilder, attention: Attention, share: Share, b: Blocks, lanes: int
    ) -> None:
        self._k, self._attention, self._share, self._b, self._lanes = k, attention, share, b, lanes
        rows, self._most = attention.row.extent, b.rows * b.tiles
        self.first = k.parallel("rows", ceil_divide(rows, self._most)) * self._most
        self._count = self._most if rows % self._most == 0 else least(rows - self.first, self._most)
        self.tiles = ceil_divide(self._count, b.rows)
        self._channels, self._columns = int(attention.channel.extent), b.columns(attention, lanes)
        self._queries, self._sums, self._totals, self._tops, self._query_sums = (
            k.private(FLOAT32, self._most * size)
            for size in (self._channels, self._columns, lanes, 1, 1)
        )
        self._scores = k.private(FLOAT32, b.rows * b.keys(lanes))
        self._highest, self._shrinks = (k.private(FLOAT32, b.rows) for _ in range(2))

    def begin(self, is_bounded: bool) -> None:
        k, channel, lanes = self._k, self._attention.channel, self._lanes
        with k.loop("row", self.tiles * self._b.rows, self._most) as n:
            query = self._of_row(self._attention.queries, n)
            sizes = _Aggregator(k, Aggregate.SUM, ZERO, lanes) if is_bounded else None
            for at, count in vector_runs(k, 0, self._channels, self._channels, lanes):
                cells = k.variable("query", vectorise(query, channel, at, count), count)
                k.store(self._queries, n * self._channels + at, cells)
                if sizes:
                    sizes.add(v.bitcast(attending.magnitude(cells), FLOAT32))
            if sizes:
                k.store(self._query_sums, n, sizes.result())
            with k.loop("column", self._columns // lanes) as vector:
                k.store(self._sums, n * self._columns + vector * lanes, ZERO, lanes)
            k.store(self._totals, n * lanes, ZERO, lanes)
            k.store(self._tops, n, HIDDEN)

    def sees(self, tile: Size, block: KeyBlock, ceiling: Value, largest: Value) -> Value:
        """Whether the block may matter to the tile. Its first cell usually settles that."""
        k, key = self._k, self._attention.key

        def limited(n: Size) -> tuple[Value, Callable[[Value], Value]]:
            bound = k.variable("bound", attending.bound_of(v.load(self._query_sums, n), largest))
            formula = v.replace(self._of_row(ceiling, n), {BOUND: bound})
            top = v.load(self._tops, n)
            return formula, lambda most: v.call(F.NOT, attending.weighs_nothing(most, top, bound))

        formula, matters = limited(tile * self._b.rows)
        is_seen = k.variable("seen", matters(v.substitute(formula, {key: block.first})))
        with k.when(v.call(F.NOT, is_seen)), k.loop("row", self._b.rows) as row:
            formula, matters = limited(tile * self._b.rows + row)
            formula = attending.hoisted(k, formula, [key])
            most = _Aggregator(k, Aggregate.MAX, HIDDEN, self._lanes)
            for at, count in self._runs(block):
                most.add(
                    k.variable("most", vectorise(formula, key, block.first + at, count), count)
                )
            k.assign(is_seen, is_seen | matters(most.result()))
        return is_seen

    def attend(self, tile: Size, block: KeyBlock) -> None:
        k, b, lanes, first = self._k, self._b, self._lanes, tile * self._b.rows
        block.multiply(k.pointer(self._queries, first * self._channels), self._scores)
        # Two loops, so that no row waits for its own maximum.
        for step in self._score, self._weigh:
            with k.loop("row", b.rows) as n:
                step(n, first + n, block)
        width = b.column_vectors * lanes
        with k.loop("panel", self._columns // width) as panel:
            for row, at, mixed in block.mix(self._scores, panel):
                place = (first + row) * self._columns + panel * width + at
                earlier, shrink = v.load(self._sums, place, lanes), v.load(self._shrinks, row)
                k.store(self._sums, place, v.MultiplyAdd(earlier, shrink, mixed))

    def finish(self) -> None:
        k, lanes, columns = self._k, self._lanes, self._attention.column.extent
        with k.loop("row", self._count, self._most) as n:
            row = k.let("row", self.first + n, self._attention.row.extent)
            total = across_lanes(Aggregate.SUM, v.load(self._totals, n * lanes, lanes))
            ending = self._share.ending(row, v.load(self._tops, n), total)
            for at, count in vector_runs(k, 0, columns, columns, lanes):
                attending.store(k, ending, v.load(self._sums, n * self._columns + at, count), at)

    def _score(self, row: Size, n: Size, block: KeyBlock) -> None:
        k, key, lanes, start = self._k, self._attention.key, self._lanes, row * block.length
        formula = attending.hoisted(k, self._of_row(self._attention.score, n), [key, PRODUCT])
        most = _Aggregator(k, Aggregate.MAX, HIDDEN, lanes)
        for at, count in self._runs(block):
            products = v.load(self._scores, start + at, count)
            scores = vectorise(formula, key, block.first + at, count)
            scores = k.variable("score", v.replace(scores, {PRODUCT: products}), count)
            k.store(self._scores, start + at, scores)
            most.add(scores)
        if key.extent % lanes != 0:
            with k.loop("past", -block.count % lanes, lanes) as past:
                k.store(self._scores, start + block.count + past, HIDDEN)
        k.store(self._highest, row, v.call(F.MAX, most.result(), v.load(self._tops, n)))

    def _weigh(self, row: Size, n: Size, block: KeyBlock) -> None:
        k, attention, lanes = self._k, self._attention, self._lanes
        top = v.load(self._highest, row)
        base = k.variable("base", base_of(top))
        shrink = attending.weight(attention, base_of(v.load(self._tops, n)), base)
        shrink, total = k.variable("shrink", shrink), k.variable("total", ZERO, lanes)
        with k.loop("keys", ceil_divide(block.count, lanes), block.length // lanes) as vector:
            place = row * block.length + vector * lanes
            weights = attending.weight(attention, v.load(self._scores, place, lanes), base)
            weights = k.variable("weight", weights)
            k.store(self._scores, place, weights)
            k.assign(total, total + weights)
        earlier = v.load(self._totals, n * lanes, lanes)
        k.store(self._totals, n * lanes, v.MultiplyAdd(earlier, shrink, total))
        k.store(self._shrinks, row, shrink)
        k.store(self._tops, n, top)

    def _runs(self, block: KeyBlock) -> Iterator[tuple[Size, int]]:
        keys = self._attention.key.extent
        return vector_runs(self._k, 0, block.count, block.length, self._lanes, keys)

    def _of_row(self, value: Value, n: Size) -> Value:
        row = self._attention.row
        position = self._k.let("row", least(self.first + n, row.extent - 1), row.extent)
        return v.substitute(value, self._share.batch | {row: position})


class _Aggregator:
    """Takes whole vectors, and narrower ones for the rest."""

    def __init__(self, k: KernelBuilder, aggregate: Aggregate, start: Value, lanes: int) -> None:
        self._k, self._aggregate = k, aggregate
        self._whole, self._rest = k.variable("lanes", start, lanes), k.variable("rest", start)

    def add(self, terms: Value) -> None:
        total = self._whole
        if terms.lanes < total.lanes:
            total, terms = self._rest, across_lanes(self._aggregate, terms)
        self._k.assign(total, v.call(self._aggregate.function, terms, total))

    def result(self) -> Value:
        whole = across_lanes(self._aggregate, self._whole)
        return v.call(self._aggregate.function, whole, self._rest)
