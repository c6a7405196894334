"""The parameters of the product schedule, and how they follow from a problem and a device."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import DType

_MULTIPLY_UNITS = 2
_MULTIPLY_LATENCY = 4
_MAX_ROWS = 8  # each row needs a pointer in a general register
_ITEMS_PER_CORE = 8
_MAX_UNROLL = 8


@dataclass(frozen=True)
class Tiling:
    rows: int
    """Rows of a tile."""
    vectors: int
    """Vectors in each row of a tile."""
    lanes: int
    """Columns in each vector."""
    unroll: int = 1
    """Steps along the depth in each pass of the innermost loop."""
    tiles_per_item: int = 1
    panels_per_item: int = 1
    """A work item computes so many tiles of rows, for so many tiles of columns."""
    panels_inside: bool = False
    """Whether a work item finishes a tile's rows before the next, or else a panel's columns."""
    batch_inside: bool = False
    """Whether a work item also takes its rows through the whole batch."""
    prefetches: bool = False
    """Whether the tiles of one panel share the job of fetching the next from memory."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class Footprint(NamedTuple):
    """What a way to accumulate a tile takes."""

    column_bytes: int
    """Of the packed weights of one column."""
    run_bytes: int
    """Of the part of a row's data that is contiguous."""
    per_sum: int = 1
    per_vector: int = 1
    spare: int = 1
    """Registers: for each vector of results, for each of weights, and for all else."""


def lanes_for(columns: int, dtype: DType, target: Target) -> int:
    lanes = target.lanes(dtype)
    while lanes >= 2 * columns:
        lanes //= 2
    return lanes


def tuned_tiling(name: str, default: Tiling, target: Target) -> Tiling:
    def is_valid(tiling: Tiling) -> bool:
        fits = tiling.rows * tiling.vectors < target.registers and tiling.unroll <= _MAX_UNROLL
        return tiling == default or (fits and tiling.lanes == default.lanes)

    def full_tiles() -> list[Tiling]:
        """The other shapes that use all the registers."""
        shapes = (((target.registers - 1) // vectors - 1, vectors) for vectors in (2, 3, 4))
        return [dataclasses.replace(default, rows=r, vectors=n) for r, n in shapes if r > 0]

    return target.choose(name, default, is_valid, full_tiles)


def choose_tiling(
    batch: int,
    rows: int,
    columns: int,
    lanes: int,
    footprint: Footprint,
    target: Target,
    is_grouped: bool = False,
) -> Tiling:
    """In a grouped product, the batch is of groups of channels, side by side in each row."""

    def registers(height: int, vectors: int) -> int:
        held = footprint.per_vector - (height == 1)
        return (height * footprint.per_sum + held) * vectors + footprint.spare

    def cycles(shape: tuple[int, int]) -> tuple[float, int]:
        height, vectors = shape
        tiles = math.ceil(rows / height) * math.ceil(columns / (vectors * lanes))
        loads = height + vectors
        step = max(height * vectors / _MULTIPLY_UNITS, loads / 2, _MULTIPLY_LATENCY)
        return tiles * (step + 0.05 * height + 0.25 * vectors), loads

    height, vectors = min(
        (
            (height, vectors)
            for height in range(1, min(rows, _MAX_ROWS) + 1)
            for vectors in range(1, 9)
            if registers(height, vectors) <= target.registers or height == vectors == 1
        ),
        key=cycles,
    )
    width = vectors * lanes
    tiles, panels = math.ceil(rows / height), math.ceil(columns / width)
    wanted_items = max(1, _ITEMS_PER_CORE * target.cores)
    budget = target.cache_bytes // 2
    fits = batch * footprint.column_bytes * columns <= budget
    is_grouped &= fits and 2 * tiles >= wanted_items
    wanted_items = math.ceil(wanted_items / (1 if is_grouped else batch))
    if is_grouped or (fits and tiles >= wanted_items):
        # All the weights stay in cache, so rows stream through once and are written whole.
        chunk = max(1, min(tiles // wanted_items, 16))
        return Tiling(
            height, vectors, lanes, 1, chunk, panels, panels_inside=True, batch_inside=is_grouped
        )
    # A chunk of rows stays in cache while the panels stream past it.
    chunks = math.ceil(tiles / max(1, budget // (height * footprint.run_bytes)))
    chunks = max(chunks, min(tiles, math.ceil(wanted_items / panels)))
    return Tiling(height, vectors, lanes, 1, math.ceil(tiles / chunks), prefetches=True)
