"""Operators on maps, which are dicts on the host."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import FLOAT32, INT64, STRING, Array
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph.maps import Map
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.host_values import require_data
from onnx_plaidml.ops.ml.shared import DOMAIN, labels_of
from onnx_plaidml.ops.registry import host_step

_CASTS = {"TO_FLOAT": (FLOAT32, 0), "TO_INT64": (INT64, 0), "TO_STRING": (STRING, "0.f")}
"""Each with what fills the gaps of a sparse map."""


@host_step("ZipMap", 1, domain=DOMAIN)
def zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = labels_of(classlabels_int64s, classlabels_strings)
    fits = x.ndim and x.size == len(labels) * (len(x) if x.ndim > 1 else 1)
    require(fits, f"X is {list(x.shape)}; expected rows of {len(labels)} values")
    order = np.argsort(labels, kind="stable")
    keys, rows = labels[order].tolist(), x.reshape(-1, len(labels))[:, order].tolist()
    return list(map(dict, map(zip, itertools.repeat(keys), rows)))


@host_step("DictVectorizer", 1, domain=DOMAIN)
def dict_vectorizer(
    x: Map, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Array:
    require(bool(int64_vocabulary) != bool(string_vocabulary), "it needs exactly one vocabulary")
    absent = itertools.repeat("" if x.dtype == STRING else 0)
    return np.array([list(map(x.get, int64_vocabulary or string_vocabulary, absent))], x.dtype)


@host_step("CastMap", 1, domain=DOMAIN)
def cast_map(
    x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    require_one_of("cast_to", cast_to, _CASTS)
    require_one_of("map_form", map_form, ("DENSE", "SPARSE"))
    dtype, gap = _CASTS[cast_to]
    keys: Sequence[int] = sorted(x)
    if map_form == "SPARSE":
        require_room([max_map], dtype)
        require_data(min(keys, default=0) >= 0, "a sparse map has a negative key")
        keys = range(max_map)
    try:
        return np.array([[_cast(x[key], dtype) if key in x else gap for key in keys]], dtype)
    except (ValueError, OverflowError) as error:
        raise InputError(f"a value of the map cannot be cast: {error}") from None


def _cast(value: float | str, dtype: np.dtype) -> float | str:
    if dtype == STRING:
        return value if isinstance(value, str) else f"{value:f}"
    if dtype == INT64 and not (isinstance(value, str) and value.strip().lstrip("+-").isdigit()):
        return int(float(value))
    return int(value) if dtype == INT64 else float(value)
