"""Multiply the codes of a quantised product, and apply its zero points and scales to the sums.

    sum((a - y) * (w - z)) = sum(a * w) - y * sum(w) - z * sum(a - y)

The first sum is of plain bytes, which processors and matrix units have instructions for. It is
exact, and so are the corrections, which wrap as int32 does.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import is_constant, stored, tabulated
from onnx_plaidml.compiler.ir.decodings import (
    BYTES,
    Affine,
    actual_extremes,
    affine,
    extremes,
    is_zero,
    plus,
    reads_codes,
)
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT32, INT8, INT32
from onnx_plaidml.tile import Aggregate, Index, product


def data_and_weights(stage: Stage) -> tuple[Value, Value] | None:
    """The factors of a product, if only the second varies along the stage's last axis."""
    reduction = stage.reduction
    if not (reduction and len(reduction.factors) == 2 and reduction.axes and stage.axes):
        return None
    column = stage.axes[-1]
    data, weights = sorted(reduction.factors, key=lambda factor: column in factor.indexes)
    return (data, weights) if column in weights.indexes - data.indexes else None


def as_integers(
    stage: Stage, writers: Mapping[Buffer, Stage], target: Target
) -> list[Stage] | None:
    """The product of bytes, after the stages that sum what is not constant."""
    factors = data_and_weights(stage)
    assert stage.reduction and factors
    depth = stage.reduction.axes
    terms = product(axis.extent for axis in depth)
    if not (a := _form(factors[0], depth)) or not (w := _form(factors[1], depth)):
        return None
    if not isinstance(terms, int):
        return None
    if a.dtype == FLOAT32 and terms * _reach(a, writers) * _reach(w, writers) >= 2**31:
        return None  # the sum could wrap, which one of floats must not
    a, w = a.with_codes_as(target.rewrites.dot_operand), w.with_codes_as(INT8)
    wide = v.cast(a.codes, INT32), v.cast(w.codes, INT32)
    reduction = Reduction(Aggregate.SUM, depth, wide)
    result, before = reduction.result, []
    for zero, summed in ((a.zero, wide[1]), (w.zero, a.centred)):
        if not _vanishes(zero, stage.axes):
            sums, stages = stored(summed, _used(summed, stage.axes), stage.origins, depth)
            result -= _folded(sums * zero, stage.axes)
            before += stages
    result = v.cast(result, a.dtype)
    if scales := [form.scale for form in (a, w) if form.scale]:
        result *= _folded(scales[0] * scales[1] if scales[1:] else scales[0], stage.axes)
    value = v.replace(stage.value, {stage.reduction.result: result})
    return [*before, dataclasses.replace(stage, value=value, reduction=reduction)]


def with_plain_weights(stage: Stage, target: Target) -> Stage:
    """Weights are decoded once if they are few, as depthwise ones are, or get transformed."""
    reduction = stage.reduction
    if not reduction or len(reduction.factors) < 2:
        return stage
    is_3x3 = len(reduction.axes) == 3 and [i.extent for i in reduction.axes].count(3) == 2
    has_winograd = target.is_cpu and target.options.winograd
    if data_and_weights(stage) and not (is_3x3 and has_winograd):
        return stage

    def plain(factor: Value) -> Value:
        axes = _used(factor, (*reduction.axes, *stage.axes))
        is_coded = reads_codes(factor) and not isinstance(factor, v.Load)
        is_shared = len(axes) < len(reduction.axes) + len(stage.axes)
        return (is_coded and is_shared and tabulated(factor, axes)) or factor

    factors = tuple(map(plain, reduction.factors))
    return dataclasses.replace(stage, reduction=dataclasses.replace(reduction, factors=factors))


def _form(factor: Value, depth: Sequence[Index]) -> Affine | None:
    form = affine(factor) or _as_codes(factor)
    is_uniform = form and all(p.indexes.isdisjoint(depth) for p in form.parameters)
    return form if is_uniform else None


def _reach(form: Affine, writers: Mapping[Buffer, Stage]) -> int:
    """No code is further from its zero point, which plain arithmetic may put anywhere."""

    def of_load(load: v.Load) -> tuple[int, int]:
        if load.dtype in BYTES:  # looking through the weights would take long
            return extremes(load)
        writer = writers.get(load.buffer)  # one level is enough for a zero point's stored cast
        return extremes(writer.value) if writer else actual_extremes(load)

    low, high = extremes(form.centred, of_load)
    return max(-low, high, 255)


def _as_codes(factor: Value) -> Affine | None:
    """Constant integers that lie so close together that bytes can hold them."""
    if not (isinstance(factor, v.Load) and factor.dtype == INT32 and factor.buffer.contents):
        return None
    low, high = actual_extremes(factor)
    if high - low > 255 or max(-low, high) > 255:
        return None
    shift = min(0, low + 128) + max(0, high - 127)
    return Affine(v.cast(plus(factor, -shift), INT8), v.literal(-shift, INT32), None, INT32)


def _vanishes(zero: Value, axes: Sequence[Index]) -> bool:
    table = None if isinstance(zero, v.Literal) else tabulated(zero, _used(zero, axes))
    return actual_extremes(table) == (0, 0) if table else is_zero(zero)


def _folded(value: Value, axes: Sequence[Index]) -> Value:
    """One table for a formula of constants, unless it varies with both rows and columns."""
    used = _used(value, axes)
    is_small = any(x.indexes == {*used} for x in v.loads_in(value))
    return (value.parts and is_small and is_constant(value) and tabulated(value, used)) or value


def _used(value: Value, axes: Sequence[Index]) -> list[Index]:
    return [axis for axis in axes if axis in value.indexes]
