"""Sort rows of any length: tiles in local memory, and then passes that merge sorted runs in pairs.

A work item makes a few neighbouring entries of a merged run. A binary search tells it how many
of the entries before those came from each of the two runs.
"""

import dataclasses
from collections.abc import Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Repeat
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.gpu import records
from onnx_plaidml.compiler.schedules.gpu.access import below
from onnx_plaidml.compiler.schedules.gpu.extents import doublings, from_host, stays_within
from onnx_plaidml.compiler.schedules.gpu.sorting import Entries, Entry, precedes, sort_tiles
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Function, Index, Size, ceil_divide

_ENTRIES_PER_ITEM = 8


def sort(entries: Entries, wanted: Size, target: Target) -> tuple[list[Kernel | Repeat], Entries]:
    """The kernels, and the entries after them. Only the first `wanted` of each row are there."""
    extent, length = entries.along.extent, entries.tile_length(target)
    cells = entries.row.extent * extent
    tiles = 1 if stays_within(extent, length) else ceil_divide(extent, length)
    # Passes go to and fro between the halves of each buffer.
    arrays = records.buffers(entries.entry, cells if tiles == 1 else 2 * cells)

    def keep(k: KernelBuilder, row: Size, tile: Size, rank: Size, entry: Entry) -> None:
        with k.when(below(tile * length + rank, extent)):
            records.store(k, arrays, row * extent + tile * length + rank, entry)

    kernels: list[Kernel | Repeat] = [sort_tiles(entries, tiles, wanted, keep, target)]
    passes = 0 if tiles == 1 else doublings(length, extent, _bits(entries) - length.bit_length())
    if passes != 0:
        done = Index("merge", passes, is_axis=False)
        kernels.append(Repeat(done, [_Merger(entries, arrays, done).kernel(length, wanted)], None))
    start = from_host(passes % 2) * cells + entries.row * extent
    return kernels, dataclasses.replace(entries, entry=records.load(arrays, start + entries.along))


def _bits(entries: Entries) -> int:
    return 8 * entries.entry[1].dtype.itemsize


class _Merger:
    def __init__(self, entries: Entries, arrays: Sequence[Buffer], done: Index) -> None:
        self._k = k = KernelBuilder()
        self._entries, self._arrays, self._done = entries, arrays, done
        self._extent, rows = entries.along.extent, entries.row.extent
        row = k.parallel("row", rows)
        self._source, self._result = (((done + n) % 2 * rows + row) * self._extent for n in (0, 1))

    def kernel(self, tile_length: int, wanted: Size) -> Kernel:
        k, extent, number = self._k, self._extent, self._number
        first = k.parallel("part", ceil_divide(extent, _ENTRIES_PER_ITEM)) * _ENTRIES_PER_ITEM
        run = k.variable("run", number(tile_length) << number(self._done))
        before = k.variable("before", number(first) & (run + run - 1))
        start = k.variable("start", number(first) - before)
        held = _least(run, number(wanted))
        lefts = k.variable("lefts", _least(held, number(extent) - start))
        rights = k.variable("rights", _least(held, _positive(number(extent) - start - run)))
        count = k.variable("count", _least(lefts + rights, number(wanted)) - before)
        with k.when(count > 0):
            taken = self._taken_from_left(start, start + run, lefts, rights, before)
            ahead = self._cursor(start + taken, start + lefts)
            behind = self._cursor(start + run + before - taken, start + run + rights)
            with k.loop("step", _ENTRIES_PER_ITEM) as step, k.when(number(step) < count):
                with k.when(precedes(behind[2:], ahead[2:])):
                    records.assign(k, [*ahead, *behind], [*behind, *ahead])
                records.store(k, self._arrays, self._result + first + step, ahead[2:])
                k.assign(ahead[0], ahead[0] + 1)
                self._read_head(ahead)
        return k.finish("merge", self._entries.origins)

    def _taken_from_left(
        self, left: Value, right: Value, lefts: Value, rights: Value, before: Value
    ) -> Value:
        """How many of the first `before` merged entries come from the left run."""
        k = self._k
        low = k.variable("low", _positive(before - rights))
        high = k.variable("high", _least(before, lefts))
        with k.loop("halving", _bits(self._entries)):
            with k.when(v.call(Function.EQUAL, low, high)):
                k.leave_loop()
            middle = k.variable("middle", (low + high) >> 1)
            with k.when(precedes(self._at(left + middle), self._at(right + before - middle - 1))):
                k.assign(low, middle + 1)
            with k.otherwise():
                k.assign(high, middle)
        return low

    def _cursor(self, position: Value, end: Value) -> list[v.Variable]:
        """A position in a run, the run's end, and the fields of the entry at the position."""
        cursor = records.variables(self._k, "cursor", [position, end, *self._entries.padding])
        self._read_head(cursor)
        return cursor

    def _read_head(self, cursor: Sequence[v.Variable]) -> None:
        k, (position, end, *head) = self._k, cursor
        with k.when(position < end):
            records.assign(k, head, self._at(position))
        with k.otherwise():
            records.assign(k, head, self._entries.padding)

    def _at(self, position: Value) -> Entry:
        return records.load(self._arrays, self._source + self._k.let("at", position, self._extent))

    def _number(self, size: Size) -> Value:
        dtype = self._entries.entry[1].dtype
        return v.literal(size, dtype) if isinstance(size, int) else v.cast(v.Integer(size), dtype)


def _least(a: Value, b: Value) -> Value:
    return v.call(Function.MIN, a, b)


def _positive(number: Value) -> Value:
    return v.call(Function.MAX, number, 0)
