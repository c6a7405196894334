"""Conversion between element types."""

import math

import onnx

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import DType
from onnx_plaidml.graph import bit_width, dtype_of
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.narrow_types import ROUND_MODES, convert, decoded
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Tensor


@operator("Cast", since=24, any_size=True)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    require_one_of("round_mode", round_mode, ROUND_MODES)
    return convert(x, dtype_of(to), saturate, round_mode)


@operator("Cast", since=6, any_size=True)
def cast_with_unsaturated_infinity(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return convert(_infinity_as_nan(x, dtype_of(to)), dtype_of(to), saturate)


@operator("Cast", since=1, any_size=True)
def cast_by_name(x: Tensor, *, to: str) -> Tensor:
    numbers = dict(onnx.TensorProto.DataType.items())
    require(to in numbers, f"{to!r} is not the name of an element type")
    return cast(x, to=numbers[to])


@operator("CastLike", since=24, shapes=["like"], any_size=True)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    require_one_of("round_mode", round_mode, ROUND_MODES)
    return convert(x, like.dtype, saturate, round_mode)


@operator("CastLike", since=15, shapes=["like"], any_size=True)
def cast_like_with_unsaturated_infinity(x: Tensor, like: Tensor, *, saturate: int = 1) -> Tensor:
    return convert(_infinity_as_nan(x, like.dtype), like.dtype, saturate)


@operator("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    names = f"{dtypes.name_of(x.dtype)} and {dtypes.name_of(dtype)}"
    require(bit_width(x.dtype) == bit_width(dtype), f"{names} differ in width")
    return tile.bitcast(x, dtype)


def _infinity_as_nan(x: Tensor, target: DType) -> Tensor:
    """Before opset 24, the FNUZ types saturate only finite values."""
    if not target.name.endswith("fnuz"):
        return x
    x = decoded(x)
    if not dtypes.is_float(x.dtype):
        return x
    return tile.where(tile.equal(abs(x), math.inf), math.nan, x)
