"""Cast and CastLike from and to strings, which are host steps."""

import math
from typing import Any

import numpy as np
import onnx

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import FLOAT64, STRING, UINT64, Array, DType
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Node, dtype_of
from onnx_plaidml.ops.common.checks import require_one_of
from onnx_plaidml.ops.common.narrow_types import (
    E8M0,
    ROUND_MODES,
    is_narrow_float,
    is_narrow_integer,
)
from onnx_plaidml.ops.registry import host_step


def _involves_text(node: Node) -> bool:
    return bool(node.text_inputs) or node.attributes.get("to") == onnx.TensorProto.STRING


@host_step("Cast", since=9, when=_involves_text)
def cast_text(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return _converted(x, dtype_of(to), saturate, round_mode)


@host_step("CastLike", since=15, when=_involves_text)
def cast_text_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return _converted(x, like.dtype, saturate, round_mode)


def _converted(x: Array, dtype: DType, saturate: int, round_mode: str) -> Array:
    require_one_of("round_mode", round_mode, ROUND_MODES)
    if x.dtype == dtype:
        return x
    if dtype == STRING and x.dtype.kind in "iu":
        return np.fromiter(map(str, x.ravel().tolist()), STRING, x.size).reshape(x.shape)
    if dtype == STRING:
        is_float = "float" in x.dtype.name
        return np.array([_written(number, is_float) for number in x.flat], STRING).reshape(x.shape)
    if x.dtype == STRING:
        whole = dtypes.is_integer(dtype) or is_narrow_integer(dtype)
        numbers = [_read(text, whole) for text in x.flat]
        x = np.array(numbers, UINT64 if whole else FLOAT64).reshape(x.shape)
    with np.errstate(all="ignore"):
        if dtype == E8M0:
            return onnx.numpy_helper.to_float8e8m0(x, bool(saturate), round_mode)
        if is_narrow_float(dtype) and saturate:
            return np.asarray(onnx.numpy_helper.saturate_cast(x.astype(FLOAT64), dtype))
        return x.astype(dtype)


def _written(number: Any, is_float: bool) -> str:
    """The shortest plain decimal that reads back as the same number."""
    if not is_float:
        return str(int(number))
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "INF" if number > 0 else "-INF"
    number = number if isinstance(number, np.floating) else np.float32(number)
    return np.format_float_positional(number, trim="-")


def _read(text: str, whole: bool) -> float:
    """A whole number is exact, and wraps to 64 bits."""
    try:
        if not whole:
            return float(text)
        try:
            return int(text) % 2**64
        except ValueError:
            return int(float(text)) % 2**64
    except (ValueError, OverflowError):
        raise InputError(f"{text[:40]!r} is not {'an integer' if whole else 'a number'}") from None
