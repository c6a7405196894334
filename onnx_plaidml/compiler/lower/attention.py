"""Make one step of two products with a softmax between them, so that no score is stored.

This works on stages, where every exporter's spelling has become the same few formulas. The copies
around the products, which transpose, scale or repeat heads, become part of the step.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Sequence

import numpy as np

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import GAP, LEAST_GAP, Attention, Repeat, Stage, Step
from onnx_plaidml.compiler.ir.values import Buffer, Value, is_call
from onnx_plaidml.compiler.lower.dataflow import Dataflow, as_stored, cell_at
from onnx_plaidml.compiler.lower.elementary import normal_exp
from onnx_plaidml.compiler.lower.softmax_weights import NoMatch, head_axis, require, softmax_in
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.tile import Aggregate, Index, Size, product
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile.algebra import Quotient, coefficient
from onnx_plaidml.tile.functions import COMPARISONS, LOGIC
from onnx_plaidml.tile.integers import Poly
from onnx_plaidml.tile.sizes import estimate, unravel

_CHEAP = COMPARISONS | LOGIC | {F.ADD, F.SUB, F.MUL, F.NEG, F.ABS, F.MIN, F.MAX, F.SELECT, F.CAST}
_LONGEST_MASK = 40
"""The values in a mask's formula, which each head computes again."""


def fuse_attention(
    steps: Sequence[Step],
    ports: Collection[Buffer],
    inlines_functions: bool,
    program: Sequence[Step] | None = None,
) -> list[Step]:
    """The steps, with each attention whose scores nothing else reads as one.

    `program` holds the steps, if they are the body of a Repeat.
    """
    program = program or steps
    steps = [
        s.with_body(fuse_attention(s.body, ports, inlines_functions, program))
        if isinstance(s, Repeat)
        else s
        for s in steps
    ]
    stages = [step for step in steps if isinstance(step, Stage)]
    if not (candidates := _products_of_powers(stages)):
        return steps
    exp = normal_exp(GAP) if inlines_functions else v.call(F.EXP, GAP)
    fuser = _Fuser(stages, Dataflow(steps, program, ports), v.select(GAP > LEAST_GAP, exp, 0))
    for stage, weights in candidates:
        with contextlib.suppress(NoMatch):
            fuser.fuse(stage, weights)
    return fuser.rewritten(steps)


def _products_of_powers(stages: Sequence[Stage]) -> list[tuple[Stage, int]]:
    """A quick first look: the products, each with a factor that comes from an exponential."""
    powers: set[Buffer] = set()
    found: list[tuple[Stage, int]] = []
    has_maximum = False
    for stage in stages:
        if not (reduction := stage.reduction):
            is_power = has_maximum and any(is_call(x, F.EXP) for x in v.subvalues(stage.value))
            if is_power or not powers.isdisjoint(stage.buffers_read):
                powers.add(stage.buffer)
            continue
        has_maximum |= reduction.aggregate is Aggregate.MAX
        if len(reduction.factors) == 2 and len(reduction.axes) == 1 and reduction.dtype == FLOAT32:
            for number, factor in enumerate(reduction.factors):
                if any(load.buffer in powers for load in v.loads_in(factor)):
                    found.append((stage, number))
    return found


