"""What the families of this domain share."""

import itertools
from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import require, require_shape
from onnx_plaidml.ops.common.precision import widen
from onnx_plaidml.tile import Size, Tensor

DOMAIN = "com.microsoft"


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add one value for each cell of the last axis."""
    if bias is None:
        return x
    require_shape("the bias", bias, x.shape[-1:])
    return x + widen(bias)


def single(name: str, x: Tensor) -> Tensor:
    require(x.size == 1, f"{name} has shape {tile.describe(x.shape)}; expected a scalar")
    return tile.reshape(x, ())


def has_input(node: Node, position: int) -> bool:
    return any(node.inputs[position : position + 1])


def cut(x: Tensor, lengths: Sequence[Size]) -> list[Tensor]:
    """Consecutive pieces of the last axis."""
    starts = itertools.accumulate(lengths, initial=0)
    return [tile.narrow(x, x.rank - 1, *piece) for piece in zip(starts, lengths, strict=False)]
