"""Describe a value's type and range, for a report."""

from typing import Any

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.toolbox.shapes import type_text


def described(info: ValueInfo) -> dict[str, Any]:
    dtype = None if info.dtype is None else dtypes.name_of(info.dtype)
    return {"name": info.name, "type": type_text(info), "dtype": dtype, "shape": info.shape}


def type_of(array: Any) -> str:
    return type_text(ValueInfo("", array.dtype, array.shape))


def statistics(value: Any) -> dict[str, float]:
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind in "Oc":
        return {}
    numbers = value if value.dtype.kind in "iuf" else value.astype(np.float32)
    with np.errstate(all="ignore"):
        mean = numbers.mean(dtype=np.float64)
        return {"min": float(numbers.min()), "mean": float(mean), "max": float(numbers.max())}


def summary(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "none" if value is None else f"a sequence of {len(value)}"
    return ", ".join([type_of(value), *(f"{k} {v:.6g}" for k, v in statistics(value).items())])
