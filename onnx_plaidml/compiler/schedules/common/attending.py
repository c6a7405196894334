"""What the schedules for attention share: the online softmax, masks, and parts of the keys."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Mapping

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import (
    GAP,
    LEAST_GAP,
    LEAST_TOP,
    MIXED,
    PRODUCT,
    TOP,
    TOTAL,
    Attention,
    Stage,
)
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.spreading import store_run
from onnx_plaidml.compiler.schedules.common.vectors import vectorise
from onnx_plaidml.dtypes import FLOAT32, INT32
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile import Index, Size, ceil_divide, greatest, integers, least, product
from onnx_plaidml.tile.sizes import ravel

ZERO, HIDDEN = v.literal(0, FLOAT32), v.literal(-math.inf, FLOAT32)
BOUND = v.Variable("bound", FLOAT32, 1)
"""No product of a block is further from 0."""
_MARGIN = 1 + 2**-10
"""Covers the roundings in a product and in its bound."""


def base_of(top: Value) -> Value:
    """What a row's gaps are measured from."""
    return v.call(F.MAX, top, LEAST_TOP)


def weight(attention: Attention, score: Value, base: Value) -> Value:
    """Also the factor by which the sums shrink, when their base rises from `score` to `base`."""
    return v.replace(attention.power, {GAP: score - base})


def hoisted(k: KernelBuilder, value: Value, varying: Collection[Index | Value]) -> Value:
    """`value`, with the parts that depend on no `varying` index or variable computed now."""
    indexes = {each for each in varying if isinstance(each, Index)}
    variables = {each for each in varying if isinstance(each, Value)}

    def rule(part: Value, visit: Callable[[Value], Value]) -> Value:
        if isinstance(part, v.Literal | v.Variable):
            return part
        if indexes.isdisjoint(part.indexes) and variables.isdisjoint(v.subvalues(part)):
            return k.variable("fixed", part)
        if isinstance(part, v.Guarded) or not part.parts:  # its inside may be out of range
            return part
        return part.rebuilt([visit(each) for each in part.parts], part.sizes)

    return v.transform(value, rule)


def ceiling(attention: Attention, few_rows: int, block: int) -> Value | None:
    """The most that a score can be, in terms of BOUND. None if skipping blocks cannot pay.

    A mask may be data, and -10000 hides a key only while the products are small. So a block is
    skipped on evidence: its ceilings give weights of 0, and its values are finite.
    """
    score, rows, keys = attention.score, attention.row.extent, attention.key.extent
    if (isinstance(rows, int) and rows <= few_rows) or (isinstance(keys, int) and keys <= block):
        return None
    direction = _direction(score)
    if direction is None or attention.key not in score.indexes:
        return None
    ends = [BOUND] if direction > 0 else [BOUND, ZERO, v.call(F.NEG, BOUND)]
    return greatest_of(v.replace(score, {PRODUCT: end}) for end in ends)


def _direction(score: Value) -> int | None:
    """1 if it never falls as PRODUCT rises, 0 if it may do either but never both, else None."""
    if score is PRODUCT:
        return 1
    moving = [n for n, part in enumerate(score.parts) if PRODUCT in v.subvalues(part)]
    if not isinstance(score, v.Call) or len(moving) != 1 or not dtypes.is_float(score.dtype):
        return None
    place, inner = moving[0], _direction(score.parts[moving[0]])
    if inner is None or score.function in (F.ADD, F.MIN, F.MAX, F.TANH, F.CAST, F.SELECT):
        return inner
    if score.function is F.SUB:
        return inner if place == 0 else 0
    if score.function is F.MUL or (score.function is F.DIV and place == 0):
        factor = score.parts[1 - place]
        return inner if isinstance(factor, v.Literal) and 0 < factor.number < math.inf else 0
    return None


def greatest_of(values: Iterable[Value]) -> Value:
    most, *others = values
    for other in others:
        most = v.call(F.MAX, most, other)
    return most


def magnitude(value: Value) -> Value:
    """Its bits without the sign. Their maximum is one instruction, and NaN is the greatest."""
    return v.bitcast(value, INT32) & 2**31 - 1


def bound_of(query_sum: Value, largest: Value) -> Value:
    """From the sum of a query's absolute values, and the `magnitude` of keys and values."""
    return query_sum * v.bitcast(largest, FLOAT32) * _MARGIN


def weighs_nothing(most: Value, top: Value, bound: Value) -> Value:
    """Whether scores up to `most` leave a row as it is. Not if `bound` is infinite or NaN."""
    return most - base_of(top) + (bound - bound) < LEAST_GAP - 1


