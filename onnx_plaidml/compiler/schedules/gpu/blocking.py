"""The parameters of the GPU's product, and how they follow from a problem and a device."""

import itertools
import math
from dataclasses import dataclass

from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.gpu.access import LANES, count_of, power_above
from onnx_plaidml.compiler.schedules.gpu.splitting import most_splits
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import is_float

_MOST_STAGED_PER_THREAD = 32
_FEWEST_TERMS_PER_SPLIT = 128
_MOST_SPLITS = 64
_MOST_TERMS_IN_A_ROW = 3 * 3 * 512
"""Partial sums double the registers for results, which the usual layers should not pay for."""
_RIVALS = 8
_THREADS_THAT_FILL_A_CORE = 256
_CYCLES_PER_LOCAL_CELL = 1.5
_CYCLES_PER_GLOBAL_CELL = 24
_CYCLES_PER_LAUNCH = 300_000
"""All in units of one multiply-add, of which a core does about 100 in a nanosecond."""


@dataclass(frozen=True)
class Blocking:
    """All but `splits` are powers of two."""

    rows: int
    columns: int
    """Each work item keeps so many rows and columns of results in registers."""
    threads_down: int
    threads_across: int
    """A work-group has so many work items along the rows and along the columns."""
    depth: int
    """Terms in the slab of each factor that local memory holds."""
    splits: int = 1
    """Work-groups that share the terms of one tile."""

    @property
    def threads(self) -> int:
        return self.threads_down * self.threads_across

    @property
    def height(self) -> int:
        return self.rows * self.threads_down

    @property
    def width(self) -> int:
        return self.columns * self.threads_across

    def fits(self, problem: Product, target: Target) -> bool:
        """Whether the device has the work items, registers and memory for this."""
        shape = (self.rows, self.columns, self.threads_down, self.threads_across, self.depth)
        size = max(4, problem.reduction.dtype.itemsize)
        sums = self.rows * self.columns * (1 + sums_in_blocks(problem, self.splits))
        staged = (self.height + self.width) * self.depth
        return (
            all(number == power_above(number) for number in shape)
            and self.threads <= target.max_group_size
            and sums * size <= target.registers * LANES * 4
            and staged * size <= _MOST_STAGED_PER_THREAD * 4 * self.threads
            and (staged + 2 * LANES * self.depth) * size <= target.local_bytes
            and (self.splits == 1 or self.splits <= most_splits(problem.stage, target))
        )


def sums_in_blocks(problem: Product, splits: int) -> bool:
    """Whether a work item's sums are so long that they need partial sums to keep their digits."""
    terms = problem.depth_count
    is_short = isinstance(terms, int) and terms <= splits * _MOST_TERMS_IN_A_ROW
    return is_float(problem.reduction.dtype) and not is_short


def choose_blocking(problem: Product, target: Target) -> Blocking | None:
    """None if the device has no room for any."""
    ranked = _ranked_blockings(problem, target)
    if not ranked:
        return None

    def other_tiles() -> list[Blocking]:
        best_of_each = {(b.height, b.width): b for b in reversed(ranked)}
        return sorted(best_of_each.values(), key=ranked.index)[:_RIVALS]

    name = f"blocking {problem.shape}"
    return target.choose(name, ranked[0], lambda b: b.fits(problem, target), other_tiles)


def _ranked_blockings(problem: Product, target: Target) -> list[Blocking]:
    """The blockings that fit, fastest first by a rough model of a GPU."""
    batch, rows, depth = map(count_of, (problem.batch, problem.rows, problem.depth))
    columns = count_of([problem.column])
    capacity = target.cores * _THREADS_THAT_FILL_A_CORE
    most = min(_MOST_SPLITS, most_splits(problem.stage, target))

    def tiles(b: Blocking) -> int:
        return batch * math.ceil(rows / b.height) * math.ceil(columns / b.width)

    def cycles(b: Blocking) -> float:
        terms = math.ceil(depth / (b.depth * b.splits)) * b.depth
        step = (
            b.rows * b.columns
            + (b.rows + b.columns) * _CYCLES_PER_LOCAL_CELL
            + (b.height + b.width) / b.threads * _CYCLES_PER_GLOBAL_CELL
            + 64 / b.depth  # two barriers
        )
        # The busiest core sets the time, and it is no faster for being partly empty.
        busiest = math.ceil(tiles(b) * b.splits / target.cores) * max(b.threads, 64)
        thread = terms * step + b.rows * b.columns * _CYCLES_PER_GLOBAL_CELL
        partials = b.splits * batch * rows * columns / target.cores
        joining = partials * _CYCLES_PER_GLOBAL_CELL + _CYCLES_PER_LAUNCH if b.splits > 1 else 0
        return max(busiest, _THREADS_THAT_FILL_A_CORE) * thread + joining

    def with_splits(b: Blocking) -> Blocking:
        useful = min(capacity // (tiles(b) * b.threads), depth // _FEWEST_TERMS_PER_SPLIT)
        slabs = math.ceil(depth / b.depth)
        splits = math.ceil(slabs / math.ceil(slabs / max(1, min(useful, most))))
        return Blocking(b.rows, b.columns, b.threads_down, b.threads_across, b.depth, splits)

    # Smaller tiles than 32 by 64 would be bound by memory.
    least_area = min(32 * 64, power_above(rows) * power_above(columns))
    blockings = [
        with_splits(Blocking(*block, height // block[0], width // block[1], slab))
        for height, width in itertools.product(_sides(rows), _sides(columns))
        for block in itertools.product(_blocks(height), _blocks(width))
        for slab in {min(8, power_above(depth)), min(16, power_above(depth))}
    ]
    fitting = [blocking for blocking in blockings if blocking.fits(problem, target)]
    return sorted(fitting, key=lambda b: (b.height * b.width < least_area, cycles(b)))


def _sides(extent: int) -> list[int]:
    return sorted({min(side, power_above(extent)) for side in (4, 16, 32, 64, 128, 256)})


def _blocks(side: int) -> list[int]:
    return [block for block in (1, 2, 4, 8) if block <= side]
