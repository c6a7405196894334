"""Operators that prepare numeric features."""

import math
from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, FLOAT64, DType
from onnx_plaidml.ops.common.checks import as_indices, require, require_one_of
from onnx_plaidml.ops.ml.shared import DOMAIN
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.standard.reductions import max_along, sum_along
from onnx_plaidml.tile import Tensor


def _per_feature(name: str, values: Sequence[float], x: Tensor, dtype: DType) -> Tensor:
    if len(values) == 1:
        return tile.constant(values[0], dtype)
    fits = x.rank and tile.same(x.shape[-1], len(values))
    require(fits, f"{name} has {len(values)} values; expected 1, or one for each feature")
    return tile.constant(values, dtype)


@register("Scaler", 1, domain=DOMAIN, any_batch=True)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = x if x.dtype == FLOAT64 else tile.cast(x, FLOAT32)
    centred = x - _per_feature("offset", offset, x, x.dtype)
    return tile.cast(centred * _per_feature("scale", scale, x, x.dtype), FLOAT32)


@register("Imputer", 1, domain=DOMAIN, any_batch=True)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    is_float = dtypes.is_float(x.dtype)
    name = "imputed_value_floats" if is_float else "imputed_value_int64s"
    values = imputed_value_floats if is_float else imputed_value_int64s
    replaced = replaced_value_float if is_float else replaced_value_int64
    is_missing = tile.is_nan(x) if math.isnan(replaced) else tile.equal(x, replaced)
    return tile.where(is_missing, _per_feature(name, values, x, x.dtype), x)


@register("Normalizer", 1, domain=DOMAIN, any_batch=True)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require_one_of("norm", norm, ("MAX", "L1", "L2"))
    require(x.rank in (1, 2), f"X has rank {x.rank}; expected [N, C] or [C]")
    x, axes = tile.cast(x, FLOAT32), [x.rank - 1]
    if norm == "MAX":
        size = max_along(tile.where(tile.is_nan(x), -math.inf, x), axes)
    else:
        size = sum_along(abs(x), axes) if norm == "L1" else tile.sqrt(sum_along(x * x, axes))
    return x / tile.where(tile.equal(size, 0), 1, size)


@register("Binarizer", 1, domain=DOMAIN, any_size=True)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    if not dtypes.is_float(x.dtype):
        return tile.cast(tile.cast(x, FLOAT32) > threshold, x.dtype)
    return tile.cast(tile.checked(x, tile.is_nan(x), "X holds a NaN") > threshold, x.dtype)


@register("FeatureVectorizer", 1, domain=DOMAIN, any_batch=True)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    """Each input is cut, or filled with zeros, to its stated width."""
    require(
        len(inputs) == len(inputdimensions) > 0, "inputdimensions needs one size for each input"
    )
    pieces = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = x.shape[0] if x.rank > 1 else 1
        x = tile.reshape(tile.cast(x, FLOAT32), (rows, tile.product(x.shape[x.rank > 1 :])))
        cell = tile.indexes("i", (rows, width))
        pieces.append(tile.view(cell, x[cell], fill=0))
    return tile.concat(pieces, 1)


@register("ArrayFeatureExtractor", 1, domain=DOMAIN, any_size=True)
def array_feature_extractor(x: Tensor, y: Tensor) -> Tensor:
    """A vector gives one row."""
    require(x.rank, "X is a scalar")
    places = tile.reshape(as_indices("Y", y), (y.size,))
    is_outside = (places < 0) | (places >= x.shape[-1])
    places = tile.checked(places, is_outside, "an index is out of range")
    x = tile.reshape(x, (1, *x.shape)) if x.rank == 1 else x
    return tile.take(x, places, x.rank - 1)