class Share:
    """The keys of one work item or work-group, and where its results go.

    With a `length`, the keys are cut into parts of that length. A second kernel joins their
    results in a fixed order, so that runs are repeatable.
    """

    def __init__(self, k: KernelBuilder, attention: Attention, length: int | None) -> None:
        self._k, self._attention, self._is_part = k, attention, length is not None
        k.multiplications += sum(stage.multiplications for stage in attention.stages)
        self.batch = {axis: k.parallel(axis.name, axis.extent) for axis in attention.batch}
        keys = attention.key.extent
        self._parts: Size = ceil_divide(keys, length) if length else 1
        self._part = k.parallel("part", self._parts)
        self._first = self._part * (length or 0)
        self._most = length or keys
        self._count = least(keys - self._first, length) if length else keys
        rows = self._parts * product(axis.extent for axis in (*attention.batch, attention.row))
        self._tops, self._totals = Buffer(FLOAT32, rows), Buffer(FLOAT32, rows)
        self._sums = Buffer(FLOAT32, rows * attention.column.extent)

    def blocks(self, length: int) -> tuple[Size, Size]:
        """How many blocks of keys there are, and how many at most."""
        return ceil_divide(self._count, length), ceil_divide(self._most, length)

    def first_block(self, length: int) -> Size:
        return self._first // length

    def block(self, turn: Size, length: int, row: Size | None) -> Size:
        """The number, among all blocks, of the one whose turn it is.

        With a `row`, the one with its own key comes first. That sets the top score, without
        which a mask of finite numbers is not known to hide anything.
        """
        count = ceil_divide(self._attention.key.extent, length)
        if row is not None and not self._is_part:
            own = integers.substitute(self._attention.own_key, {self._attention.row: row})
            turn = (turn + greatest(own, 0) // length) % count
        return self._k.let("block", self.first_block(length) + turn, count)

    def ending(self, row: Size, top: Value, total: Value, leads: v.Conditions = ()) -> Stage:
        """The stage for `store`. If several work items have the row, one of them `leads`."""
        attention, cell = self._attention, self.batch | {self._attention.row: row}
        if not self._is_part:
            return _ending(self._k, attention, cell, top, total)
        place = self._place(self._part, cell)
        with self._k.when(leads):
            self._k.store(self._tops, place, top)
            self._k.store(self._totals, place, total)
        address = place * attention.column.extent + attention.column
        return Stage((), (attention.column,), self._sums, address, MIXED)

    def kernels(self, most_lanes: int, schedule: str = "attention") -> list[Kernel]:
        first = self._k.finish(schedule, self._attention.origins)
        return [first, self._joining(most_lanes)] if self._is_part else [first]

    def _place(self, part: Size, cell: Mapping[Index, Size]) -> Size:
        return ravel([*cell.values(), part], [*(axis.extent for axis in cell), self._parts])

    def _joining(self, most_lanes: int) -> Kernel:
        k, attention, column = KernelBuilder(), self._attention, self._attention.column
        cell = {a: k.parallel(a.name, a.extent) for a in (*attention.batch, attention.row)}
        lanes = math.gcd(most_lanes, int(column.extent))
        at = k.parallel("columns", column.extent // lanes) * lanes
        top, total = k.variable("top", HIDDEN), k.variable("total", ZERO)
        mixed = k.variable("mixed", ZERO, lanes)
        with k.loop("part", self._parts) as part:
            k.assign(top, v.call(F.MAX, top, v.load(self._tops, self._place(part, cell))))
        with k.loop("part", self._parts) as part:
            place = self._place(part, cell)
            own = base_of(v.load(self._tops, place))
            shrink = k.variable("shrink", weight(attention, own, base_of(top)))
            k.assign(total, v.MultiplyAdd(v.load(self._totals, place), shrink, total))
            sums = v.load(self._sums, place * column.extent + at, lanes)
            k.assign(mixed, v.MultiplyAdd(sums, shrink, mixed))
        store(k, _ending(k, attention, cell, top, total), mixed, at)
        return k.finish("attention_parts", attention.origins)


def _ending(
    k: KernelBuilder, attention: Attention, cell: Mapping[Index, Size], top: Value, total: Value
) -> Stage:
    stage = attention.result.at(cell)
    value = v.replace(stage.value, {TOP: top, TOTAL: total})
    return dataclasses.replace(stage, value=hoisted(k, value, [attention.column, MIXED]))


def store(k: KernelBuilder, ending: Stage, mixed: Value, at: Size) -> None:
    """Finish a row's columns from `at` on, one for each lane of `mixed`."""
    (column,) = ending.axes
    value = v.replace(vectorise(ending.value, column, at, mixed.lanes), {MIXED: mixed})
    store_run(k, ending, value, column, at, mixed.lanes)
