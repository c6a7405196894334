"""Which matrix unit an attention uses, and its parameters."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

from onnx_plaidml.compiler.fast_paths import MatrixUnit
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import PRODUCT, Attention
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.gpu.access import count_of, power_above
from onnx_plaidml.compiler.schedules.gpu.attention_blocks import fills
from onnx_plaidml.compiler.schedules.gpu.fragments import CHUNK, Factor, factor_of
from onnx_plaidml.compiler.schedules.gpu.matrix_blocking import REGISTERS_PER_VECTOR, Use
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT16, FLOAT32
from onnx_plaidml.tile import Function, Index
from onnx_plaidml.tile.sizes import estimate

SIDE = 16
"""Rows, keys, channels and columns are taken in multiples of this."""
SLABS = 2
_FEWEST_ROWS = 9


class Work(NamedTuple):
    unit: MatrixUnit
    attention: Attention
    """With operands in the types that they are stored in."""
    keys: Factor
    values: Factor

    def cells(self, axis: Index) -> int:
        return math.ceil(int(axis.extent) / SIDE) * SIDE

    def chunks(self, factor: Factor) -> int:
        """In a line."""
        return self.cells(factor.term) // self.unit.terms_in_a_word // CHUNK


@dataclass(frozen=True)
class MatrixBlocks:
    """All are powers of two."""

    rows: int
    """For each sub-group."""
    sub_groups: int
    keys: int
    """In a block."""

    @property
    def height(self) -> int:
        return self.rows * self.sub_groups

    def fits(self, work: Work, target: Target) -> bool:
        unit, attention, factors = work.unit, work.attention, (work.keys, work.values)
        threads = self.sub_groups * unit.lanes
        pieces = [self.keys * work.chunks(factor) for factor in factors]
        cells = work.cells(attention.channel) / unit.terms_in_a_word + work.cells(attention.column)
        registers = self.rows * (cells + self.keys * (1.5 + (unit.passes > 1))) / unit.lanes
        for factor, count in zip(factors, pieces, strict=True):
            size = 2 if factor.is_copied else 2 * CHUNK * unit.terms_in_a_word
            registers += math.ceil(count / threads) * size
        return (
            all(n == power_above(n) for n in dataclasses.astuple(self))
            and min(self.rows, self.keys) >= SIDE
            and threads <= target.max_group_size
            and all(count < threads or count % threads == 0 for count in pieces)
            and SLABS * sum(pieces) * CHUNK * 4 <= target.local_bytes
            and registers <= target.registers * REGISTERS_PER_VECTOR
        )


class Choice(NamedTuple):
    work: Work
    blocks: MatrixBlocks


def choose(attention: Attention, target: Target) -> Choice | None:
    """None if the plain schedule is to do it."""
    rows, keys = estimate(attention.row.extent), estimate(attention.key.extent)
    if rows < _FEWEST_ROWS or not target.matrix_units:
        return None
    attention = _with_stored_operands(attention)
    unit = next((unit for unit in target.matrix_units if _suits(unit, attention, target)), None)
    if unit is None:
        return None
    work = Work(
        unit,
        attention,
        factor_of(attention.keys, [attention.channel], [attention.key], unit),
        factor_of(attention.values, [attention.column], [attention.key], unit),
    )
    many = (4, 2, 1) if rows > 2 * SIDE and fills(attention, 2 * SIDE, target) else (2, 4, 1)
    candidates = [
        MatrixBlocks(SIDE, sub_groups, length)
        for sub_groups in many
        for length in (64, 32, 16)
        if length < max(2 * keys, 2 * SIDE)
    ]
    fitting = [blocks for blocks in candidates if blocks.fits(work, target)]
    shape = f"{count_of(attention.batch)}x{rows}x{keys}"
    if not fitting or not target.choose(f"unit attention {shape}", Use(True), bool).is_used:
        return None
    name = f"{unit.name} attention {shape}"
    return Choice(work, target.choose(name, fitting[0], lambda b: b.fits(work, target)))


def _suits(unit: MatrixUnit, attention: Attention, target: Target) -> bool:
    if not unit.chains:
        return False
    if unit.operand == FLOAT16:
        operands = attention.queries, attention.keys, attention.values
        return target.options.half_arithmetic and all(x.dtype == FLOAT16 for x in operands)
    return unit.passes > 1 or target.options.tf32


def _with_stored_operands(attention: Attention) -> Attention:
    """The scales of queries and keys move to their product, so that a unit gets plain copies."""
    scales: list[Value] = []

    def bare(value: Value, is_scaled: bool) -> Value:
        while isinstance(value, v.Call) and value.function in (Function.CAST, Function.MUL):
            inner, *fixed = sorted(value.parts, key=lambda part: not part.indexes)
            if inner.dtype not in (FLOAT16, FLOAT32) or any(part.indexes for part in fixed):
                break
            rounds = not fixed and value.dtype == FLOAT16
            if rounds or (fixed and not is_scaled):
                break
            scales.extend(v.cast(part, FLOAT32) for part in fixed)
            value = inner
        return value

    queries, keys = bare(attention.queries, True), bare(attention.keys, True)
    scaled = PRODUCT * math.prod(scales[1:], start=scales[0]) if scales else PRODUCT
    return dataclasses.replace(
        attention,
        queries=queries,
        keys=keys,
        values=bare(attention.values, False),
        score=v.replace(attention.score, {PRODUCT: scaled}),
    )
