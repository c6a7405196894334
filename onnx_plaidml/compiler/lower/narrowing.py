"""Keep the float32 operands of products and convolutions as float16, for those who ask.

That halves most of a network's memory traffic and lets a GPU multiply in 16 bits. Sums, the
formulas between products, statistics and masks keep their float32 range and digits.
"""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.decodings import reads_codes
from onnx_plaidml.compiler.ir.recipes import Converted
from onnx_plaidml.compiler.ir.stages import Attention, Stage, Step, stages_in
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.dtypes import FLOAT16, FLOAT32
from onnx_plaidml.tile import product
from onnx_plaidml.tile.sizes import estimate

_FEWEST_TERMS = 9
"""Shorter sums are interpolations and geometry, which need their digits."""


def narrow_operands(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """The steps on float16 buffers where that pays. The buffers in `kept` stay as they are."""
    plain = [step for step in steps if isinstance(step, Stage | Attention)]
    others = stages_in([step for step in steps if not isinstance(step, Stage | Attention)])
    stages = list(stages_in(plain))
    fixed = set(kept).union(
        *(stage.tables for stage in stages), *({s.buffer, *s.buffers_read} for s in others)
    )
    operands = {load.buffer for stage in stages for load in _operands(stage)}
    narrow = {buffer: _narrowed(buffer) for buffer in operands - fixed if _fits(buffer)}

    def changed(step: Step) -> Step:
        if isinstance(step, Attention):
            return _attention_on(step, narrow)
        return _on(step, narrow) if isinstance(step, Stage) else step

    return list(map(changed, steps))


def _operands(stage: Stage) -> list[v.Load]:
    reduction = stage.reduction
    if not reduction or len(reduction.factors) < 2 or any(map(reads_codes, reduction.factors)):
        return []
    if estimate(product(axis.extent for axis in reduction.axes)) < _FEWEST_TERMS:
        return []
    return v.loads_in(*reduction.factors)


def _fits(buffer: Buffer) -> bool:
    if buffer.dtype != FLOAT32 or not buffer.contents:
        return buffer.dtype == FLOAT32
    limits = np.finfo(FLOAT16)
    return bool(limits.smallest_normal <= np.abs(buffer.contents()).max() <= limits.max)


def _narrowed(buffer: Buffer) -> Buffer:
    contents = buffer.contents
    return Buffer(FLOAT16, buffer.size, contents and Converted(contents, FLOAT16))


def _widened(load: v.Load, narrow: dict[Buffer, Buffer]) -> Value:
    return v.cast(v.load(narrow.get(load.buffer, load.buffer), load.address), load.dtype)


def _attention_on(attention: Attention, narrow: dict[Buffer, Buffer]) -> Attention:
    loads: dict[Value, Value] = {x: _widened(x, narrow) for s in attention.stages for x in s.loads}
    changed, old = attention.with_values(lambda x: v.replace(x, loads)), attention.result.buffer
    result = dataclasses.replace(changed.result, buffer=narrow.get(old, old))
    return dataclasses.replace(changed, result=result)


def _on(stage: Stage, narrow: dict[Buffer, Buffer]) -> Stage:
    changed = stage.with_loads(lambda load: _widened(load, narrow))
    changed = dataclasses.replace(changed, buffer=narrow.get(stage.buffer, stage.buffer))
    if not _operands(stage):
        return changed
    assert stage.reduction and changed.reduction
    factors = tuple(map(_unwidened, changed.reduction.factors))
    reduction = dataclasses.replace(changed.reduction, factors=factors)
    old = stage.reduction.result
    value = v.replace(changed.value, {old: v.cast(reduction.result, old.dtype)})
    return dataclasses.replace(changed, value=value, reduction=reduction)


def _unwidened(factor: Value) -> Value:
    """A factor as the plain float16 read that schedules recognise, if it is one."""
    if isinstance(factor, v.Guarded) and factor.outside is v.literal(0, FLOAT32):
        inside = _unwidened(factor.inside)
        return v.guarded(factor.conditions, inside, v.literal(0, inside.dtype))
    source = factor.parts[0] if factor.parts else factor
    is_read = isinstance(source, v.Load) and source.dtype == FLOAT16
    return source if is_read and factor is v.cast(source, FLOAT32) else factor
