"""BatchNormalization, for inference and for training."""

from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import require, require_shape
from onnx_plaidml.ops.common.precision import require_float, widen
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.standard.reductions import mean_along
from onnx_plaidml.tile import Tensor

EPSILON = 9.999999747378752e-06
_MOMENTUM = 0.8999999761581421


@register("BatchNormalization", since=14, any_batch=True)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = _MOMENTUM,
    training_mode: int = 0,
) -> list[Tensor]:
    parameters = _fitted(x, [scale, bias, mean, variance], x.shape[1:2] or (1,))
    if not training_mode:
        return [_infer(x, parameters, epsilon)]
    y, *statistics = _train(x, parameters, epsilon, momentum)
    return [y, *(_like(statistic, mean) for statistic in statistics[:2])]


@register("BatchNormalization", since=1, any_batch=True)
def batch_normalization_by_outputs(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    is_test: int = 0,
    momentum: float = _MOMENTUM,
    spatial: int = 1,
    output_count: int = 1,
) -> list[Tensor]:
    """These versions train if the node has outputs for the statistics."""
    # Converters write spatial=0 beside parameters for each channel, too.
    shape = x.shape[1:] if not spatial and scale.rank > 1 else x.shape[1:2] or (1,)
    parameters = _fitted(x, [scale, bias, mean, variance], shape)
    if is_test or output_count == 1:
        return [_infer(x, parameters, epsilon), mean, variance, mean, variance]
    y, *statistics = _train(x, parameters, epsilon, momentum)
    return [y, *(_like(statistic, mean) for statistic in statistics)]


def _fitted(x: Tensor, parameters: Sequence[Tensor], shape: tile.Shape) -> list[Tensor]:
    """The parameters, in the type of the computation and shaped to broadcast against `x`."""
    require_float(x)
    require(x.rank >= 1, "the input is a scalar")
    for name, parameter in zip(("scale", "B", "mean", "var"), parameters, strict=True):
        require_shape(name, parameter, shape)
    spread = (*shape, *[1] * (x.rank - 1 - len(shape)))
    return [tile.reshape(tile.cast(p, dtypes.widened(x.dtype)), spread) for p in parameters]


def _infer(x: Tensor, parameters: Sequence[Tensor], epsilon: float) -> Tensor:
    scale, bias, mean, variance = parameters
    factor = scale / tile.sqrt(variance + epsilon)
    return tile.demote(widen(x) * factor + (bias - mean * factor), x.dtype)


def _train(
    x: Tensor, parameters: Sequence[Tensor], epsilon: float, momentum: float
) -> list[Tensor]:
    """The result, the running mean and variance, and this batch's mean and variance."""
    scale, bias, old_mean, old_variance = parameters
    axes = [0, *(axis for axis in range(1, x.rank) if scale.shape[axis - 1] == 1)]
    mean = mean_along(x, axes)
    centred = widen(x) - mean
    variance = mean_along(centred * centred, axes)
    return [
        tile.demote(centred * (scale / tile.sqrt(variance + epsilon)) + bias, x.dtype),
        old_mean * momentum + mean * (1 - momentum),
        old_variance * momentum + variance * (1 - momentum),
        mean,
        variance,
    ]


def _like(statistic: Tensor, model: Tensor) -> Tensor:
    return tile.demote(tile.reshape(statistic, model.shape), model.dtype)
