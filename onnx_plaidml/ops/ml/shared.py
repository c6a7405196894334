"""What the classical models share: rows of features, transforms of scores, and labels."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, INT64, STRING, Array, DType
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.standard.activations import sigmoid
from onnx_plaidml.ops.standard.reductions import max_along, sum_along
from onnx_plaidml.ops.standard.softmax import softmax
from onnx_plaidml.tile import Index, Tensor

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_NEARLY_ZERO = 1e-7
_WINITZKIS_CONSTANT = 0.147


def with_attributes_of(source: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """A signature is a schema, so one that ends in `**attributes` gets those that it passes on."""

    def decorate(function: Any) -> Any:
        own, others = inspect.signature(function), inspect.signature(source).parameters
        named = list(own.parameters.values())[:-1]
        function.__signature__ = own.replace(parameters=[*named, *others.values()])
        return function

    return decorate


def rows_of(x: Tensor, dtype: DType = FLOAT32) -> Tensor:
    """As [row, feature]. A vector is one row."""
    require(x.rank in (1, 2), f"X has rank {x.rank}; expected [N, C] or [C]")
    require(dtypes.is_arithmetic(x.dtype), f"X is {dtypes.name_of(x.dtype)}; expected numbers")
    return tile.cast(tile.reshape(x, (1, *x.shape)[-2:]), dtype)


def table(name: str, values: Sequence[float], rows: int, width: tile.Size) -> Array:
    count = rows * int(width)
    require(
        len(values) == count, f"{name} has {len(values)} values; expected {rows} x {int(width)}"
    )
    return np.array(values, FLOAT32).reshape(rows, int(width))


def products(x: Tensor, weights: Array) -> Tensor:
    """Of each row of `x` with each row of `weights`."""
    n, k, f = Index("n", x.shape[0]), Index("k", len(weights)), Index("f", x.shape[1])
    return tile.sum_over((n, k), x[n, f] * tile.constant(weights)[k, f])


def transformed(scores: Tensor, transform: str) -> Tensor:
    require_one_of("post_transform", transform, TRANSFORMS)
    match transform:
        case "SOFTMAX":
            return softmax(scores)
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX_ZERO":
            top, counts = max_along(scores, [1]), abs(scores) > _NEARLY_ZERO
            weights = tile.where(counts, tile.exp(scores - top), 0)
            kept = tile.where(counts, weights, scores * tile.exp(-top))
            return kept / sum_along(weights, [1])
        case "PROBIT":
            return _probit(scores)
    return scores


def regressed(scores: Tensor, transform: str) -> Tensor:
    """A single target knows only one transform."""
    require_one_of("post_transform", transform, TRANSFORMS)
    is_kept = scores.shape[1] == 1 and transform != "PROBIT"
    return scores if is_kept else transformed(scores, transform)


def both_classes(score: Tensor, transform: str, is_share: bool) -> Tensor:
    """Two columns from the second class's score, which is a share of 1 or else a margin."""
    require_one_of("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        return _probit(tile.concat([1 - score, score], 1))
    if transform == "LOGISTIC":
        return sigmoid(tile.concat([-score, score], 1))
    return tile.concat([1 - score if is_share else -score, score], 1)


def _probit(share: Tensor) -> Tensor:
    """By the approximation that onnxruntime and onnx's reference both use, good to 2e-3."""
    x = 2 * share - 1
    logarithm = tile.log((1 - x) * (1 + x))
    centre = 2 / (math.pi * _WINITZKIS_CONSTANT) + logarithm / 2
    size = tile.sqrt(tile.sqrt(centre * centre - logarithm / _WINITZKIS_CONSTANT) - centre)
    return tile.where(x < 0, -size, size) * math.sqrt(2)


def labels_of(numbers: Sequence[int], texts: Sequence[str]) -> Array:
    require(bool(numbers) != bool(texts), "it needs either numbers or strings as class labels")
    return np.array(texts, STRING) if texts else np.array(numbers, INT64)


def labelled(classes: Tensor, labels: Array) -> Tensor:
    """A label for each row's class, which is a number or a truth value."""
    numbers = tile.cast(tile.reshape(classes, classes.shape[:1]), INT64)
    return tile.take(tile.constant(labels), numbers, 0)


def with_numbered_labels(attribute: str) -> Callable[[Node], Sequence[Node]]:
    """Splits a classifier, so that only the lookup of its string labels runs on the host."""

    def parts(node: Node) -> Sequence[Node]:
        attributes = dict(node.attributes)
        texts = attributes.pop("classlabels_strings", ())
        if len(texts) < 2 or attributes.get(attribute) or not node.outputs or not node.outputs[0]:
            return [node]
        classes = f"classes\0{node.outputs[0]}"
        attributes[attribute] = tuple(range(len(texts)))
        return [
            dataclasses.replace(node, attributes=attributes, outputs=(classes, *node.outputs[1:])),
            Node(
                *(node.name, DOMAIN, "LabelEncoder", 1, (classes,), node.outputs[:1]),
                attributes={"classes_strings": texts},
            ),
        ]

    return parts
