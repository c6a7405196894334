"""Attention on a GPU's matrix units. Scores and weights never leave their registers.

A sub-group keeps the queries and the sums of its rows, and the work-group brings blocks of keys and
values past them. No block is skipped: to show that a mask hides one costs as much as to weigh it.
"""

from collections.abc import Mapping, Sequence

from onnx_plaidml.compiler.fast_paths import MatrixUnit
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder, Operation
from onnx_plaidml.compiler.ir.stages import PRODUCT
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common import attending
from onnx_plaidml.compiler.schedules.common.attending import HIDDEN, ZERO, Share, base_of
from onnx_plaidml.compiler.schedules.common.vectors import lane_of
from onnx_plaidml.compiler.schedules.gpu.access import LANES, below
from onnx_plaidml.compiler.schedules.gpu.attention_blocks import part_length
from onnx_plaidml.compiler.schedules.gpu.fragments import CHUNK, WholeLines, packed
from onnx_plaidml.compiler.schedules.gpu.matrix_attention_blocks import SIDE, SLABS, Choice
from onnx_plaidml.compiler.schedules.gpu.matrix_sums import Sums
from onnx_plaidml.compiler.schedules.gpu.pipeline import Pipeline
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT32, UINT32
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile import Index, Size, ceil_divide, least


def schedule(choice: Choice, target: Target) -> list[Kernel]:
    (work, b), k = choice, KernelBuilder()
    share = Share(k, work.attention, part_length(work.attention, b.height, b.keys, target))
    group = _Group(k, choice, share)
    first, (_, count) = share.first_block(b.keys), share.blocks(b.keys)
    pipeline = Pipeline(k, work.unit, (group.keys, group.values), (first, count), SLABS)
    queries = group.queries()
    with k.loop("block", count) as number:
        pipeline.advance(number)
        group.attend(queries, number, (first + number) * b.keys)
    group.finish()
    return share.kernels(LANES, "matrices_attention")


class _Row:
    """One of the rows that a work item has a part of."""

    def __init__(self, k: KernelBuilder, place: Size, limit: Size, columns: int) -> None:
        self.is_real = below(place, limit)
        self.at = k.let("row", least(place, limit - 1), limit)
        self.top, self.total = k.variable("top", HIDDEN), k.variable("total", ZERO)
        self.sums = [k.variable("mixed", ZERO) for _ in range(columns)]


