"""Multiply several narrow integers at once, in a quantised product.

Its factors are int32, but hold 8-bit values less a zero point. Two of those fit in one int32, and
x86 multiplies both pairs and adds the results in one instruction. The result is exact.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.recipes import Packed
from onnx_plaidml.compiler.ir.stages import Reduction, Repeat, Stage, Step
from onnx_plaidml.compiler.ir.values import Buffer, Dot, Value
from onnx_plaidml.dtypes import INT32, DType
from onnx_plaidml.tile import Function, Index, Size, integers
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import coefficient, is_below
from onnx_plaidml.tile.sizes import estimate

_MAX_LOOKBACK = 8


def factor_bits(contraction: t.Contraction) -> float:
    """The width of a signed integer that holds all that a product multiplies, if there is one."""
    if len(contraction.reads) != 2:
        return np.inf
    largest = max(max(-low - 1, high) for low, high in map(_range, contraction.operands))
    return np.inf if largest == np.inf else int(largest).bit_length() + 1


def use_dot_products(steps: Sequence[Step], dot: Dot) -> list[Step]:
    """The steps, with `dot` in each product whose factors fit and line up."""
    return list(_Packer(dot).steps(steps))


def _range(tensor: t.Tensor, lookback: int = _MAX_LOOKBACK) -> tuple[float, float]:
    """It includes 0, which a read outside gives."""
    unknown = -np.inf, np.inf
    if not dtypes.is_integer(tensor.dtype):
        return unknown
    if isinstance(tensor, t.Constant):
        return int(tensor.array.min(initial=0)), int(tensor.array.max(initial=0))
    if tensor.dtype.itemsize == 1:
        return (-128, 127) if tensor.dtype == dtypes.INT8 else (0, 255)
    function = tensor.function if isinstance(tensor, t.Elementwise) else None
    adds = function in (Function.CAST, Function.ADD, Function.SUB) and tensor.dtype == INT32
    if not (lookback and (adds or isinstance(tensor, t.View | t.Reshape))):
        return unknown
    ranges = [_range(operand, lookback - 1) for operand in tensor.operands]
    if function is Function.SUB:
        ranges[1] = -ranges[1][1], -ranges[1][0]
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)


class _Packer:
    def __init__(self, dot: Dot) -> None:
        self._dot = dot
        self._packed: dict[tuple[Buffer, Size], Buffer] = {}

    def steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, Repeat):
                yield step.with_body(use_dot_products(step.body, self._dot))
            elif isinstance(step, Stage) and step.reduction and self._fits(step.reduction):
                yield from self._stages(step, step.reduction)
            else:
                yield step

    def _fits(self, reduction: Reduction) -> bool:
        dot = self._dot
        is_narrow = reduction.factor_bits <= 8 * dot.operand.itemsize
        return is_narrow and reduction.dtype == dot.accumulator

    def _stages(self, stage: Stage, reduction: Reduction) -> Iterator[Stage]:
        """The product, after the stages that pack those of its factors that are not constant."""
        strides = {
            axis: [self._stride(factor, axis) for factor in reduction.factors]
            for axis in reduction.axes
            if isinstance(axis.extent, int) and axis.extent % self._dot.terms == 0
        }
        usable = {axis: s for axis, s in strides.items() if 0 not in s}
        if not usable:
            yield stage
            return
        axis = min(usable, key=lambda axis: estimate(usable[axis][0]))
        group = Index(f"{axis.name}group", axis.extent // self._dot.terms, is_axis=False)
        factors = []
        for factor, stride in zip(reduction.factors, usable[axis], strict=True):
            load = _load_in(factor)
            assert load
            if (key := (load.buffer, stride)) not in self._packed:
                yield from self._pack(*key, stage)
            rest = load.address - axis * stride
            span = stride * self._dot.terms
            address = (rest // span + group) * stride + rest % span
            factors.append(v.replace(factor, {load: v.load(self._packed[key], address)}))
        axes = tuple(group if each is axis else each for each in reduction.axes)
        packed = dataclasses.replace(reduction, axes=axes, factors=tuple(factors), dot=self._dot)
        yield dataclasses.replace(stage, reduction=packed).at(
            {group: 0} if group.extent == 1 else {}
        )

    def _stride(self, factor: Value, axis: Index) -> Size:
        """Between the factor's terms along an axis; 0 unless they fill whole packed cells."""
        load = _load_in(factor)
        stride = coefficient(load.address, axis) if load else None
        if not load or stride is None or not is_below(0, stride):
            return 0
        span = stride * self._dot.terms
        is_whole = load.buffer.size % span == 0 and is_below(
            (load.address - axis * stride) % span, stride
        )
        is_guarded = factor is not load and any(
            axis in integers.indexes_in(c) for c in factor.sizes
        )
        is_known = isinstance(stride, int) or not load.buffer.contents
        return stride if is_whole and is_known and not is_guarded else 0

    def _pack(self, source: Buffer, stride: Size, reader: Stage) -> Iterator[Stage]:
        terms, size = self._dot.terms, source.size // self._dot.terms
        contents = source.contents and Packed(source.contents, int(stride), terms)
        packed = self._packed[source, stride] = Buffer(source.dtype, size, contents)
        if contents:
            return
        axes = Index("outer", size // stride, is_axis=False), Index("inner", stride, is_axis=False)
        cells = [v.load(source, (axes[0] * terms + n) * stride + axes[1]) for n in range(terms)]
        value = _side_by_side(cells, self._dot.operand)
        stage = Stage(reader.origins, axes, packed, axes[0] * stride + axes[1], value)
        yield stage.at({axis: 0 for axis in axes if axis.extent == 1})


def _load_in(factor: Value) -> v.Load | None:
    inside = factor.inside if isinstance(factor, v.Guarded) else factor
    is_zero_outside = inside is factor or factor.parts[1] is v.literal(0, factor.dtype)
    return inside if isinstance(inside, v.Load) and is_zero_outside else None


def _side_by_side(cells: Sequence[Value], operand: DType) -> Value:
    bits = 8 * operand.itemsize
    value = cells[-1]
    for cell in reversed(cells[:-1]):
        value = value << bits | cell & (1 << bits) - 1
    return value
