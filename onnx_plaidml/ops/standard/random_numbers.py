"""Random tensors. With a seed, each prepared model gives the same series of results."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import FLOAT64, INT32, INT64, Array, DType
from onnx_plaidml.graph import dtype_of
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.host_values import require_data, require_floats
from onnx_plaidml.ops.registry import host_step
from onnx_plaidml.ops.registry.bounds import require_bounded, require_few_axes
from onnx_plaidml.ops.registry.streams import RandomStream


@host_step("RandomNormal", since=1, random=True)
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    stream: RandomStream,
) -> Array:
    return _normal(stream(seed), shape, dtype_of(dtype), mean, scale)


@host_step("RandomNormalLike", since=1, random=True)
def random_normal_like(
    x: Array,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    stream: RandomStream,
) -> Array:
    return _normal(stream(seed), x.shape, _type_or(dtype, x), mean, scale)


@host_step("RandomUniform", since=1, random=True)
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    stream: RandomStream,
) -> Array:
    return _uniform(stream(seed), shape, dtype_of(dtype), low, high)


@host_step("RandomUniformLike", since=1, random=True)
def random_uniform_like(
    x: Array,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    stream: RandomStream,
) -> Array:
    return _uniform(stream(seed), x.shape, _type_or(dtype, x), low, high)


@host_step("Bernoulli", since=15, random=True)
def bernoulli(
    chances: Array, *, dtype: int | None = None, seed: float | None = None, stream: RandomStream
) -> Array:
    require_floats("the input", chances)
    kind = _type_or(dtype, chances)
    require(
        dtypes.is_arithmetic(kind), f"dtype is {dtypes.name_of(kind)}; expected numbers or bool"
    )
    return np.asarray(stream(seed).random(chances.shape) < chances.astype(FLOAT64)).astype(kind)


@host_step("Multinomial", since=7, random=True)
def multinomial(
    logits: Array,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
    stream: RandomStream,
) -> Array:
    require(logits.ndim == 2, f"the input has rank {logits.ndim}; expected 2")
    require(dtype_of(dtype) in (INT32, INT64), "dtype must be int32 or int64")
    require(sample_size >= 0, f"sample_size is {sample_size}; it cannot be negative")
    require_floats("the input", logits)
    require_bounded("the result", (len(logits), sample_size), INT64)
    logits = logits.astype(FLOAT64)
    largest = logits.max(axis=1, keepdims=True, initial=-np.inf)
    require_data(np.isfinite(largest).all(), "a row has NaN, infinity, or no possible class")
    samples = np.empty((len(logits), sample_size), dtype_of(dtype))
    shares = np.exp(logits - largest).cumsum(1)
    shares /= shares[:, -1:]
    for row, bounds, draws in zip(samples, shares, stream(seed).random(samples.shape), strict=True):
        row[:] = bounds.searchsorted(draws, "right")
    return samples


def _normal(
    generator: np.random.Generator, shape: Sequence[int], dtype: DType, mean: float, scale: float
) -> Array:
    _require_result(shape, dtype)
    return np.asarray(mean + scale * generator.standard_normal(shape)).astype(dtype)


def _uniform(
    generator: np.random.Generator, shape: Sequence[int], dtype: DType, low: float, high: float
) -> Array:
    _require_result(shape, dtype)
    values = np.asarray(low + (high - low) * generator.random(shape)).astype(dtype)
    # Rounding must not reach `high`, or a comparison with a probability of 1 could fail.
    start, end = np.array([low, high]).astype(dtype)
    return np.where(values == end, np.nextafter(end, start), values)


def _require_result(shape: Sequence[int], dtype: DType) -> None:
    require(min(shape, default=0) >= 0, f"the shape {list(shape)} has a negative size")
    require(dtypes.is_float(dtype), f"the type is {dtypes.name_of(dtype)}; expected a float")
    require_few_axes(len(shape))
    require_bounded("the result", shape, FLOAT64)


def _type_or(dtype: int | None, x: Array) -> DType:
    return dtype_of(dtype) if dtype else x.dtype