class _Fuser:
    def __init__(self, stages: Sequence[Stage], flow: Dataflow, power: Value) -> None:
        self._stages, self._flow, self._power = {id(stage) for stage in stages}, flow, power
        self._fused: dict[int, Attention | None] = {}
        """What becomes of a stage, by its `id`."""
        self._opened: set[Buffer] = set()

    def fuse(self, whole: Stage, number: int) -> None:
        """`number` says which factor holds the weights. Raises NoMatch."""
        assert whole.reduction
        require(id(whole) not in self._fused)
        key = Index("key", whole.reduction.axes[0].extent, is_axis=False)
        stage = whole.at({whole.reduction.axes[0]: key})
        assert stage.reduction
        weights, values = stage.reduction.factors[:: 1 - 2 * number]
        columns = [axis for axis in stage.axes if axis not in weights.indexes]
        require(len(columns) <= 1)
        found = softmax_in(stage, weights, key, self._flow)
        inside = {each.buffer for each in found.opened} & found.scores
        for buffer in inside:
            readers = self._flow.readers(buffer)
            require(readers and all(r is whole or r.buffer in inside for r in readers))

        column = head_axis("column", columns[0].extent if columns else 1, key)
        fixed: dict[Index, Size] = dict.fromkeys(columns, column)
        stage = dataclasses.replace(stage, value=found.result, reduction=None).at(fixed)
        stage = dataclasses.replace(stage, axes=(*stage.axes, *[column] * len(columns)))
        values, opened = v.substitute(values, fixed), list(found.opened)
        queries, keys, values = (
            self._through_copies(factor, (key, found.channel, column), opened)
            for factor in (found.queries, found.keys, values)
        )
        result, copy = self._forwarded(stage)
        outer, split = _with_groups([a for a in stage.axes if a != column], keys, values)
        queries, keys, values, score = (
            v.substitute(x, split) for x in (queries, keys, values, found.score)
        )
        batch = tuple(axis for axis in outer if axis in keys.indexes | values.indexes)
        rows = [axis for axis in outer if axis not in batch]
        score = self._with_masks(score, key, rows, opened)

        row = Index("query", product(axis.extent for axis in rows), is_axis=False)
        cell = dict(zip(rows, unravel(row, [axis.extent for axis in rows]), strict=True))
        origins = [o for each in (*reversed(opened), result) for o in each.origins]
        result = dataclasses.replace(
            result.at(split).at(cell),
            axes=(*batch, row, column),
            origins=tuple(dict.fromkeys(origins)),
        )
        queries, score = v.substitute(queries, cell), v.substitute(score, cell)
        queries, keys, values = (v.cast(x, FLOAT32) for x in (queries, keys, values))
        attention = Attention(
            *(batch, row, key, found.channel, column),
            *(queries, keys, values, score, self._power),
            result=result,
            own_key=_own_key(cell, key),
        )
        require(all(inside.isdisjoint(each.buffers_read) for each in attention.stages))
        self._fused |= {id(whole): attention} | ({id(copy): None} if copy else {})
        self._opened.update(each.buffer for each in opened)

    def rewritten(self, steps: Sequence[Step]) -> list[Step]:
        """Without the stages that only the fused ones needed."""
        kept: list[Step] = []
        gone = set(self._fused)
        read: set[Buffer] = set()
        for step in reversed(steps):
            if id(step) in self._fused:
                if attention := self._fused[id(step)]:
                    read.update(*(each.buffers_read for each in attention.stages))
                    kept.append(attention)
                continue
            if isinstance(step, Stage) and step.buffer in self._opened - read:
                readers = self._flow.readers(step.buffer)
                if readers is not None and gone.issuperset(map(id, readers)):
                    gone.add(id(step))
                    continue
            kept.append(step)
        return kept[::-1]

    def _through_copies(self, factor: Value, axes: Sequence[Index], opened: list[Stage]) -> Value:
        """Read the source of a copy that only moves, casts, scales or clears."""
        while len(loads := [x for x in v.loads_in(factor) if x.indexes]) == 1:
            stage = self._flow.only_reader(loads[0].buffer) and self._flow.source(loads[0])
            if not stage or id(self._flow.writers[stage.buffer]) in self._fused:
                break
            if not _is_copy(stage.value, axes) or len(v.subvalues(factor)) > _LONGEST_MASK:
                break
            opened.append(stage)
            factor = v.replace(factor, {loads[0]: stage.value})
        return factor

    def _forwarded(self, result: Stage) -> tuple[Stage, Stage | None]:
        """Store straight where a copy would put the results, and give that copy."""
        copy = self._flow.only_reader(result.buffer)
        if not copy or id(copy) not in self._stages or result.buffer not in self._flow.writers:
            return result, None
        if copy.reduction or len(copy.loads) != 1 or copy.tables:
            return result, None
        (load,), size = copy.loads, result.buffer.size
        cell = cell_at(result.address, copy.axes, load.address, size)
        if cell is None or cell_at(0, result.axes, result.address, size) is None:
            return result, None
        cell_value = v.Variable("cell", load.dtype, 1)
        moved = copy.with_loads(lambda _: cell_value).at(cell)
        value = v.replace(moved.value, {cell_value: as_stored(result.value, result.buffer)})
        origins = (*result.origins, *copy.origins)
        return Stage(origins, result.axes, copy.buffer, moved.address, value), copy

    def _with_masks(
        self, score: Value, key: Index, rows: Sequence[Index], opened: list[Stage]
    ) -> Value:
        """Compute a mask from its rows and columns, rather than store one cell for each pair."""

        def is_square(value: Value) -> bool:
            return key in value.indexes and not value.indexes.isdisjoint(rows)

        def rule(value: Value, visit: Callable[[Value], Value]) -> Value:
            if not isinstance(value, v.Load):
                return value.with_parts(visit)
            if (uniform := _uniform(value)) is not None:
                return uniform
            stage = self._flow.source(value) if is_square(value) else None
            if not stage or len(opened) > 2 * _LONGEST_MASK or not _is_cheap(stage.value):
                return value
            opened.append(stage)
            formula = visit(stage.value)
            is_light = sum(map(is_square, v.loads_in(formula))) <= 1 and _is_cheap(formula)
            return formula if is_light else value

        return v.transform(score, rule)


