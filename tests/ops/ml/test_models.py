"""Linear models and support vector machines against onnxruntime."""

import numpy as np
import pytest

from tests.support import assert_like_oracle, random

X, ML = random(30, 5), {"domain": "ai.onnx.ml"}
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def floats(count, seed=0):
    return random(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 3])
def test_linear_regressors(transform, targets):
    weights = {"coefficients": floats(5 * targets), "intercepts": floats(targets)}
    assert_like_oracle(
        "LinearRegressor", [X], 1, targets=targets, post_transform=transform, **weights, **ML
    )


def test_probit_is_onnxruntimes_approximation():
    x, weights = np.linspace(0.01, 0.99, 12, dtype=np.float32)[:, None], {"coefficients": [1.0]}
    assert_like_oracle("LinearRegressor", [x], 1, post_transform="PROBIT", **weights, **ML)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("scores, labels", [(1, [4, 2]), (2, ["n", "y"]), (3, [3, 1, 2])])
@pytest.mark.parametrize("x", [X, X[0], (X * 3).astype(np.int64)], ids=["rows", "vector", "int"])
def test_linear_classifiers(transform, scores, labels, x):
    attributes = {"coefficients": floats(5 * scores), "intercepts": floats(scores)}
    attributes[f"classlabels_{'strings' if isinstance(labels[0], str) else 'ints'}"] = labels
    assert_like_oracle(
        "LinearClassifier", [x], 1, outputs=2, post_transform=transform, **attributes, **ML
    )


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("supports, one_class", [(0, 0), (7, 0), (7, 1)])
def test_support_vector_regressors(kernel, supports, one_class):
    attributes = {"kernel_type": kernel, "kernel_params": [0.2, 0.1, 3.0], "rho": [0.1]}
    attributes |= {"support_vectors": floats(35)} if supports else {}
    attributes |= {"coefficients": floats(supports or 5), "n_supports": supports}
    assert_like_oracle("SVMRegressor", [X], 1, one_class=one_class, **attributes, **ML)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("form", ["margins", "logistic", "probabilities", "linear"])
def test_support_vector_classifiers(engine, classes, form):
    counts, pairs = [3, 2, 4, 1][:classes], classes * (classes - 1) // 2
    attributes = {
        "classlabels_strings": list("dcba")[:classes],
        "kernel_type": "RBF",
        "kernel_params": [0.1, 0.0, 3.0],
        "rho": (random(pairs) / 9).tolist(),
        "post_transform": "LOGISTIC" if form == "logistic" else "NONE",
        "coefficients": floats(classes * 5 if form == "linear" else (classes - 1) * sum(counts)),
    }
    if form != "linear":
        attributes |= {"vectors_per_class": counts, "support_vectors": floats(sum(counts) * 5, 1)}
    if form == "probabilities":
        attributes |= {"prob_a": floats(pairs, 2), "prob_b": floats(pairs, 3)}
    assert_like_oracle("SVMClassifier", [X], 1, engine=engine, outputs=2, **attributes, **ML)
