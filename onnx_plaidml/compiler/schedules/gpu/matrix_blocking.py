"""Which matrix unit a product uses, and its parameters."""

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from onnx_plaidml.compiler.fast_paths import MatrixUnit
from onnx_plaidml.compiler.ir.decodings import bytes_in
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.gpu.access import count_of, power_above
from onnx_plaidml.compiler.schedules.gpu.fragments import CHUNK, Factor, factors_of
from onnx_plaidml.compiler.schedules.gpu.tiles import LEAST_GAIN_OF_A_SPLIT, Extents
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT16, FLOAT32, INT8

_FEWEST_TERMS = 16
_FEWEST_TERMS_IN_THREE_PASSES = 64
"""Their error in a term is about that of adding it to a sum of so many."""
_FEWEST_LINES = 8
_MOST_TERMS_IN_A_ROW = 32768
REGISTERS_PER_VECTOR = 11
"""Of the target's `registers`, for sums and factors. Addresses need the rest."""
_RIVALS = 8
# A rough model of a core, in its cycles.
_SCHEDULERS = 4
_LOCAL_WORDS_PER_CYCLE = 32
_GLOBAL_WORDS_PER_CYCLE = 10
_WORDS_IN_A_REQUEST = 16
_CYCLES_TO_REACH_MEMORY = 500
_CYCLES_PER_BARRIER = 40
_CYCLES_PER_LAUNCH = 6000
_LOCAL_BYTES_OF_A_CORE = 96 * 1024
_REGISTERS_OF_A_CORE = 48 * 1024


class Work(NamedTuple):
    """A product, as far as the choice of its blocking goes."""

    unit: MatrixUnit
    extents: Extents
    are_copied: tuple[bool, ...]

    def is_asynchronous(self, side: int) -> bool:
        return self.are_copied[side] and self.unit.copies_asynchronously


@dataclass(frozen=True)
class MatrixBlocking:
    """All but `slabs` and `splits` are powers of two."""

    rows: int
    columns: int
    """Each sub-group keeps so many rows and columns of results in registers."""
    down: int
    across: int
    """A slice has so many sub-groups along the rows and along the columns."""
    steps: int
    """A slice takes the terms for so many instructions of each slab."""
    slices: int
    slabs: int
    """How many local memory holds, of a factor that is copied asynchronously."""
    splits: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows * self.down, self.columns * self.across

    def threads(self, unit: MatrixUnit) -> int:
        return self.down * self.across * self.slices * unit.lanes

    def words(self, unit: MatrixUnit) -> int:
        """In a line of a slab."""
        return self.steps * self.slices * unit.words

    def slabs_held(self, work: Work, side: int) -> int:
        return self.slabs if work.is_asynchronous(side) else 2

    def local_bytes(self, work: Work) -> int:
        lines = sum(self.slabs_held(work, side) * self.shape[side] for side in (0, 1))
        joined = math.prod(self.shape) * self.slices * (self.slices > 1)
        return 4 * max(lines * self.words(work.unit), joined)

    def sums_in_blocks(self, extents: Extents) -> bool:
        return extents.needs_blocks(self.splits * self.slices * _MOST_TERMS_IN_A_ROW)

    def registers(self, work: Work) -> float:
        unit, is_split = work.unit, work.unit.passes > 1
        copies = 1 + is_split + self.sums_in_blocks(work.extents)
        fragments = self.rows // unit.left.shape[0] * unit.left.registers
        fragments += self.columns // unit.right.shape[0] * unit.right.registers
        staged = 0
        for side, lines in enumerate(self.shape):
            pieces = math.ceil(lines * self.words(unit) / CHUNK / self.threads(unit))
            size = CHUNK if work.are_copied[side] else 2 * CHUNK * unit.terms_in_a_word
            staged += pieces * (3 + size * (not work.is_asynchronous(side)))
        return self.rows * self.columns / unit.lanes * copies + fragments * (1 + is_split) + staged

    def fits(self, work: Work, target: Target) -> bool:
        unit, powers = work.unit, (self.rows, self.columns, self.down, self.across, self.steps)
        return (
            self.threads(unit) <= target.max_group_size
            and self.rows >= unit.sums.shape[0]
            and self.columns >= unit.sums.shape[1]
            and self.slabs >= 2
            and self.splits <= work.extents.most_splits
            and self.local_bytes(work) <= target.local_bytes
            and self.registers(work) <= target.registers * REGISTERS_PER_VECTOR
            and all(number == power_above(number) for number in (*powers, self.slices))
        )


class Choice(NamedTuple):
    work: Work
    factors: tuple[Factor, Factor]
    blocking: MatrixBlocking


@dataclass(frozen=True)
class Use:
    is_used: bool


def choose(problem: Product, target: Target) -> Choice | None:
    """None if the plain product is to do it."""
    unit = next((unit for unit in target.matrix_units if _suits(unit, problem, target)), None)
    if unit is None:
        return None
    factors = factors_of(problem, unit)
    work = Work(unit, Extents.of(problem, target), tuple(f.is_copied for f in factors))
    ranked = _best_blockings(work, dataclasses.replace(target, chooser=None))
    if not ranked or not target.choose(f"unit {problem.shape}", Use(True), bool).is_used:
        return None
    name = f"{unit.name} {problem.shape}"
    blocking = target.choose(name, ranked[0], lambda b: b.fits(work, target), ranked.copy)
    return Choice(work, factors, blocking)


