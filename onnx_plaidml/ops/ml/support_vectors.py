"""Support vector machines."""

from collections.abc import Sequence

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import BOOL, FLOAT32, Array
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.powers import power
from onnx_plaidml.ops.ml import shared
from onnx_plaidml.ops.ml.shared import DOMAIN
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.standard.activations import sigmoid
from onnx_plaidml.ops.standard.ranking import arg_max
from onnx_plaidml.ops.standard.reductions import max_along, sum_along
from onnx_plaidml.tile import Index, Tensor

_LEAST_SHARE = 1e-7
_MOST_SWEEPS = 100
_TOLERANCE = 0.005


def _kernels(x: Tensor, vectors: Array, kind: str, parameters: Sequence[float]) -> Tensor:
    require_one_of("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    require(len(parameters) in (0, 3), "kernel_params must be gamma, coef0 and degree")
    gamma, offset, degree = parameters or (0, 0, 0)
    if kind == "RBF":  # by products, the distance of close points would lose its digits
        gaps = tile.reshape(x, (x.shape[0], 1, x.shape[1])) - tile.constant(vectors)
        return tile.exp(tile.reduce(tile.Aggregate.SUM, gaps * gaps, [2], False) * -gamma)
    products = shared.products(x, vectors)
    if kind == "LINEAR":
        return products
    base = products * gamma + offset
    return tile.tanh(base) if kind == "SIGMOID" else power(base, tile.constant(degree, FLOAT32))


@register("SVMRegressor", 1, domain=DOMAIN, any_batch=True)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    rho: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> Tensor:
    """onnxruntime applies no `post_transform` here."""
    x = shared.rows_of(x)
    require(rho, "rho is empty")
    if n_supports > 0:
        vectors = shared.table("support_vectors", support_vectors, n_supports, x.shape[1])
        x = _kernels(x, vectors, kernel_type, kernel_params)
    scores = shared.products(x, shared.table("coefficients", coefficients, 1, x.shape[1])) + rho[0]
    return tile.cast(scores > 0, FLOAT32) * 2 - 1 if one_class else scores


@register(
    "SVMClassifier",
    1,
    domain=DOMAIN,
    any_batch=True,
    parts=shared.with_numbered_labels("classlabels_ints"),
)
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    rho: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Tensor, Tensor]:
    x, labels = shared.rows_of(x), shared.labels_of(classlabels_ints, classlabels_strings)
    classes, count = len(labels), sum(vectors_per_class)
    require(rho, "rho is empty")
    if not count:
        scores = shared.products(x, shared.table("coefficients", coefficients, classes, x.shape[1]))
        scores += rho[0]
        best = arg_max(scores, axis=1)
        if classes == 2 and not prob_a:
            top = max_along(scores, [1])
            best = tile.where(top >= 0.5 if min(coefficients) >= 0 else top > 0, 1, best)
        return shared.labelled(best, labels), shared.regressed(scores, post_transform)

    fits = len(vectors_per_class) == classes > 1 and min(vectors_per_class) >= 0
    require(fits, f"vectors_per_class does not fit {classes} classes")
    first, second = np.triu_indices(classes, 1)
    require(len(rho) == len(first), f"rho has {len(rho)} values; expected {len(first)}")
    vectors = shared.table("support_vectors", support_vectors, count, x.shape[1])
    own = shared.table("coefficients", coefficients, classes - 1, count)
    owner = np.repeat(np.arange(classes), vectors_per_class)
    weights = own[second - 1] * (owner == first[:, None]) + own[first] * (owner == second[:, None])
    # A pair's two classes weigh against each other. Taken in turn, they keep its sum small.
    order = np.argsort(np.concatenate([np.arange(0.5, n) / n for n in vectors_per_class]))
    kernels = _kernels(x, vectors[order], kernel_type, kernel_params)
    margins = shared.products(kernels, weights[:, order])
    margins += tile.constant(rho, FLOAT32)
    for_first, for_second = (np.eye(classes, dtype=FLOAT32)[:, n] for n in (first, second))
    votes = shared.products(tile.cast(margins > 0, FLOAT32), for_first - for_second)
    label = shared.labelled(arg_max(votes + tile.constant(for_second.sum(1)), axis=1), labels)
    if prob_a or prob_b:
        require(len(prob_a) == len(prob_b) == len(rho), "prob_a and prob_b must be as long as rho")
        odds = margins * tile.constant(prob_a, FLOAT32) + tile.constant(prob_b, FLOAT32)
        wins = tile.clamp(1 - sigmoid(odds), _LEAST_SHARE, 1 - _LEAST_SHARE)
        return label, shared.transformed(_coupled(wins, classes), post_transform)
    if classes == 2:
        return label, shared.both_classes(margins, post_transform, post_transform != "NONE")
    return label, shared.transformed(margins, post_transform)


def _coupled(wins: Tensor, classes: int) -> Tensor:
    """Each class's probability from those of the pairs, by the iteration of Wu, Lin and Weng.

    It stops as early as libsvm's, since the limit differs from that in the third digit.
    """
    pair, (first, second) = np.zeros((classes, classes), np.int64), np.triu_indices(classes, 1)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    above, diagonal = np.triu(np.ones_like(pair, BOOL), 1), np.eye(classes, dtype=BOOL)
    shares = tile.take(wins, tile.constant(pair), 1)
    losses = tile.where(tile.constant(above), 1 - shares, shares)
    losses = tile.where(tile.constant(diagonal), 0, losses)
    own = tile.reduce(tile.Aggregate.SUM, losses * losses, [2], False)
    own_by_rows = tile.reshape(own, (*own.shape, 1))
    matrix = tile.where(tile.constant(diagonal), own_by_rows, -shares * (1 - shares))
    n, i, j = Index("n", wins.shape[0]), Index("i", classes), Index("j", classes)

    def advance(step: Tensor, p: Tensor, is_done: Tensor) -> tile.Trip:
        turn = tile.apply(tile.Function.REM, step, classes)
        slopes = tile.sum_over((n, i), matrix[n, i, j] * p[n, j])
        gaps = sum_along(p * slopes, [1]) - slopes
        is_done |= tile.equal(turn, 0) & ~(max_along(abs(gaps), [1]) >= _TOLERANCE / classes)
        changes = tile.where(tile.equal(tile.iota(classes), turn), gaps / own, 0)
        p = tile.where(is_done, p, (p + changes) / (1 + sum_along(changes, [1])))
        return tile.Trip(
            [p, is_done], verdict=tile.reduce(tile.Aggregate.MAX, ~is_done, [0, 1], False)
        )

    start = tile.full(own.shape, 1 / classes, FLOAT32), tile.zeros((own.shape[0], 1), BOOL)
    return tile.repeat(_MOST_SWEEPS * classes, start, advance).states[0]
