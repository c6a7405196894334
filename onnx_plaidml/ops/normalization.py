"""Normalisations by statistics of the input itself."""

from onnx_plaidml import tile
from onnx_plaidml.ops.checks import require
from onnx_plaidml.ops.powers import raised
from onnx_plaidml.ops.precision import rounded_once
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Index, Tensor


@operator("LRN", since=1)
@rounded_once
def local_response_normalization(
    x: Tensor,
    *,
    size: int,
    alpha: float = 9.999999747378752e-05,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    require(x.rank >= 2, f"the input has rank {x.rank}; expected a batch and a channel axis")
    require(size >= 1, f"size is {size}; expected at least 1")
    n, c, *pixel = cell = tile.indexes("i", x.shape)
    energy = tile.sum_over(cell, (x * x)[n, c + Index("r", size) - (size - 1) // 2, *pixel])
    return x * raised(energy * (alpha / size) + bias, -beta)
