"""Top-k on a GPU, as a sort by integer keys that stops at the places wanted.

For a small k, each tile of a long row passes its best entries on to a much shorter row, until one
tile is left. For a large one, sorted tiles are merged.
"""

import dataclasses
import math

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Ranking, Repeat, Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common import ranking as heaps
from onnx_plaidml.compiler.schedules.gpu import access, merging, records
from onnx_plaidml.compiler.schedules.gpu.extents import stays_within
from onnx_plaidml.compiler.schedules.gpu.sorting import Entries, Entry, at_most, sort_tiles
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import INT32, INT64
from onnx_plaidml.tile import Function, Index, Size, ceil_divide

_LONGEST_ROW_FOR_A_HEAP = 16
_LEAST_SHRINKING = 8


def schedule(ranking: Ranking, target: Target) -> list[Kernel | Repeat | Stage]:
    along, place = ranking.along, ranking.place
    if at_most(along.extent, _LONGEST_ROW_FOR_A_HEAP + 1) <= _LONGEST_ROW_FOR_A_HEAP:
        return [heaps.schedule(ranking, target)]
    row, positions = access.flattened("row", ranking.stage.axes)
    stage = ranking.stage.at(positions)
    entries = Entries.numbered(stage.origins, row, along, _key(stage.value, ranking.largest))
    length = entries.tile_length(target)
    most = max(1, at_most(place.extent, length))
    kernels: list[Kernel | Repeat | Stage] = []
    while not stays_within(entries.along.extent, length):
        if most * _LEAST_SHRINKING > length:
            sorting, entries = merging.sort(entries, place.extent, target)
            position = v.cast(v.substitute(entries.entry[1], {along: place}), INT64)
            copy = dataclasses.replace(stage, axes=(row, place), value=position)
            return [*sorting, copy.at({axis: 0 for axis in copy.axes if axis.extent == 1})]
        kernel, entries = _best_of_tiles(entries, most, target)
        kernels.append(kernel)

    def keep(k: KernelBuilder, at_row: Size, _: Size, rank: Size, entry: Entry) -> None:
        cell = stage.at({row: at_row, place: rank})
        k.store(cell.buffer, cell.address, v.cast(entry[1], INT64))

    return [*kernels, sort_tiles(entries, 1, place.extent, keep, target)]


def _best_of_tiles(entries: Entries, count: int, target: Target) -> tuple[Kernel, Entries]:
    tiles = ceil_divide(entries.along.extent, entries.tile_length(target))
    along = Index("candidate", tiles * count, is_axis=False)
    arrays = records.buffers(entries.entry, entries.row.extent * along.extent)

    def keep(k: KernelBuilder, row: Size, tile: Size, rank: Size, entry: Entry) -> None:
        records.store(k, arrays, row * along.extent + tile * count + rank, entry)

    best = records.load(arrays, entries.row * along.extent + along)
    kernel = sort_tiles(entries, tiles, count, keep, target)
    return kernel, dataclasses.replace(entries, along=along, entry=best)


def _key(value: Value, largest: bool) -> Value:
    """An integer that is less for a better value. Both zeros get one key, and so does all NaN."""
    if dtypes.is_float(value.dtype):
        real = dtypes.widened(value.dtype)
        whole = np.dtype(f"i{real.itemsize}")
        bits, highest = v.bitcast(v.cast(value, real), whole), dtypes.highest(whole)
        magnitude, infinity = bits & highest, int(np.array(math.inf, real).view(whole))
        signed = v.select(bits < 0, 0 - magnitude, magnitude)
        value = v.select(magnitude > infinity, highest, signed)
    elif value.dtype.itemsize < INT32.itemsize:
        value = v.cast(value, INT32)
    return v.call(Function.NOT, value) if largest else value