class _Group:
    def __init__(self, k: KernelBuilder, choice: Choice, share: Share) -> None:
        self.k, self._share, (self._work, self._b) = k, share, choice
        self._unit, self._attention = unit, attention = choice.work.unit, choice.work.attention
        work, b, rows, layout = self._work, self._b, attention.row.extent, unit.sums
        self.batch: Mapping[Index, Size] = share.batch
        first_row = k.parallel("rows", ceil_divide(rows, b.height)) * b.height
        self.threads = b.sub_groups * unit.lanes
        self.thread = k.work_group(self.threads)
        self._lane, top = self.thread % unit.lanes, first_row + self.thread // unit.lanes * b.rows
        columns = work.cells(attention.column) // layout.shape[1] * layout.neighbours
        self._rows = [
            _Row(k, top + start + layout.cell(self._lane, register)[0], rows, columns)
            for start in range(0, b.rows, SIDE)
            for register in range(0, layout.registers, layout.neighbours)
        ]
        shapes = [(SLABS, b.keys, work.chunks(factor)) for factor in (work.keys, work.values)]
        sizes = [slabs * lines * chunks * CHUNK for slabs, lines, chunks in shapes]
        cells = k.shared(UINT32, sum(sizes))
        self.keys = WholeLines(self, unit, work.keys, lambda n: n, shapes[0], (cells, 0))
        self.values = WholeLines(self, unit, work.values, lambda n: n, shapes[1], (cells, sizes[0]))

    def queries(self) -> list[list[Value]]:
        """The left factors for each step along the channels."""
        unit, attention = self._unit, self._attention
        channel, size = attention.channel, unit.terms_in_a_word
        words = range(0, unit.words, unit.words // 2)
        first = unit.left.cell(self._lane, 0)[1]

        def term(row: _Row, at: Size) -> Value:
            cell = self._share.batch | {attention.row: row.at, channel: at}
            query = v.substitute(attention.queries, cell)
            return v.guarded(below(at, channel.extent), query, v.literal(0, query.dtype))

        def terms(row: _Row, start: int) -> list[Value]:
            return [term(row, start + (first + w) * size + n) for w in words for n in range(size)]

        starts = range(0, self._work.cells(channel), unit.words * size)
        return [self._left_factors([terms(row, start) for row in self._rows]) for start in starts]

    def attend(self, queries: Sequence[Sequence[Value]], slot: Size, first_key: Size) -> None:
        k, unit, b = self.k, self._unit, self._b
        products = Sums(k, unit, b.rows, b.keys)
        for step, lefts in enumerate(queries):
            first = 0, step * unit.words
            rights = self.keys.fragments(unit.right, self._lane, slot, first, products.across)
            products.multiply(lefts, rights)
        pairs = zip(self._rows, self._by_rows(products), strict=True)
        weights, shrinks = zip(*(self._weigh(*pair, first_key) for pair in pairs), strict=True)
        own, terms = 2 * unit.terms_in_a_word, unit.words * unit.terms_in_a_word
        starts = range(0, len(weights[0]), own)
        steps = [self._left_factors([line[n : n + own] for line in weights]) for n in starts]
        for number, left in enumerate(range(0, self._work.cells(self._attention.column), SIDE)):
            mixed = Sums(k, unit, b.rows, SIDE)
            for step, lefts in enumerate(steps):
                mixed.multiply(lefts, self.values.crosswise(self._lane, slot, (step * terms, left)))
            for row, shrink, cells in zip(self._rows, shrinks, self._by_rows(mixed), strict=True):
                for total, cell in zip(row.sums[number * len(cells) :], cells, strict=False):
                    k.assign(total, v.MultiplyAdd(total, shrink, cell))

    def finish(self) -> None:
        k, columns, neighbours = self.k, self._attention.column.extent, self._unit.sums.neighbours
        lanes = neighbours if columns % neighbours == 0 else 1
        for row in self._rows:
            _join_lanes(k, self._unit, F.ADD, row.total)
            with k.when(row.is_real):
                leads = below(self._column(0), 1)
                ending = self._share.ending(row.at, row.top, row.total, leads)
                for n in range(0, len(row.sums), lanes):
                    at, count = self._column(n) // lanes, columns // lanes
                    if v.open_conditions(below(at, count)) is not None:
                        sums = (
                            v.Vector(tuple(row.sums[n : n + lanes])) if lanes > 1 else row.sums[n]
                        )
                        with k.when(below(at, count)):
                            attending.store(k, ending, sums, k.let("columns", at, count) * lanes)

    def _weigh(
        self, row: _Row, products: Sequence[Value], first_key: Size
    ) -> tuple[list[Value], Value]:
        """The row's weights, and the factor by which its sums shrink."""
        k, attention, scores = self.k, self._attention, []
        for n, product in enumerate(products):
            key = first_key + self._column(n)
            cell = self._share.batch | {attention.row: row.at, attention.key: key}
            score = v.replace(v.substitute(attention.score, cell), {PRODUCT: product})
            exists = below(key, attention.key.extent)
            scores.append(k.variable("score", v.guarded(exists, score, HIDDEN)))
        top = k.variable("top", attending.greatest_of([*scores, row.top]))
        _join_lanes(k, self._unit, F.MAX, top)
        base = k.variable("base", base_of(top))
        shrink = k.variable("shrink", attending.weight(attention, base_of(row.top), base))
        weights: list[Value] = [
            k.variable("weight", attending.weight(attention, score, base)) for score in scores
        ]
        k.assign(row.top, top)
        k.assign(row.total, v.MultiplyAdd(row.total, shrink, sum(weights[1:], weights[0])))
        return weights, shrink

    def _column(self, number: int) -> Size:
        """Of a work item's cell with that number in a row of sums."""
        layout = self._unit.sums
        matrix, register = divmod(number, layout.neighbours)
        return matrix * layout.shape[1] + layout.cell(self._lane, register)[1]

    def _by_rows(self, sums: Sums) -> list[list[Value]]:
        layout, matrices = self._unit.sums, sums.finish()
        return [
            [
                lane_of(matrix, register + n)
                for matrix in matrices[start : start + sums.across]
                for n in range(layout.neighbours)
            ]
            for start in range(0, len(matrices), sums.across)
            for register in range(0, layout.registers, layout.neighbours)
        ]

    def _left_factors(self, rows: Sequence[Sequence[Value]]) -> list[Value]:
        """From the two words of terms that the work item has in each row."""
        size = self._unit.terms_in_a_word
        return [
            self.k.variable(
                "words",
                packed(
                    [x for n in (0, size) for row in pair for x in row[n : n + size]], self._unit
                ),
            )
            for pair in zip(rows[::2], rows[1::2], strict=True)
        ]


def _join_lanes(k: KernelBuilder, unit: MatrixUnit, function: F, own: v.Variable) -> None:
    """Each of the lanes that share a row gets the aggregate of their values."""
    for bit in range(unit.sums.lane[0].base.bit_length() - 1):
        word = k.variable("word", v.bitcast(own, UINT32))
        k.instruction(unit, Operation.SHUFFLE, word, v.literal(1 << bit, UINT32), result=word)
        k.assign(own, v.call(function, own, v.bitcast(word, FLOAT32)))
