"""A block of keys and values that few rows read where it lies, as a decoder's token does.

Packing would cost more than both products. Each key is a few vectors along its channels instead,
and the time goes into fetching the cache from memory.
"""

import dataclasses
import math
from collections.abc import Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Attention
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.attending import ZERO, Share
from onnx_plaidml.compiler.schedules.common.vectors import lane_of, vectorise
from onnx_plaidml.compiler.schedules.cpu.attention_blocks import Blocks
from onnx_plaidml.compiler.schedules.cpu.attention_keys import KeyBlock
from onnx_plaidml.tile import Index, Size, ceil_divide, integers, least
from onnx_plaidml.tile.algebra import numeric_bounds
from onnx_plaidml.tile.sizes import has_cache

_LINE_BYTES = 64


def for_one_token(attention: Attention) -> tuple[Attention, Size] | None:
    """If a decoder's tokens are open: the step for just one, and 1 if that is so, or else 0."""
    rows = attention.row.extent
    if not has_cache(rows):
        return None
    members = math.gcd(*integers.terms_of(rows).values())
    tokens = rows // members
    if tokens == attention.key.extent or numeric_bounds(tokens)[0] > 1:
        return None
    row = Index("query", members, is_axis=False)
    cell: dict[Index, Size] = {attention.row: row if members > 1 else 0}
    axes = (*attention.batch, row, attention.column)
    single = dataclasses.replace(
        attention,
        row=row,
        queries=v.substitute(attention.queries, cell),
        score=v.substitute(attention.score, cell),
        result=dataclasses.replace(attention.result.at(cell), axes=axes),
        own_key=integers.substitute(attention.own_key, cell),
    )
    return single, 2 * least(tokens, 1) - least(tokens, 2)


class BlockInPlace(KeyBlock):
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
        self._keys = v.substitute(attention.keys, share.batch)
        self._values = v.substitute(attention.values, share.batch)

    def multiply(self, queries: Buffer, scores: Buffer) -> None:
        k, attention, lanes = self._k, self._attention, self._lanes
        channel, channels = attention.channel, int(attention.channel.extent)
        with k.loop("keys", ceil_divide(self.count, lanes), self.length // lanes) as vector:
            first = self.first + vector * lanes
            with k.loop("key", lanes) as n:
                self._prefetch(self._keys, channel, first + n + lanes)
                self._prefetch(self._values, attention.column, first + n)
            lines = self._for_each_lane(self._keys, first)
            with k.loop("row", self._b.rows) as row:
                sums = [k.variable("sum", ZERO, lanes) for _ in lines]
                with k.loop("channels", channels // lanes) as step:
                    query = k.variable(
                        "query", v.load(queries, row * channels + step * lanes, lanes)
                    )
                    for line, total in zip(lines, sums, strict=True):
                        cells = vectorise(line, channel, step * lanes, lanes)
                        k.assign(total, v.MultiplyAdd(query, cells, total))
                k.store(scores, row * self.length + vector * lanes, _sums_of_lanes(sums))

    def mix(self, weights: Buffer, panel: Size) -> list[tuple[int, int, Value]]:
        k, attention, b, lanes = self._k, self._attention, self._b, self._lanes
        starts = range(0, b.column_vectors * lanes, lanes)
        sums = [(row, at, k.variable("sum", ZERO, lanes)) for row in range(b.rows) for at in starts]
        with k.loop("term", self.count, self.length) as term:
            position = k.let("key", self.first + term, attention.key.extent)
            line = v.substitute(self._values, {attention.key: position})
            for row, at, total in sums:
                cells = vectorise(line, attention.column, panel * starts.stop + at, lanes)
                weight = v.load(weights, row * self.length + term)
                k.assign(total, v.MultiplyAdd(weight, cells, total))
        return list(sums)

    def _prefetch(self, formula: Value, along: Index, key: Size) -> None:
        for load in v.loads_in(formula):
            if along in load.indexes and v.DATA not in load.indexes:
                for at in range(0, int(along.extent), _LINE_BYTES // load.dtype.itemsize):
                    cell = {self._attention.key: key, along: at}
                    self._k.prefetch(load.buffer, integers.substitute(load.address, cell))


def _sums_of_lanes(vectors: Sequence[Value]) -> Value:
    """Lane `n` is the sum of all the lanes of vector `n`. Each round halves a vector's share."""
    lanes = share = len(vectors)

    def halves(pair: Sequence[Value], offset: int) -> Value:
        picks = [n + offset for n in range(lanes) if not n & share]
        return v.Vector(tuple(lane_of(vector, n) for vector in pair for n in picks))

    while share := share // 2:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [halves(pair, 0) + halves(pair, share) for pair in pairs]
    return vectors[0]
