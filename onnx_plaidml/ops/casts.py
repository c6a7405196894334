"""Conversion between element types."""

import onnx

from onnx_plaidml import tile
from onnx_plaidml.graph.tensors import dtype_of
from onnx_plaidml.ops.checks import require
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Tensor


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return tile.cast(x, dtype_of(to))


@operator("Cast", since=1)
def cast_by_name(x: Tensor, *, to: str) -> Tensor:
    numbers = dict(onnx.TensorProto.DataType.items())
    require(to in numbers, f"{to!r} is not the name of an element type")
    return cast(x, to=numbers[to])


@operator("CastLike", since=15, shapes=["like"])
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return tile.cast(x, like.dtype)
