"""Linear models."""

from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.ml import shared
from onnx_plaidml.ops.ml.shared import DOMAIN
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.standard.ranking import arg_max
from onnx_plaidml.tile import Tensor


def _scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Tensor:
    x = shared.rows_of(x)
    scores = shared.products(x, shared.table("coefficients", coefficients, count, x.shape[1]))
    require(len(intercepts) in (0, count), f"it has {len(intercepts)} intercepts, not {count}")
    return scores + tile.constant(intercepts, FLOAT32) if intercepts else scores


@register("LinearRegressor", 1, domain=DOMAIN, any_batch=True)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    return shared.regressed(_scores(x, coefficients, intercepts, targets), post_transform)


@register(
    "LinearClassifier",
    1,
    domain=DOMAIN,
    any_batch=True,
    parts=shared.with_numbered_labels("classlabels_ints"),
)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    labels = shared.labels_of(classlabels_ints, classlabels_strings)
    count = len(intercepts) or len(coefficients) // max(1, int(shared.rows_of(x).shape[1]))
    scores = _scores(x, coefficients, intercepts, count)
    if count > 1:
        require(count == len(labels), f"it has {len(labels)} labels for {count} classes")
        best = arg_max(scores, axis=1)
        return shared.labelled(best, labels), shared.transformed(scores, post_transform)
    require(len(labels) == 2, f"it has {len(labels)} labels for one score; expected 2")
    pair = shared.both_classes(scores, post_transform, is_share=True)
    return shared.labelled(scores > 0, labels), pair
