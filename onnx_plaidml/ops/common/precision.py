"""The types in which formulas of several steps are computed."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from onnx_plaidml import dtypes, tile
from onnx_plaidml.graph import dtype_of
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.tile import Tensor

P = ParamSpec("P")


def widen(x: Tensor) -> Tensor:
    """16-bit floats as float32, and any other type as it is."""
    return tile.cast(x, dtypes.widened(x.dtype))


def as_real(x: Tensor) -> Tensor:
    """`x` in a floating-point type with enough digits to give a result of its own type."""
    require_number(x)
    if dtypes.is_integer(x.dtype):
        return tile.cast(x, dtypes.FLOAT32 if x.dtype.itemsize <= 2 else dtypes.FLOAT64)
    return widen(x)


def require_float(x: Tensor) -> None:
    name = dtypes.name_of(x.dtype)
    require(dtypes.is_float(x.dtype), f"the input is {name}; expected a floating-point type")


def require_number(x: Tensor) -> None:
    is_number = dtypes.is_float(x.dtype) or dtypes.is_integer(x.dtype)
    require(is_number, f"the input is {dtypes.name_of(x.dtype)}; expected floats or integers")


def float_type(attribute: str, element_type: int) -> dtypes.DType:
    """The floating-point type that an attribute names."""
    dtype = dtype_of(element_type)
    require(dtypes.is_float(dtype), f"{attribute} is {dtypes.name_of(dtype)}; expected a float")
    return dtype


def rounded_once(formula: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Give a formula its 16-bit floats as float32, and its result the first's type."""

    @functools.wraps(formula)
    def wrapper(*inputs: Any, **attributes: Any) -> Tensor:
        require_float(inputs[0])
        wide: Any = [widen(x) if isinstance(x, Tensor) else x for x in inputs]
        return tile.demote(formula(*wide, **attributes), inputs[0].dtype)

    return wrapper
