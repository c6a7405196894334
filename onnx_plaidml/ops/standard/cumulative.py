"""Running sums and products along an axis."""

import math
from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import axis_of, only
from onnx_plaidml.ops.common.precision import rounded_once
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.reductions import log_sum_exp
from onnx_plaidml.tile import Aggregate, Index, Size, Tensor

_RADIX = 8
"""How many partial results each pass of LogCumSumExp combines."""


def _register(name: str, since: int, aggregate: Aggregate) -> None:
    @operator(name, since, sizes=["axis"])
    def running(x: Tensor, axis: Sequence[Size], *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = axis_of(only("axis", axis), x.rank)
        y = tile.cumulate(aggregate, _reversed(x, along) if reverse else x, along)
        if exclusive:
            cell = tile.indexes("i", x.shape)
            previous = y[*cell[:along], cell[along] - 1, *cell[along + 1 :]]
            y = tile.view(cell, previous, fill=aggregate.identity(x.dtype))
        return _reversed(y, along) if reverse else y


def _reversed(x: Tensor, axis: int) -> Tensor:
    return tile.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


_register("CumSum", 11, Aggregate.SUM)
_register("CumProd", 26, Aggregate.PRODUCT)


@operator("LogCumSumExp", since=29)
@rounded_once
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """No one shift keeps every prefix in range, so this is not a running sum of exponentials.

    Before each pass a cell sums the `reach` cells that end at it; a pass multiplies that reach.
    """
    axis, cell, reach = axis_of(axis, x.rank), tile.indexes("i", x.shape), 1
    back = Index("r", _RADIX)
    while reach < x.shape[axis]:
        earlier = x[*cell[:axis], cell[axis] - back * reach, *cell[axis + 1 :]]
        x = log_sum_exp(tile.view((*cell, back), earlier, -math.inf), [x.rank], keep_axes=False)
        reach *= _RADIX
    return x
