"""A block of keys and values that a work item packs into panels, for all its tiles of rows."""

from collections.abc import Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Attention
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common import attending
from onnx_plaidml.compiler.schedules.common.attending import ZERO, Share
from onnx_plaidml.compiler.schedules.common.spreading import vector_runs
from onnx_plaidml.compiler.schedules.common.vectors import (
    across_lanes,
    is_contiguous,
    lane_of,
    vectorise,
)
from onnx_plaidml.compiler.schedules.cpu.attention_blocks import Blocks
from onnx_plaidml.compiler.schedules.cpu.attention_keys import KeyBlock
from onnx_plaidml.dtypes import FLOAT32, INT32
from onnx_plaidml.tile import Aggregate, Size, ceil_divide

_QUAD = 4
"""Processors shuffle fastest within four lanes."""


class PackedBlock(KeyBlock):
    """Keys as [panel, channel, key], and values as [panel, key, column].

    Keys past the end repeat the last one. Columns past the end are zero.
    """

    def __init__(
        self,
        k: KernelBuilder,
        attention: Attention,
        share: Share,
        b: Blocks,
        lanes: int,
        number: Size,
    ) -> None:
        super().__init__(k, attention, b, lanes, number)
        self._channels, self._columns = int(attention.channel.extent), b.columns(attention, lanes)
        self._key_width, self._column_width = b.key_vectors * lanes, b.column_vectors * lanes
        self._panels = ceil_divide(self.count, self._key_width)
        self._keys = k.private(FLOAT32, self.length * self._channels)
        self._values = k.private(FLOAT32, self.length * self._columns)
        self._pack_keys(v.substitute(attention.keys, share.batch), b.key_vectors)
        self._pack_values(v.substitute(attention.values, share.batch))

    def multiply(self, queries: Buffer, scores: Buffer) -> None:
        k, width, channels = self._k, self._key_width, self._channels
        with k.loop("panel", self._panels, self._b.panels) as panel:
            keys = k.pointer(self._keys, panel * channels * width), self._b.key_vectors
            for row, at, products in self._tile((queries, channels), keys, channels, channels):
                k.store(scores, row * self.length + panel * width + at, products)

    def mix(self, weights: Buffer, panel: Size) -> list[tuple[int, int, Value]]:
        start = panel * self.length * self._column_width
        values = self._k.pointer(self._values, start), self._b.column_vectors
        return self._tile((weights, self.length), values, self.count, self.length)

    def largest(self) -> Value:
        """The `magnitude` of all its keys and values."""
        k, lanes = self._k, self._lanes
        most = k.variable("largest", v.literal(0, INT32), lanes)

        def include(cells: Buffer, start: Size, lines: Size, width: int, limit: int) -> None:
            with k.loop("line", lines, limit) as line:
                starts = (start + line * width + n for n in range(0, width, lanes))
                sizes = [attending.magnitude(v.load(cells, at, lanes)) for at in starts]
                k.assign(most, attending.greatest_of([*sizes, most]))

        lines = self._panels * self._channels
        include(self._keys, 0, lines, self._key_width, int(self._keys.size) // self._key_width)
        with k.loop("panel", self._columns // self._column_width) as panel:
            start = panel * self.length * self._column_width
            include(self._values, start, self.count, self._column_width, self.length)
        return k.variable("largest", across_lanes(Aggregate.MAX, most))

    def _tile(
        self, rows: tuple[Buffer, int], panel: tuple[Buffer, int], depth: Size, limit: int
    ) -> list[tuple[int, int, Value]]:
        """One register tile, by row and column. `rows` has a stride, and `panel` its vectors."""
        k, lanes, (scalars, stride), (cells, vectors) = self._k, self._lanes, rows, panel
        sums = [
            (row, n * lanes, k.variable("sum", ZERO, lanes))
            for row in range(self._b.rows)
            for n in range(vectors)
        ]
        with k.loop("term", depth, limit) as term:
            for row, at, total in sums:
                vector = v.load(cells, term * vectors * lanes + at, lanes)
                k.assign(total, v.MultiplyAdd(v.load(scalars, row * stride + term), vector, total))
        return list(sums)

    def _pack_keys(self, keys: Value, vectors: int) -> None:
        k, attention, lanes, width = self._k, self._attention, self._lanes, self._key_width
        key, channel = attention.key, attention.channel
        with k.loop("keys", self._panels * vectors, self.length // lanes) as vector:
            first = self.first + vector * lanes
            start = vector // vectors * self._channels * width + vector % vectors * lanes
            if is_contiguous(keys, key, lanes):
                with k.when((key.extent - lanes - first,)), k.loops([channel]) as at:
                    cells = vectorise(v.substitute(keys, at), key, first, lanes)
                    k.store(self._keys, start + at[channel] * width, cells, lanes)
                rest = k.when((first + lanes - key.extent - 1,))
            else:
                rest = k.when(())
            with rest:
                self._transpose(self._for_each_lane(keys, first), start)

    def _transpose(self, lines: Sequence[Value], start: Size) -> None:
        k, channel, width = self._k, self._attention.channel, self._key_width
        quads = self._channels // _QUAD if is_contiguous(lines[0], channel, _QUAD) else 0
        if quads:
            with k.loop("quad", quads) as quad:
                pieces = [vectorise(line, channel, quad * _QUAD, _QUAD) for line in lines]
                for n, cells in enumerate(_transposed(pieces)):
                    k.store(self._keys, start + (quad * _QUAD + n) * width, cells)
        if rest := self._channels - quads * _QUAD:
            with k.loop("channel", rest) as past:
                at = quads * _QUAD + past
                cells = v.Vector(tuple(v.substitute(line, {channel: at}) for line in lines))
                k.store(self._keys, start + at * width, cells)

    def _pack_values(self, values: Value) -> None:
        k, attention, lanes, width = self._k, self._attention, self._lanes, self._column_width
        column, columns = attention.column, int(attention.column.extent)
        with k.loop("key", self.count, self.length) as n:
            line = v.substitute(
                values, {attention.key: k.let("key", self.first + n, attention.key.extent)}
            )

            def place(at: Size) -> Size:
                return (at // width * self.length + n) * width + at % width

            for past in range(columns // lanes * lanes, self._columns, lanes):
                k.store(self._values, place(past), ZERO, lanes)
            whole = columns // width * width
            if whole:
                with k.loop("panel", whole // width, unrolled=whole <= 8 * lanes) as panel:
                    for at in (panel * width + offset for offset in range(0, width, lanes)):
                        k.store(self._values, place(at), vectorise(line, column, at, lanes), lanes)
            for at, count in vector_runs(k, whole, columns - whole, width, lanes):
                k.store(self._values, place(at), vectorise(line, column, at, count), count)


def _transposed(pieces: Sequence[Value]) -> list[Value]:
    """Four vectors that each have one lane of every piece."""

    def mixed(pair: Sequence[Value], picks: Sequence[tuple[int, int]]) -> Value:
        starts = range(0, len(pieces), _QUAD)
        return v.Vector(tuple(lane_of(pair[side], at + n) for at in starts for side, n in picks))

    joined = [
        v.Vector(tuple(lane_of(piece, n) for piece in pieces[first::_QUAD] for n in range(_QUAD)))
        for first in range(_QUAD)
    ]
    results = []
    for n in (0, 2):
        zipped = [mixed(joined[at:], [(0, n), (1, n), (0, n + 1), (1, n + 1)]) for at in (0, 2)]
        results += [mixed(zipped, [(0, m), (0, m + 1), (1, m), (1, m + 1)]) for m in (0, 2)]
    return results