def _is_copy(value: Value, axes: Sequence[Index]) -> bool:
    """`axes` are the key, the channel and the column. The copy may clear whole keys."""
    while is_call(value, F.CAST, F.MUL, F.SELECT):
        varying = [part for part in value.parts if part.indexes]
        if is_call(value, F.SELECT):
            if not value.parts[0].indexes.isdisjoint(axes[1:]):
                return False
            varying = [part for part in value.parts[1:] if part.indexes]
        if len(varying) != 1:
            return False
        (value,) = varying
    return isinstance(value, v.Load) and all(
        coefficient(value.address, axis) is not None for axis in axes
    )


def _is_cheap(mask: Value) -> bool:
    parts = v.subvalues(mask)
    calls = (part for part in parts if isinstance(part, v.Call))
    return len(parts) <= _LONGEST_MASK and all(call.function in _CHEAP for call in calls)


def _uniform(load: v.Load) -> Value | None:
    """Exporters write a mask of zeros where there is none."""
    if not load.buffer.contents:
        return None
    cells = load.buffer.contents().reshape(-1)
    bits = cells.view(np.uint8).reshape(cells.size, -1)
    return v.literal(cells[0], load.dtype) if (bits == bits[0]).all() else None


def _with_groups(axes: Sequence[Index], *shared: Value) -> tuple[list[Index], dict[Index, Size]]:
    """Split an axis of heads in two, if neighbouring heads have the same keys and values."""
    addresses = (load.address for value in shared for load in v.loads_in(value))
    atoms = (atom for address in addresses if isinstance(address, Poly) for atom in address.atoms())
    for atom in sorted(atom for atom in atoms if isinstance(atom, Quotient)):
        heads, size = atom.left, atom.right
        if isinstance(heads, Index) and heads in axes and heads.extent % size == 0:
            group = Index("group", heads.extent // size, is_axis=False)
            member = Index("member", size, is_axis=False)
            split: dict[Index, Size] = {heads: group * size + member}
            if all(member not in v.substitute(value, split).indexes for value in shared):
                place = axes.index(heads)
                return [*axes[:place], group, member, *axes[place + 1 :]], split
    return list(axes), {}


def _own_key(rows: dict[Index, Size], key: Index) -> Size:
    """The queries are taken to be the last tokens, along the longest of the rows' axes."""
    if not rows:
        return key.extent - 1
    tokens = max(reversed(rows), key=lambda axis: estimate(axis.extent))
    return rows[tokens] + key.extent - tokens.extent
