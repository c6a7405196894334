"""How a formula walks through memory. Neighbouring work items should read neighbouring cells."""

import math
from collections.abc import Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.vectors import is_contiguous
from onnx_plaidml.dtypes import BOOL, is_integer
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile import Index, Size, product
from onnx_plaidml.tile.algebra import coefficient, proves_nonnegative
from onnx_plaidml.tile.sizes import estimate, unravel

LANES = 4
"""The cells in the widest load that GPUs have."""


def flattened(name: str, axes: Sequence[Index]) -> tuple[Index, dict[Index, Size]]:
    """One index that counts through all of `axes`, and their positions in terms of it."""
    shape = [axis.extent for axis in axes]
    flat = Index(name, product(shape), is_axis=False)
    return flat, dict(zip(axes, unravel(flat, shape), strict=True))


def count_of(axes: Sequence[Index]) -> int:
    return max(1, math.prod(estimate(axis.extent) for axis in axes))


def stride_along(values: Sequence[Value], axes: Sequence[Index]) -> float:
    """How far a step along the last of `axes` moves the read that touches the most cells."""
    loads = v.loads_in(*values)
    if not loads or not axes:
        return math.inf
    largest = max(loads, key=lambda load: count_of(list(load.indexes)))
    if axes[-1] not in largest.indexes:
        return math.inf
    step = coefficient(largest.address, axes[-1])
    return math.inf if step is None else abs(estimate(step))


def lanes_along(values: Sequence[Value], axis: Index, most: int = LANES) -> int:
    """The widest vectors that cover `axis` exactly and are loaded whole."""
    if not all(map(suits_vectors, values)):
        return 1
    for lanes in (4, 2):
        divides = lanes <= most and axis.extent % lanes == 0
        if divides and all(is_contiguous(value, axis, lanes) for value in values):
            return lanes
    return 1


def suits_vectors(value: Value) -> bool:
    """Not so where truth values become numbers, as they do inside an integer division.

    A GPU loses little by that, and Oclgrind, which proves these schedules, gets such vectors wrong.
    """
    return value.dtype != BOOL and not any(
        (call.function in (F.CAST, F.BITCAST) and call.parts[0].dtype == BOOL)
        or (call.function in (F.DIV, F.REM) and is_integer(call.dtype))
        for call in v.subvalues(value)
        if isinstance(call, v.Call)
    )


def below(position: Size, limit: Size) -> v.Conditions:
    """The condition `position < limit`, which is empty if that always holds."""
    return () if proves_nonnegative(limit - 1 - position) else (limit - 1 - position,)


def power_above(number: float) -> int:
    """The least power of two that is at least `number`."""
    return 1 << max(0, math.ceil(number) - 1).bit_length()
