"""Softmax and its relatives. Before opset 13 they treat all axes from `axis` on as one."""

from collections.abc import Callable

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import axis_of
from onnx_plaidml.ops.common.precision import rounded_once
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.ranking import arg_max
from onnx_plaidml.ops.standard.reductions import log_sum_exp_of_shifted, max_along, sum_along
from onnx_plaidml.tile import Tensor


@operator("Softmax", since=13, any_size=True)
@rounded_once
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axes = [axis_of(axis, x.rank)]
    weights = tile.exp(x - max_along(x, axes))
    return weights * (1 / sum_along(weights, axes))


@operator("LogSoftmax", since=13, any_size=True)
@rounded_once
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axes = [axis_of(axis, x.rank)]
    shifted = x - max_along(x, axes)
    return shifted - log_sum_exp_of_shifted(shifted, axes)


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = axis_of(axis, x.rank)
    if 0 in x.shape:
        return x
    positions = tile.along(tile.iota(x.shape[axis]), axis, x.rank)
    return tile.cast(tile.equal(positions, arg_max(x, axis=axis)), x.dtype)


def _register_flattening(name: str, formula: Callable[..., Tensor], any_size: bool = False) -> None:
    @operator(name, since=1, any_size=any_size)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = axis_of(axis, x.rank)
        rows = tile.reshape(x, (*x.shape[:axis], tile.product(x.shape[axis:])))
        return tile.reshape(formula(rows), x.shape)


_register_flattening("Softmax", softmax, any_size=True)
_register_flattening("LogSoftmax", log_softmax, any_size=True)
_register_flattening("Hardmax", hardmax)
