"""The parameters of the GPU's plain product, and how they follow from a problem and a device."""

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass

from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.gpu.access import LANES, power_above
from onnx_plaidml.compiler.schedules.gpu.tiles import LEAST_GAIN_OF_A_SPLIT, Extents
from onnx_plaidml.compiler.target import Target

_MOST_STAGED_PER_THREAD = 32
_MOST_TERMS_IN_A_ROW = 3 * 3 * 512
"""Partial sums double the registers for results, which the usual layers should not pay for."""
_RIVALS = 8
_THREADS_THAT_FILL_A_CORE = 256
_CYCLES_PER_LOCAL_CELL = 1.5
_CYCLES_PER_GLOBAL_CELL = 24
_CYCLES_TO_REACH_MEMORY = 40_000
_CYCLES_PER_LAUNCH = 1_000_000
"""All in units of one multiply-add, of which a core does about 200 in a nanosecond."""


@dataclass(frozen=True)
class Blocking:
    """All but `splits` are powers of two."""

    rows: int
    columns: int
    """Each work item keeps so many rows and columns of results in registers."""
    threads_down: int
    threads_across: int
    """A slice has so many work items along the rows and along the columns."""
    depth: int
    """The terms that a slice takes of each slab."""
    splits: int = 1
    """Work-groups that share the terms of one tile, at the price of a second launch."""
    slices: int = 1

    @property
    def threads(self) -> int:
        return self.threads_down * self.threads_across * self.slices

    @property
    def height(self) -> int:
        return self.rows * self.threads_down

    @property
    def width(self) -> int:
        return self.columns * self.threads_across

    @property
    def slab_cells(self) -> int:
        """For both factors, with their padding."""
        return (self.height + self.width + 2 * LANES) * self.depth * self.slices

    def slabs_held(self, extents: Extents, target: Target) -> int:
        """With room for two, a step needs one barrier instead of two."""
        return min(2, target.local_bytes // (self.slab_cells * max(4, extents.dtype.itemsize)))

    def sums_in_blocks(self, extents: Extents) -> bool:
        return extents.needs_blocks(self.splits * self.slices * _MOST_TERMS_IN_A_ROW)

    def fits(self, extents: Extents, target: Target) -> bool:
        """Whether the device has the work items, registers and memory for this."""
        shape = (self.rows, self.columns, self.threads_down, self.threads_across, self.depth)
        size = max(4, extents.dtype.itemsize)
        sums = self.rows * self.columns
        staged = (self.height + self.width) * self.depth * self.slices
        return (
            self.threads <= target.max_group_size
            and sums * (1 + self.sums_in_blocks(extents)) * size <= target.registers * LANES * 4
            and staged * size <= _MOST_STAGED_PER_THREAD * 4 * self.threads
            and self.slabs_held(extents, target) > 0
            and (self.slices == 1 or self._can_join(sums * self.threads * size, target))
            and self.splits <= extents.most_splits
            and all(number == power_above(number) for number in (*shape, self.slices))
        )

    def _can_join(self, size: int, target: Target) -> bool:
        """Slabs of 16-bit floats cannot lend their memory."""
        return size + target.computes_in_half * 4 * self.slab_cells <= target.local_bytes


def choose_blocking(problem: Product, target: Target) -> Blocking | None:
    """None if the device has no room for any."""
    extents = Extents.of(problem, target)
    ranked = _best_blockings(extents, dataclasses.replace(target, chooser=None))
    if not ranked:
        return None
    name = f"blocking {problem.shape}"
    return target.choose(name, ranked[0], lambda b: b.fits(extents, target), ranked.copy)


@functools.lru_cache(1024)
def _best_blockings(extents: Extents, target: Target) -> list[Blocking]:
    """The best for each of a few tiles, fastest first by a rough model of a GPU."""
    whole = [
        Blocking(*block, height // block[0], width // block[1], depth, slices=slices)
        for height, width in itertools.product(_sides(extents.rows), _sides(extents.columns))
        for block in itertools.product(_blocks(height), _blocks(width))
        if height * width <= math.prod(block) * target.max_group_size
        for depth in {min(n, power_above(extents.terms)) for n in (8, 16)}
        for slices in (1, 2, 4, 8, 16)
        if slices == 1 or depth * slices < 2 * extents.terms
    ]
    capacity = target.cores * _THREADS_THAT_FILL_A_CORE

    def with_splits(b: Blocking) -> Blocking:
        room = capacity // (extents.tiles(b.height, b.width) * b.threads)
        splits = extents.splits(room, b.depth * b.slices)
        return dataclasses.replace(b, splits=splits) if splits > 1 else b

    fitting = [blocking for blocking in whole if blocking.fits(extents, target)]
    blockings = dict.fromkeys([*fitting, *map(with_splits, fitting)])
    best: dict[tuple[int, int], Blocking] = {}
    for blocking in sorted(blockings, key=lambda b: _cycles(b, extents, target)):
        best.setdefault((blocking.height, blocking.width), blocking)
    return list(best.values())[:_RIVALS]


def _cycles(b: Blocking, extents: Extents, target: Target) -> float:
    steps = math.ceil(extents.terms / (b.depth * b.slices * b.splits))
    term = (
        b.rows * b.columns
        + (b.rows + b.columns) * _CYCLES_PER_LOCAL_CELL
        + (b.height + b.width) * b.slices / b.threads * _CYCLES_PER_GLOBAL_CELL
    )
    barriers = 3 - b.slabs_held(extents, target)
    ending = _CYCLES_PER_GLOBAL_CELL / b.slices + (b.slices > 1) * 4 * _CYCLES_PER_LOCAL_CELL
    thread = steps * (b.depth * term + 32 * barriers) + b.rows * b.columns * ending
    # The busiest core sets the time, and it is no faster for being partly empty.
    groups = math.ceil(extents.tiles(b.height, b.width) * b.splits / target.cores)
    busiest = max(groups * max(b.threads, 64), _THREADS_THAT_FILL_A_CORE)
    cycles = math.hypot(busiest * thread, steps * _CYCLES_TO_REACH_MEMORY)
    if b.splits == 1:
        return cycles
    partials = b.splits * extents.batch * extents.rows * extents.columns / target.cores
    return (
        cycles + partials * _CYCLES_PER_GLOBAL_CELL + _CYCLES_PER_LAUNCH
    ) * LEAST_GAIN_OF_A_SPLIT


def _sides(extent: int) -> list[int]:
    return sorted({min(side, power_above(extent)) for side in (4, 16, 32, 64, 128, 256)})


def _blocks(side: int) -> list[int]:
    return [block for block in (1, 2, 4, 8) if block <= side]
