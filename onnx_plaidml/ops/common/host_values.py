"""Checks on the values that reach a host step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import Array
from onnx_plaidml.errors import InputError, ModelError
from onnx_plaidml.ops.common.checks import require


def require_data(condition: object, complaint: str) -> None:
    """Like `require`, for what depends on the data of one run."""
    if not condition:
        raise InputError(complaint)


def as_tensor(name: str, value: Any) -> Array:
    require(isinstance(value, np.ndarray), f"{name} is a sequence or an optional, not a tensor")
    return value


def one_value(name: str, value: Any) -> Any:
    """The Python value in a scalar. Exporters also write those with shape [1]."""
    if as_tensor(name, value).size != 1:
        raise ModelError(f"{name} has shape {list(value.shape)}; expected one value")
    return value.item()


def one_integer(name: str, value: Any) -> int:
    number = one_value(name, value)
    require(isinstance(number, int), f"{name} is {number!r}; expected an integer")
    return number


def one_real(name: str, value: Any) -> float:
    number = one_value(name, value)
    require(isinstance(number, int | float), f"{name} is {number!r}; expected a real number")
    return number


def require_floats(name: str, array: Array) -> None:
    if not dtypes.is_float(array.dtype):  # a type's name takes microseconds to find
        raise ModelError(f"{name} is {dtypes.name_of(array.dtype)}; expected floats")


def require_one_type(tensors: Sequence[Array]) -> None:
    if len(types := {tensor.dtype for tensor in tensors}) > 1:
        names = " and ".join(sorted(map(dtypes.name_of, types)))
        raise ModelError(f"the tensors must have one type, but have {names}")
