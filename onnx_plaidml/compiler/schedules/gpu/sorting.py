"""Sort tiles of a row in local memory, by a bitonic network.

An entry is a key and the position that it came from. Equal keys are ordered by position, so there
is only one right result. If only the first few entries are wanted, the network sorts runs of that
length, and then keeps the better half of two runs until one is left.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.gpu import records
from onnx_plaidml.compiler.schedules.gpu.access import below, count_of, power_above
from onnx_plaidml.compiler.schedules.gpu.extents import counting_type, doublings, exceeds, from_host
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import INT32
from onnx_plaidml.tile import Function, Index, Size, ceil_divide, least, total
from onnx_plaidml.tile.algebra import numeric_bounds

Entry: TypeAlias = Sequence[Value]
"""An integer key and a position."""
Keeper: TypeAlias = Callable[[KernelBuilder, Size, Size, Size, Entry], None]
"""Stores an entry, given its row, its tile and its rank there."""

_LARGEST_TILE = 2048
_SMALLEST_TILE = 16
_ENTRIES_PER_THREAD = 16
"""At most; fewer in a large work-group."""


@dataclass(frozen=True)
class Entries:
    """A formula for the entries of each `row`, along `along`."""

    origins: tuple[Any, ...]
    row: Index
    along: Index
    entry: Entry

    @staticmethod
    def numbered(origins: tuple[Any, ...], row: Index, along: Index, key: Value) -> "Entries":
        position = v.cast(v.Integer(along), counting_type(along.extent))
        return Entries(origins, row, along, (key, position))

    @property
    def padding(self) -> Entry:
        """Comes after every real entry."""
        return [v.literal(dtypes.highest(field.dtype), field.dtype) for field in self.entry]

    def tile_length(self, target: Target) -> int:
        """The most entries that one work-group sorts: a power of two."""
        room = power_above(target.local_bytes // records.bytes_in(self.entry) + 1) // 2
        most = min(_LARGEST_TILE, room, target.max_group_size * _ENTRIES_PER_THREAD)
        return max(_SMALLEST_TILE, most)


def precedes(first: Entry, second: Entry) -> Value:
    is_tie = v.call(Function.EQUAL, first[0], second[0])
    return (first[0] < second[0]) | (is_tie & (first[1] < second[1]))


def at_most(size: Size, limit: int) -> int:
    """The greatest value that `size` can have, or `limit` if that is less."""
    return int(min(numeric_bounds(size)[1], limit))


def sort_tiles(entries: Entries, tiles: Size, wanted: Size, keep: Keeper, target: Target) -> Kernel:
    """Give `keep` the first `wanted` entries of each tile. Padding fills the last tile.

    If `tiles` is 1 the row must fit in a tile, and `wanted` must not exceed the row.
    """
    k, extent, room = KernelBuilder(), entries.along.extent, entries.tile_length(target)
    if tiles == 1:
        room = power_above(max(2, at_most(extent, room)))
    most_levels = room.bit_length() - 1
    levels: Size = most_levels
    length: Size = room
    if tiles == 1:  # the network is as small as the row allows, also if that changes
        levels = from_host(1 + doublings(2, extent, most_levels - 1))
        length = from_host(2 + total(exceeds(extent, 1 << n) * 2**n for n in range(1, most_levels)))
    likely = min(room, power_above(count_of([entries.along])))
    threads = min(
        target.max_group_size, max(likely // 2, min(room // 2, target.group_size // 2), 1)
    )
    row, tile = k.parallel("row", entries.row.extent), k.parallel("tile", tiles)
    network = _Network(k, records.shared(k, entries.entry, room), threads, length)

    with network.sharing(length, room) as cell:
        entry = records.variables(k, "entry", entries.padding)
        with k.when(below(tile * room + cell, extent)):
            at = {entries.row: row, entries.along: k.let("at", tile * room + cell, extent)}
            records.assign(k, entry, records.at(entries.entry, at))
        records.store(k, network.cells, cell, entry)
    k.barrier()
    network.sort(levels, most_levels, power_above(at_most(wanted, room)))
    with network.sharing(least(wanted, room), room) as rank:
        keep(k, row, tile, rank, records.load(network.cells, rank))
    return k.finish("sort", entries.origins)


class _Network:
    def __init__(self, k: KernelBuilder, cells: list[Buffer], threads: int, length: Size) -> None:
        self._k, self.cells, self._threads, self._length = k, cells, threads, length
        self._thread, self._room = k.work_group(threads), int(cells[0].size)

    @contextlib.contextmanager
    def sharing(self, count: Size, limit: int) -> Iterator[Size]:
        """The work-group visits `count` positions, which is at most `limit`."""
        k, threads = self._k, self._threads
        with k.loop("turn", ceil_divide(count, threads), ceil_divide(limit, threads)) as turn:
            position = turn * threads + self._thread
            with k.when(below(position, count)):
                yield k.let("cell", position, limit)

    def sort(self, levels: Size, most_levels: int, kept: int) -> None:
        """Bring the first `kept` entries, a power of two, to the front and in order."""
        k, one = self._k, v.literal(1, INT32)
        run = k.variable("run", one)  # the length of the sorted runs
        live = k.variable("live", v.cast(v.Integer(self._length), INT32))
        with k.loop("level", levels, most_levels) as level:
            # A run first meets another one's mirror image; then each half is cleaned.
            stride = k.variable("stride", v.select(run < kept, run, live >> 1))
            mask = k.variable("mask", stride | (run - 1))
            pairs = k.variable("pairs", live >> 1)
            with k.loop("step", least(level + 1, kept.bit_length()), most_levels):
                self._exchange(stride, mask, pairs)
                k.barrier()
                k.assign(pairs, v.select(run < kept, live >> 1, live >> 2))
                k.assign(stride, v.call(Function.MIN, stride, run) >> 1)
                k.assign(mask, stride)
            k.assign(live, v.select(run < kept, live, live >> 1))
            k.assign(run, v.call(Function.MIN, run << 1, kept))

    def _exchange(self, stride: Value, mask: Value, pairs: Value) -> None:
        """Order each entry that lacks the bit `stride` with its partner, found by `mask`."""
        k, room = self._k, self._room
        with self.sharing(self._length // 2, room // 2) as number:
            pair = v.cast(v.Integer(number), INT32)
            with k.when(pair < pairs):
                first = k.variable("first", pair + pair - (pair & (stride - 1)))
                low = k.let("low", first, room)
                high = k.let("high", v.call(Function.XOR, first, mask), room)
                a, b = (records.variables(k, "e", records.load(self.cells, n)) for n in (low, high))
                with k.when(precedes(b, a)):
                    records.store(k, self.cells, low, b)
                    records.store(k, self.cells, high, a)
