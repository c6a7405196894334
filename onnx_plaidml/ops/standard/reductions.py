"""The Reduce family."""

import math
from collections.abc import Callable, Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import axis_of
from onnx_plaidml.ops.common.precision import as_real, widen
from onnx_plaidml.ops.common.tolerating import tolerate
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Aggregate, Function, Size, Tensor

Formula = Callable[[Tensor, Sequence[int], bool], Tensor]
"""Takes a tensor, the axes to reduce, and whether they stay. Its result may have a wider type."""


def sum_along(x: Tensor, axes: Sequence[int], keep_axes: bool = True) -> Tensor:
    return tile.reduce(Aggregate.SUM, x, axes, keep_axes)


def max_along(x: Tensor, axes: Sequence[int], keep_axes: bool = True) -> Tensor:
    return tile.reduce(Aggregate.MAX, x, axes, keep_axes)


def min_along(x: Tensor, axes: Sequence[int], keep_axes: bool = True) -> Tensor:
    return tile.reduce(Aggregate.MIN, x, axes, keep_axes)


def mean_along(x: Tensor, axes: Sequence[int], keep_axes: bool = True) -> Tensor:
    """The mean, in a type wide enough for the sum."""
    if dtypes.is_integer(x.dtype):
        x = tile.cast(x, dtypes.UINT64 if x.dtype.kind == "u" else dtypes.INT64)
    return sum_along(widen(x), axes, keep_axes) / tile.product(x.shape[axis] for axis in axes)


def _product(x: Tensor, axes: Sequence[int], keep_axes: bool) -> Tensor:
    return tile.reduce(Aggregate.PRODUCT, x, axes, keep_axes)


def _sum_of_magnitudes(x: Tensor, axes: Sequence[int], keep_axes: bool) -> Tensor:
    return sum_along(abs(x), axes, keep_axes)


def _sum_of_squares(x: Tensor, axes: Sequence[int], keep_axes: bool) -> Tensor:
    x = widen(x)
    return sum_along(x * x, axes, keep_axes)


def _length(x: Tensor, axes: Sequence[int], keep_axes: bool) -> Tensor:
    return tile.sqrt(_sum_of_squares(as_real(x), axes, keep_axes)) if axes else abs(x)


def _log_sum(x: Tensor, axes: Sequence[int], keep_axes: bool) -> Tensor:
    return tile.log(sum_along(as_real(x), axes, keep_axes))


def log_sum_exp(x: Tensor, axes: Sequence[int], keep_axes: bool) -> Tensor:
    x = as_real(x)
    peak = max_along(x, axes)
    shift = tile.where(abs(peak) < math.inf, peak, 0)
    excess = log_sum_exp_of_shifted(x - shift, axes, keep_axes)
    return excess + tile.reshape(shift, excess.shape)


def log_sum_exp_of_shifted(x: Tensor, axes: Sequence[int], keep_axes: bool = True) -> Tensor:
    """For cells whose maximum is 0. Its term of 1 is kept apart, or it would absorb tiny ones."""
    is_peak = tile.equal(x, 0)
    peaks = sum_along(tile.cast(is_peak, x.dtype), axes, keep_axes)
    others = sum_along(tile.where(is_peak, 0, tile.exp(x)), axes, keep_axes)
    return tile.apply(Function.LOG1P, others + (peaks - 1))


def _register(
    name: str, formula: Formula, axes_input_since: int = 18, any_size: bool = False
) -> None:
    @operator(name, since=axes_input_since, sizes=["axes"], any_size=any_size)
    def reduce(
        x: Tensor,
        axes: Sequence[Size] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        is_scalars_axis = not x.rank and axes and set(map(int, axes)) <= {0, -1}
        if tolerate(is_scalars_axis, "it reduces a scalar along an axis"):
            return tile.demote(formula(tile.reshape(x, [1]), [0], False), x.dtype)
        chosen = sorted({axis_of(axis, x.rank) for axis in axes or ()})
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.rank))
        return tile.demote(formula(x, chosen, bool(keepdims)), x.dtype)

    @operator(name, since=1, any_size=any_size)
    def reduce_by_attribute(x: Tensor, *, axes: Sequence[int] = (), keepdims: int = 1) -> Tensor:
        return reduce(x, axes, keepdims=keepdims)


_register("ReduceSum", sum_along, axes_input_since=13, any_size=True)
_register("ReduceMax", max_along, any_size=True)
_register("ReduceMin", min_along, any_size=True)
_register("ReduceMean", mean_along, any_size=True)
_register("ReduceProd", _product, any_size=True)
_register("ReduceL1", _sum_of_magnitudes)
_register("ReduceL2", _length, any_size=True)
_register("ReduceSumSquare", _sum_of_squares)
_register("ReduceLogSum", _log_sum)
_register("ReduceLogSumExp", log_sum_exp)
