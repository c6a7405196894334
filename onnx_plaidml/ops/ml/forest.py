"""Decision trees as one table, in which every step is a comparison of two integers.

A feature becomes a key that is ordered like its value, with NaN below all. A test that sends NaN
with the large values reads the negated key, and a test for members becomes a bisection.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import BOOL, FLOAT64, INT32, INT64, Array, DType
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.tile import Index, Tensor

AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL, UNEQUAL, MEMBER = range(7)
"""ONNX's numbers for the tests."""


class Branches(NamedTuple):
    """The interior nodes. A link is a node's position, or `~leaf` for a leaf."""

    roots: Array
    features: Array
    modes: Array
    splits: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    members: Sequence[Array] = ()
    """For each node that has the mode MEMBER."""


class Forest:
    """Each node has two neighbouring slots, which hold the tests of its children.

    A leaf's slot has a test that never passes, and leads to itself.
    """

    def __init__(self, branches: Branches, dtype: DType) -> None:
        """`dtype` is the type of float that features are compared in."""
        self._dtype, self.roots = dtype, branches.roots
        rows, limits, links = _canonical(branches, dtype)
        self._depth, self.tree_of_leaf = _survey(links, self.roots)
        self._rows, rows = np.unique(rows, return_inverse=True)
        targets = np.concatenate([links.ravel(), self.roots, [-1]])
        is_leaf, nodes = targets < 0, np.maximum(targets, -1)
        never, kind = np.iinfo(limits.dtype).max, limits.dtype
        ahead = np.where(is_leaf, np.arange(len(targets)), 2 * targets)
        columns = np.append(rows, 0)[nodes], np.append(limits, never)[nodes], ahead
        self._slots = np.stack(columns, 1).astype(kind)
        self.first_slots = np.arange(links.size, len(targets), dtype=kind)
        """For each tree, and then for one that does nothing."""
        self.leaf_in_slot = np.where(is_leaf, ~targets, 0)[:-1]

    def keys(self, x: Tensor) -> Tensor:
        """As [row of keys, row of `x`], for the features that are tested."""
        most = int(self._rows.max(initial=-1)) // 2
        require(most < x.shape[1], f"a node tests feature {most}, but X has {int(x.shape[1])}")
        rows, kind = self._rows if self._rows.size else np.zeros(1, INT64), self._slots.dtype
        x = tile.take(tile.transpose(x, [1, 0]), tile.constant(rows // 2), 0)
        bits, top = tile.bitcast(tile.cast(x, self._dtype), kind), np.iinfo(kind).max
        signs = tile.constant((1 - rows % 2 * 2)[:, None], kind)
        keys = tile.where(bits < 0, -(bits & top), bits) * signs
        return tile.where(tile.is_nan(x), -top, keys)

    def descend(self, keys: Tensor, first_slots: Tensor) -> Tensor:
        """The slot in which each of those trees ends for each row."""
        slots, shape = tile.constant(self._slots), (first_slots.size, keys.shape[1])
        tree, row = Index("tree", shape[0]), Index("row", shape[1])

        def advance(_: Tensor, reached: Tensor) -> tile.Trip:
            at = reached[tree, row]
            source, limit, ahead = (tile.gather((tree, row), slots, (at, n)) for n in range(3))
            key = tile.gather((tree, row), keys, (source[tree, row], row))
            return tile.Trip([ahead + tile.cast(key > limit, ahead.dtype)])

        start = tile.broadcast_to(tile.along(first_slots, 0, 2), shape)
        return tile.repeat(self._depth, [start], advance).states[0]


def _key_of(values: Array, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        bits = values.astype(dtype).view(INT64 if dtype == FLOAT64 else INT32)
    return np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


def _canonical(b: Branches, dtype: DType) -> tuple[Array, Array, Array]:
    """For each node its row of keys, a limit, and the links for keys up to that and above it."""
    count = len(b.modes)
    for name, column in b._asdict().items():
        is_per_node = name not in ("roots", "members")
        require(not is_per_node or len(column) == count, "the nodes' attributes differ in length")
    require(((b.modes >= 0) & (b.modes <= MEMBER)).all(), "a node has an unknown mode")
    require((b.features >= 0).all(), "a node tests a negative feature")
    for links in b.roots, b.if_true, b.if_false:
        require((links < count).all(), "a link leads to a node that does not exist")
    keys, missing = _key_of(b.splits, dtype), b.missing_is_true.astype(BOOL)
    top = np.iinfo(keys.dtype).max
    is_upper = np.isin(b.modes, (AT_LEAST, ABOVE))
    is_negated = is_upper == missing
    # With a negated key, the side that passes is the one without NaN, as with a plain one.
    last_low = keys - np.isin(b.modes, (BELOW, AT_LEAST))
    limits = np.where(is_negated, ~last_low, last_low)
    limits = np.where(np.isnan(b.splits), np.where(missing, -top, top), limits).astype(keys.dtype)
    pairs = np.stack([b.if_true, b.if_false], 1)
    links = np.where(missing[:, None], pairs, pairs[:, ::-1]).tolist()
    rows, bounds = (2 * b.features + is_negated).tolist(), limits.tolist()

    def bisect(node: int, row: int, edges: list[int], outcomes: list[int]) -> int:
        """A link to the outcome for the number of `edges` that a key is above."""
        if not edges:
            return outcomes[0]
        if node < 0:
            node = len(rows)
            for column in rows, bounds, links:
                column.append(0)
        half = len(edges) // 2
        low = bisect(-1, row, edges[:half], outcomes[: half + 1])
        high = bisect(-1, row, edges[half + 1 :], outcomes[half + 1 :])
        rows[node], bounds[node], links[node] = row, edges[half], [low, high]
        return node

    require(np.count_nonzero(b.modes == MEMBER) <= len(b.members), "a set of members is missing")
    sets = iter(b.members)
    for node in np.flatnonzero(b.modes >= EQUAL).tolist():
        values = next(sets) if b.modes[node] == MEMBER else b.splits[node : node + 1]
        inside, outside = pairs[node, :: -1 if b.modes[node] == UNEQUAL else 1].tolist()
        own = np.unique(_key_of(values[~np.isnan(values)], dtype)).tolist()
        edges = [edge for key in own for edge in (key - 1, key)]
        outcomes = [outside, inside] * len(own) + [outside]
        if not edges or (missing[node] and b.modes[node] != UNEQUAL):
            edges, outcomes = [-top, *edges], [inside if missing[node] else outside, *outcomes]
        bisect(node, 2 * int(b.features[node]), edges, outcomes)
    return (
        np.array(rows, INT64),
        np.array(bounds, keys.dtype),
        np.array(links, INT64).reshape(-1, 2),
    )


def _survey(links: Array, roots: Array) -> tuple[int, tuple[Array, Array]]:
    """The greatest depth, and pairs of a tree and a leaf of it."""
    level, found, depth = np.stack([np.arange(len(roots)), roots]), [], 0
    is_tree = np.bincount(links[links >= 0]).max(initial=0) <= 1
    _require_no_circle(links)
    while True:
        found.append(level[:, level[1] < 0])
        if not (level := level[:, level[1] >= 0]).size:
            trees, ends = np.concatenate(found, 1)
            return depth, (trees, ~ends)
        level, depth = np.stack([level[0].repeat(2), links[level[1]].ravel()]), depth + 1
        level = level if is_tree else np.unique(level, axis=1)


def _require_no_circle(links: Array) -> None:
    """Take away the nodes that nothing leads to, until none is left."""
    parents = np.bincount(links[links >= 0], minlength=len(links))
    free = np.flatnonzero(parents == 0)
    while free.size:
        children, counts = np.unique(links[free][links[free] >= 0], return_counts=True)
        parents[children] -= counts
        free = children[parents[children] == 0]
    require(not parents.any(), "the nodes of a tree lead round in a circle")
