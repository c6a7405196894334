"""Aggregate the leaves in which a forest's trees end."""

from typing import NamedTuple

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT32, Array, DType
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.ml.forest import Branches, Forest
from onnx_plaidml.tile import Aggregate, Tensor

AGGREGATES = {
    "AVERAGE": Aggregate.SUM,
    "SUM": Aggregate.SUM,
    "MIN": Aggregate.MIN,
    "MAX": Aggregate.MAX,
}
"""In the order of ONNX's numbers for them."""
_UFUNCS = {Aggregate.SUM: np.add, Aggregate.MIN: np.minimum, Aggregate.MAX: np.maximum}
_MOST_WALKS_AT_ONCE = 2**24
"""Pairs of a tree and a row. Each needs a few words of memory."""
_GROWTH_OF_PARTS = 16


class Votes(NamedTuple):
    """What the leaves give to the targets. A leaf may have any number of these."""

    leaves: Array
    targets: Array
    weights: Array


def scores(
    x: Tensor, branches: Branches, votes: Votes, targets: int, function: str, dtype: DType
) -> Tensor:
    """As [row, target]. A target that gets no vote has 0."""
    require(len(set(map(len, votes))) == 1, "the leaves' attributes differ in length")
    fits = targets > 0 and ((votes.targets >= 0) & (votes.targets < targets)).all()
    require(fits, f"a leaf's target is not among the {targets}")
    require(len(branches.roots), "it has no trees")
    forest, aggregate = Forest(branches, dtype), AGGREGATES[function]
    identity, leaves = aggregate.identity(dtype), int(forest.leaf_in_slot.max()) + 1
    votes = Votes(*(column[votes.leaves < leaves] for column in votes))
    order = _by_target(forest, votes, leaves, targets)
    is_dense = order is None
    require_room((leaves + 1, targets if is_dense else 1), dtype)
    weights = np.full((leaves + 1, targets if is_dense else 1), identity, dtype)
    _UFUNCS[aggregate].at(weights, (votes.leaves, votes.targets * is_dense), votes.weights)
    order = np.arange(len(forest.roots))[:, None] if order is None else order

    keys, rows = forest.keys(x), x.shape[0]
    height, width = order.shape
    while height > 1 and rows * height * width > _MOST_WALKS_AT_ONCE:
        height = -(-height // _GROWTH_OF_PARTS)
    order = np.pad(order, ((0, -len(order) % height), (0, 0)), constant_values=-1)
    firsts = tile.constant(forest.first_slots[order])
    firsts = tile.reshape(firsts, (len(order) // height, height * width))
    leaf_in_slot = tile.constant(np.append(forest.leaf_in_slot, leaves).astype(INT32))

    def part(number: Tensor) -> Tensor:
        ends = tile.take(leaf_in_slot, forest.descend(keys, tile.take(firsts, number, 0)), 0)
        cells = tile.take(tile.constant(weights), tile.reshape(ends, (height, width, rows)), 0)
        whole = tile.reduce(aggregate, cells, [0], False)
        return tile.reshape(tile.transpose(whole, [1, 0, 2]), (rows, targets))

    def advance(number: Tensor, so_far: Tensor) -> tile.Trip:
        return tile.Trip([tile.apply(aggregate.function, so_far, part(number))])

    if len(order) == height:
        total = part(tile.constant(0, INT32))
    else:
        start = tile.full((rows, targets), identity, dtype)
        total = tile.repeat(len(order) // height, [start], advance).states[0]
    if aggregate is not Aggregate.SUM:
        return tile.where(tile.equal(total, identity), 0, total)
    return total / len(forest.roots) if function == "AVERAGE" else total


def _by_target(forest: Forest, votes: Votes, leaves: int, targets: int) -> Array | None:
    """If each tree serves one of several targets, as in boosting: a column of trees for each."""
    low, high = np.full(leaves, targets), np.full(leaves, -1)
    np.minimum.at(low, votes.leaves, votes.targets)
    np.maximum.at(high, votes.leaves, votes.targets)
    trees, ends = forest.tree_of_leaf
    first, last = np.full(len(forest.roots), targets - 1), np.full(len(forest.roots), -1)
    np.minimum.at(first, trees, low[ends])
    np.maximum.at(last, trees, high[ends])
    counts = np.bincount(first)
    if targets == 1 or (first < last).any() or counts.max() * targets > 2 * len(first):
        return None
    ranked, order = np.argsort(first, kind="stable"), np.full((counts.max(), targets), -1)
    starts = np.repeat(counts.cumsum() - counts, counts)
    order[np.arange(len(ranked)) - starts, first[ranked]] = ranked
    return order
