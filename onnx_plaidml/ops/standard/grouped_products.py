"""GroupedMatMul: each row is multiplied by the matrices that it selects."""

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import as_indices, require, require_rank, require_shape
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.matrices import multiply
from onnx_plaidml.ops.standard.reductions import sum_along
from onnx_plaidml.tile import Aggregate, Index, Size, Tensor


@operator("GroupedMatMul", since=29)
def grouped_matmul(
    x: Tensor, weights: Tensor, choices: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    require_rank("input", x, 2)
    require_rank("weights", weights, 3)
    require_rank("group_indices", choices, 2)
    require_shape("group_indices", choices, (x.shape[0], choices.shape[1]))
    choices = as_indices("group_indices", choices)
    require(weights.shape[0] or not choices.size, "there are selections but no groups")
    groups, columns = weights.shape[0], weights.shape[1 if transB else 2]
    if groups == 0 or choices.size <= groups:
        rows = tile.reshape(x, (x.shape[0], 1, 1, x.shape[1]))
        y = multiply(rows, tile.take(weights, choices, 0), transpose_b=transB)
    else:
        y = _by_blocks(x, weights, tile.cast(choices, dtypes.INT64), transB)
    y = tile.reshape(y, (*choices.shape, columns))
    if bias is not None:
        require_shape("bias", bias, (groups, columns))
        y = y + tile.take(bias, choices, 0)
    return tile.checked(y, (choices < 0) | (choices >= groups), "a group index is out of range")


def _by_blocks(x: Tensor, weights: Tensor, choices: Tensor, transposed: int) -> Tensor:
    """Sort the selections into blocks that share a matrix, so that it is not copied for each."""
    count, groups = choices.size, weights.shape[0]
    height = tile.ceil_divide(count, groups)
    slots, owners = _places(tile.reshape(choices, [count]), groups, height)
    i, slot_count = Index("i", count), owners.size * height
    rows = tile.iota(count) / choices.shape[1]
    sources = tile.scatter(tile.zeros([slot_count], dtypes.INT64), [slots[i]], rows[i])
    blocks = tile.take(x, tile.reshape(sources, (owners.size, height)), 0)
    y = multiply(blocks, tile.take(weights, owners, 0), transpose_b=transposed)
    return tile.take(tile.reshape(y, (slot_count, y.shape[-1])), slots, 0)


def _places(choices: Tensor, groups: Size, height: Size) -> tuple[Tensor, Tensor]:
    """Each selection's slot among the blocks, and each block's group.

    At most `groups` blocks are full, and each group leaves at most one partly filled.
    """
    members = tile.cast(tile.equal(tile.along(choices, 0, 2), tile.iota(groups)), dtypes.INT64)
    i = Index("i", choices.size)
    turn = tile.gather([i], tile.cumulate(Aggregate.SUM, members, 0), [i, choices[i]]) - 1
    blocks = (sum_along(members, [0], keep_axes=False) + (height - 1)) / height
    ends = tile.cumulate(Aggregate.SUM, blocks, 0)
    passed = tile.cast(ends <= tile.along(tile.iota(2 * groups), 0, 2), dtypes.INT64)
    return tile.take(ends - blocks, choices, 0) * height + turn, sum_along(passed, [1], False)