def _suits(unit: MatrixUnit, problem: Product, target: Target) -> bool:
    reduction, terms = problem.reduction, count_of(problem.depth)
    lines = min(count_of(problem.rows) * 4, count_of([problem.column]))
    if reduction.dtype != unit.accumulator or terms < _FEWEST_TERMS or lines < _FEWEST_LINES:
        return False
    if unit.operand == INT8:
        codes = map(bytes_in, reduction.factors)
        return all(each is not None and each.dtype == INT8 for each in codes)
    if unit.operand == FLOAT16:
        is_narrow = problem.data.dtype == problem.weights.dtype == FLOAT16
        return is_narrow and target.options.half_arithmetic
    if unit.passes == 1:
        return unit.operand == FLOAT32 and target.options.tf32
    return terms >= _FEWEST_TERMS_IN_THREE_PASSES and not reduction.is_sensitive


@functools.lru_cache(1024)
def _best_blockings(work: Work, target: Target) -> list[MatrixBlocking]:
    """The best for each of a few tiles, fastest first."""
    unit, extents = work.unit, work.extents
    words = math.ceil(extents.terms / unit.terms_in_a_word)
    depths = (2, 3, 4) if unit.copies_asynchronously else (2,)
    whole = [
        MatrixBlocking(rows, columns, down, across, steps, slices, slabs)
        for rows, down in _sides(extents.rows, unit.sums.shape[0])
        for columns, across in _sides(extents.columns, unit.sums.shape[1])
        for steps, slices in itertools.product((1, 2, 4), (1, 2, 4, 8))
        if steps * slices == 1 or steps * slices * unit.words < 2 * words
        if down * across * slices * unit.lanes <= target.max_group_size
        for slabs in depths
    ]

    def with_splits(b: MatrixBlocking) -> MatrixBlocking:
        room = 2 * target.cores // extents.tiles(*b.shape)
        splits = extents.splits(room, b.words(unit) * unit.terms_in_a_word)
        return dataclasses.replace(b, splits=splits) if splits > 1 else b

    fitting = [blocking for blocking in whole if blocking.fits(work, target)]
    blockings = dict.fromkeys([*fitting, *map(with_splits, fitting)])
    best: dict[tuple[int, int], MatrixBlocking] = {}
    for blocking in sorted(blockings, key=lambda b: _cycles(b, work, target)):
        best.setdefault(blocking.shape, blocking)
    return list(best.values())[:_RIVALS]


def _sides(extent: int, least: int) -> list[tuple[int, int]]:
    """A sub-group's lines, and how many sub-groups lie side by side."""
    most = max(least, power_above(extent))
    sides = itertools.product((8, 16, 32, 64), (1, 2, 4))
    return [(own, count) for own, count in sides if least <= own and own * count <= most]


def _cycles(b: MatrixBlocking, work: Work, target: Target) -> float:
    unit, extents, (height, width) = work.unit, work.extents, b.shape
    words, threads = b.words(unit), b.threads(unit)
    slabs = math.ceil(extents.terms / (words * unit.terms_in_a_word * b.splits))
    groups = math.ceil(extents.tiles(height, width) * b.splits / target.cores)
    by_registers = _REGISTERS_OF_A_CORE // (b.registers(work) * threads)
    resident = max(1, min(groups, _LOCAL_BYTES_OF_A_CORE // b.local_bytes(work), by_registers))
    idle = max(1, _SCHEDULERS * unit.lanes / (resident * threads))

    instructions = height * width // math.prod(unit.sums.shape) * b.steps * b.slices * unit.passes
    copies = unit.left.registers * unit.lanes / math.prod(unit.left.shape)
    read = (b.rows + b.columns) * b.down * b.across * words * copies
    slab = math.hypot(
        instructions * unit.cycles * idle,
        (read + (height + width) * words) / _LOCAL_WORDS_PER_CYCLE,
        (height + width) * max(words, _WORDS_IN_A_REQUEST) / _GLOBAL_WORDS_PER_CYCLE,
    )
    slab += _CYCLES_PER_BARRIER * idle
    ahead = min(b.slabs_held(work, side) for side in (0, 1)) - 1
    waiting = _CYCLES_TO_REACH_MEMORY / ahead / resident
    ending = height * width * (1 / _GLOBAL_WORDS_PER_CYCLE + (b.slices > 1) * b.slices / 16)
    cycles = slabs * math.hypot(slab, waiting) + ending + 2 * _CYCLES_TO_REACH_MEMORY / resident
    if b.splits == 1:
        return groups * cycles
    partials = b.splits * extents.batch * extents.rows * extents.columns / target.cores
    joining = partials / _GLOBAL_WORDS_PER_CYCLE + _CYCLES_PER_LAUNCH
    return (groups * cycles + joining) * LEAST_GAIN_OF_A_SPLIT
