"""Classification losses."""

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import (
    as_indices,
    require_channels,
    require_one_of,
    require_shape,
)
from onnx_plaidml.ops.common.precision import require_float, rounded_once, widen
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.reductions import sum_along
from onnx_plaidml.ops.standard.softmax import log_softmax
from onnx_plaidml.tile import Tensor


@operator("NegativeLogLikelihoodLoss", since=12)
@rounded_once
def negative_log_likelihood(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    require_one_of("reduction", reduction, ("none", "sum", "mean"))
    require_channels(x)
    labels = as_indices("the target", labels)
    require_shape("the target", labels, (x.shape[0], *x.shape[2:]))
    cell = tile.indexes("i", labels.shape)
    loss = -tile.gather(cell, x, (cell[0], labels[cell], *cell[1:]))
    weight = tile.full(labels.shape, 1, x.dtype)
    if weights is not None:
        require_shape("the weight", weights, x.shape[1:2])
        weight = tile.take(weights, labels, 0)
        loss = loss * weight
    unknown = (labels < 0) | (labels >= x.shape[1])
    if ignore_index is not None:
        counts = ~tile.equal(tile.cast(labels, dtypes.INT64), ignore_index)
        loss, weight = tile.where(counts, loss, 0), tile.where(counts, weight, 0)
        unknown = unknown & counts
    loss = tile.checked(loss, unknown, "a label is not one of the classes")
    if reduction == "none":
        return loss
    total = sum_along(loss, range(loss.rank), keep_axes=False)
    return total if reduction == "sum" else total / sum_along(weight, range(loss.rank), False)


@operator("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    require_float(scores)
    log_probabilities = log_softmax(widen(scores), axis=1)
    loss = negative_log_likelihood(
        log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return tile.demote(loss, scores.dtype), tile.demote(log_probabilities, scores.dtype)
