"""Dropout."""

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Tensor


@operator("Dropout", since=10)
def dropout_with_bool_mask(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, tile.full(x.shape, True, dtypes.BOOL)


@operator("Dropout", since=1)
def dropout_with_float_mask(
    x: Tensor, *, is_test: int = 1, ratio: float = 0.5
) -> tuple[Tensor, Tensor]:
    return x, tile.full(x.shape, 1, x.dtype)
