"""The parameters of the CPU's attention, and how they follow from a problem and a device."""

import dataclasses
import math
from dataclasses import dataclass

from onnx_plaidml.compiler.ir.kernel import SCRATCH_BYTES
from onnx_plaidml.compiler.ir.stages import Attention
from onnx_plaidml.compiler.schedules.common.vectors import is_contiguous
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile.sizes import estimate

FEW_ROWS = 16
"""Up to here, the time goes into reading the keys and values."""
_MOST_ROWS_IN_PLACE = 8
_ROWS_IN_A_TILE, _ROWS_OF_NARROW_HEADS = 6, 8
_MOST_VECTORS = 8
_USUAL_KEYS, _USUAL_KEYS_IN_PLACE = 128, 64
_FEWEST_TILES, _MOST_TILES = 8, 32
"""For a work item, which packs all the keys and values once."""
_ITEMS_PER_CORE = 8
_KEYS_IN_A_PART = 256
_KEYS_PER_ROW_OF_A_PART = 16


@dataclass(frozen=True)
class Blocks:
    rows: int
    """In a register tile of either product."""
    key_vectors: int
    column_vectors: int
    """In each row of a tile of the first product, and of the second."""
    panels: int
    """A block has the keys for so many tiles."""
    tiles: int
    """A work item has the rows for so many tiles."""

    def keys(self, lanes: int) -> int:
        return self.panels * self.key_vectors * lanes

    def columns(self, attention: Attention, lanes: int) -> int:
        """Filled up to whole tiles."""
        width = self.column_vectors * lanes
        return math.ceil(int(attention.column.extent) / width) * width

    def fits(self, attention: Attention, target: Target) -> bool:
        lanes, vectors = target.vector_width, max(self.key_vectors, self.column_vectors)
        line = int(attention.channel.extent) + self.columns(attention, lanes) + lanes + 2
        cells = (self.rows * self.tiles + self.keys(lanes)) * line + self.rows * self.keys(lanes)
        return 4 * cells <= SCRATCH_BYTES and vectors <= _most_vectors(self.rows, target)


def choose_blocks(attention: Attention, target: Target) -> Blocks:
    lanes, keys, rows = target.vector_width, attention.key.extent, attention.row.extent
    is_narrow = int(attention.column.extent) <= 2 * lanes and target.registers >= 32
    tallest = _ROWS_OF_NARROW_HEADS if is_narrow else _ROWS_IN_A_TILE
    height = _evenly(rows, tallest) if isinstance(rows, int) else tallest
    most = _most_vectors(height, target)
    column_vectors = _evenly(math.ceil(int(attention.column.extent) / lanes), most)
    usual = _USUAL_KEYS_IN_PLACE if _has_fewest_rows(attention) else _USUAL_KEYS
    key_vectors = 1 << min(most, usual // lanes).bit_length() - 1
    while key_vectors > 2 and -estimate(keys) % (key_vectors * lanes) > estimate(keys) / 8:
        key_vectors //= 2
    width = key_vectors * lanes
    panels = usual // width
    if isinstance(keys, int):
        panels = _evenly(math.ceil(keys / width), panels + panels // 4)
    all_tiles = math.ceil(estimate(rows) / height)
    tiles = _batch(attention) * all_tiles // (_ITEMS_PER_CORE * target.cores)
    tiles = min(max(tiles, _FEWEST_TILES), _MOST_TILES)
    tiles = _evenly(all_tiles, tiles) if isinstance(rows, int) else max(tiles, 2 * _FEWEST_TILES)
    b = Blocks(height, key_vectors, column_vectors, panels, tiles)
    while not b.fits(attention, target):
        if b.tiles > 1 and (b.rows * b.tiles > b.keys(lanes) or b.keys(lanes) == lanes):
            b = dataclasses.replace(b, tiles=b.tiles // 2)
        elif b.panels > 1:
            b = dataclasses.replace(b, panels=b.panels // 2)
        else:
            b = dataclasses.replace(b, key_vectors=b.key_vectors // 2)
    name = f"attention {_batch(attention)}x{estimate(rows)}x{estimate(keys)}"
    return target.choose(name, b, lambda other: other.fits(attention, target))


def part_length(attention: Attention, b: Blocks, target: Target) -> int | None:
    """The keys for each work item, if the rows are too few for the cores. A cache may grow."""
    rows, keys, block = attention.row.extent, attention.key.extent, b.keys(target.vector_width)
    if not isinstance(rows, int):
        return None
    items = _batch(attention) * math.ceil(rows / (b.rows * b.tiles))
    length = math.ceil(max(_KEYS_IN_A_PART, _KEYS_PER_ROW_OF_A_PART * rows) / block) * block
    if reads_in_place(attention, b, target.vector_width):  # a part then costs next to nothing
        length = block
    is_long = estimate(keys) >= 2 * length or (rows <= FEW_ROWS and not isinstance(keys, int))
    return length if is_long and items < 2 * _ITEMS_PER_CORE * target.cores else None


def reads_in_place(attention: Attention, b: Blocks, lanes: int) -> bool:
    """Whether the rows are too few to pay for packing, and keys and values are whole vectors."""
    channel, column = attention.channel, attention.column
    return (
        _has_fewest_rows(attention)
        and channel.extent % lanes == 0
        and b.columns(attention, lanes) == column.extent
        and is_contiguous(attention.keys, channel, lanes)
        and is_contiguous(attention.values, column, lanes)
    )


def _has_fewest_rows(attention: Attention) -> bool:
    return isinstance(rows := attention.row.extent, int) and rows <= _MOST_ROWS_IN_PLACE


def _batch(attention: Attention) -> int:
    return math.prod(estimate(axis.extent) for axis in attention.batch)


def _most_vectors(rows: int, target: Target) -> int:
    return min(_MOST_VECTORS, (target.registers - 1) // (rows + (rows > 1)))


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal pieces of up to `most` that cover `count`."""
    return math.ceil(count / math.ceil(count / most))
