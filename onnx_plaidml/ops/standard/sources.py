"""Operators whose result comes from attributes and sizes, and from no run-time data."""

import math
from typing import Any

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array
from onnx_plaidml.ops.common.checks import only, require
from onnx_plaidml.ops.registry import Numbers, operator, register
from onnx_plaidml.tile import Shape, Size, Tensor
from onnx_plaidml.tile.functions import common_type


@operator("Constant", since=1, any_size=True)
def constant(
    *,
    sparse_value: Array | None = None,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Tensor:
    forms = [
        (sparse_value, None),
        (value, None),
        (value_float, FLOAT32),
        (value_floats, FLOAT32),
        (value_int, INT64),
        (value_ints, INT64),
        (value_string, STRING),
        (value_strings, STRING),
    ]
    given = [form for form in forms if form[0] is not None]
    require(len(given) == 1, f"it has {len(given)} value attributes; expected exactly one")
    return tile.constant(*given[0])


@operator("ConstantOfShape", since=9, sizes=["shape"], any_size=True)
def constant_of_shape(shape: Shape, *, value: Array | None = None) -> Tensor:
    value = np.zeros((), FLOAT32) if value is None else value
    require(value.size == 1, f"value has {value.size} elements; expected one")
    return tile.full(shape, tile.constant(value.reshape(())), value.dtype)


@operator("Shape", since=1, shapes=["x"], any_size=True)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return tile.size_tensor(x.shape[start:end])


@operator("Size", since=1, shapes=["x"], any_size=True)
def size_of(x: Tensor) -> Tensor:
    return tile.size_tensor([x.size], ())


@register("Range", since=11, numbers=["start", "limit", "delta"], any_size=True)
def range_(start: Numbers, limit: Numbers, delta: Numbers, *, stash_type: int = 1) -> Tensor:
    """Each cell is rounded once, from a type at least as wide as any `stash_type`."""
    bounds = (start, limit, delta)
    dtype = common_type([bound.dtype for bound in bounds])
    require(dtype != dtypes.BOOL, "the inputs are bool; expected numbers")
    first, end, step = (only("an input", bound.values) for bound in bounds)
    require(step, "delta is 0")
    if any(isinstance(number, float) and number % 1 != 0 for number in (first, end, step)):
        count: Size = _steps_between(first, end, step, dtype)
    else:
        a, b, c = (int(n) if isinstance(n, float) else n for n in (first, end, step))
        count = tile.ceil_divide(max(b - a if c > 0 else a - b, 0), abs(c))
    wide = INT64 if dtypes.is_integer(dtype) else FLOAT64
    return tile.cast(tile.iota(count, wide) * step + first, dtype)


def _steps_between(first: Any, end: Any, step: Any, dtype: dtypes.DType) -> int:
    # As in onnxruntime, the distance is rounded to the type and the quotient is not.
    distance = float(np.asarray(float(end) - float(first)).astype(dtypes.widened(dtype)))
    steps = distance / float(step)
    require(math.isfinite(steps), "the range has no finite length")
    return max(math.ceil(steps), 0)
