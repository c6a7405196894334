"""Tree ensembles, in their two encodings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, DType
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.ml import shared
from onnx_plaidml.ops.ml.forest import Branches
from onnx_plaidml.ops.ml.shared import DOMAIN, with_attributes_of
from onnx_plaidml.ops.ml.tree_scores import AGGREGATES, Votes, scores
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.standard.ranking import arg_max
from onnx_plaidml.tile import Tensor

_LEAF = -1
_MODES = {f"BRANCH_{name}": n for n, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_MODES["LEAF"] = _LEAF


def _integers(values: Sequence[int]) -> Array:
    return np.array(values, INT64)


def _floats(values: Sequence[float], tensor: Array | None) -> Array:
    return np.array(values, FLOAT64) if tensor is None else tensor.ravel().astype(FLOAT64)


def _compared_in(x: Tensor, branches: Branches) -> DType:
    """A rounded threshold would send the nearest float32 down the wrong branch."""
    thresholds = np.concatenate([branches.splits, *branches.members])
    with np.errstate(over="ignore"):
        are_float32 = np.array_equal(thresholds.astype(FLOAT32), thresholds, equal_nan=True)
    return FLOAT32 if are_float32 and x.dtype != FLOAT64 else FLOAT64


@register("TreeEnsemble", 5, domain=DOMAIN, any_batch=True)
def tree_ensemble(
    x: Tensor,
    *,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    tree_roots: Sequence[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    n_targets: int | None = None,
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
) -> Tensor:
    require(dtypes.is_float(x.dtype), f"X is {dtypes.name_of(x.dtype)}; expected floats")
    require_one_of("aggregate_function", aggregate_function, range(len(AGGREGATES)))
    require_one_of("post_transform", post_transform, range(len(shared.TRANSFORMS)))

    def links(places: Sequence[int], are_leaves: Sequence[int]) -> Array:
        require(len(places) == len(are_leaves), "the nodes' attributes differ in length")
        to, is_leaf = _integers(places), np.array(are_leaves, BOOL)
        fits = (to >= 0).all() and (to[is_leaf] < len(leaf_targetids)).all()
        require(fits, "a link leads to a node or a leaf that does not exist")
        return np.where(is_leaf, ~to, to)

    values = _floats((), membership_values)
    branches = Branches(
        links(tree_roots, [0] * len(tree_roots)),
        _integers(nodes_featureids),
        nodes_modes.ravel().astype(INT64),
        _floats((), nodes_splits),
        links(nodes_truenodeids, nodes_trueleafs),
        links(nodes_falsenodeids, nodes_falseleafs),
        _integers(nodes_missing_value_tracks_true or [0] * len(nodes_featureids)),
        np.split(values, np.flatnonzero(np.isnan(values))),
    )
    votes = Votes(
        np.arange(leaf_weights.size), _integers(leaf_targetids), _floats((), leaf_weights)
    )
    targets = max(leaf_targetids, default=0) + 1 if n_targets is None else n_targets
    dtype, function = _compared_in(x, branches), list(AGGREGATES)[aggregate_function]
    total = scores(shared.rows_of(x, dtype), branches, votes, targets, function, dtype)
    return tile.cast(shared.regressed(total, shared.TRANSFORMS[post_transform]), x.dtype)


class _Listing:
    """The older encoding: nodes and leaves together, each known by its tree and its number."""

    def __init__(
        self,
        *,
        nodes_falsenodeids: Sequence[int] = (),
        nodes_featureids: Sequence[int] = (),
        nodes_modes: Sequence[str] = (),
        nodes_nodeids: Sequence[int] = (),
        nodes_treeids: Sequence[int] = (),
        nodes_truenodeids: Sequence[int] = (),
        base_values: Sequence[float] = (),
        base_values_as_tensor: Array | None = None,
        nodes_hitrates: Sequence[float] = (),
        nodes_hitrates_as_tensor: Array | None = None,
        nodes_missing_value_tracks_true: Sequence[int] = (),
        nodes_values: Sequence[float] = (),
        nodes_values_as_tensor: Array | None = None,
    ) -> None:
        self.base = _floats(base_values, base_values_as_tensor)
        for mode in set(nodes_modes):
            require_one_of("a node's mode", mode, _MODES)
        columns = (
            *map(_integers, (nodes_treeids, nodes_nodeids, nodes_featureids)),
            *map(_integers, (nodes_truenodeids, nodes_falsenodeids)),
            _integers(list(map(_MODES.__getitem__, nodes_modes))),
            _floats(nodes_values, nodes_values_as_tensor),
            _integers(nodes_missing_value_tracks_true or [0] * len(nodes_modes)),
        )
        require(len(set(map(len, columns))) == 1, "the nodes' attributes differ in length")
        require(nodes_modes, "it has no trees")
        trees, numbers, features, if_true, if_false, modes, splits, missing = columns
        self._trees, firsts = np.unique(trees, return_index=True)
        self._numbers = np.unique(numbers)
        names = self._names(trees, numbers)
        self._order = np.argsort(names, kind="stable")
        self._sorted, inner = names[self._order], modes != _LEAF
        require(np.diff(self._sorted).all(), "a tree has two nodes with one number")
        self._links = np.where(inner, np.cumsum(inner) - 1, -np.cumsum(~inner))
        self.branches = Branches(
            roots=self._links[firsts],
            features=features[inner],
            modes=modes[inner],
            splits=splits[inner],
            if_true=self._link(trees[inner], if_true[inner]),
            if_false=self._link(trees[inner], if_false[inner]),
            missing_is_true=missing[inner],
        )

    def votes(
        self, trees: Sequence[int], nodes: Sequence[int], targets: Sequence[int], weights: Array
    ) -> Votes:
        lengths = {len(trees), len(nodes), len(targets), len(weights)}
        require(len(lengths) == 1, "the leaves' attributes differ in length")
        links = self._link(_integers(trees), _integers(nodes))
        # Old converters give weights to interior nodes too.
        return Votes(*(column[links < 0] for column in (~links, _integers(targets), weights)))

    def _names(self, trees: Array, numbers: Array) -> Array:
        is_known = np.isin(trees, self._trees).all() and np.isin(numbers, self._numbers).all()
        require(is_known, "a link leads to a node that does not exist")
        places = np.searchsorted(self._trees, trees), np.searchsorted(self._numbers, numbers)
        return places[0] * len(self._numbers) + places[1]

    def _link(self, trees: Array, numbers: Array) -> Array:
        names = self._names(trees, numbers)
        places = np.searchsorted(self._sorted, names).clip(max=len(self._sorted) - 1)
        require((self._sorted[places] == names).all(), "a link leads to a node that does not exist")
        return self._links[self._order[places]]


def _with_base(total: Tensor, base: Array) -> Tensor:
    fits = len(base) in (0, total.shape[1])
    require(fits, f"it has {len(base)} base values for {total.shape[1]} targets")
    return total + tile.constant(base, total.dtype) if len(base) else total


@register("TreeEnsembleRegressor", 1, domain=DOMAIN, any_batch=True)
@with_attributes_of(_Listing)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    target_ids: Sequence[int] = (),
    target_nodeids: Sequence[int] = (),
    target_treeids: Sequence[int] = (),
    aggregate_function: str = "SUM",
    n_targets: int | None = None,
    post_transform: str = "NONE",
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Array | None = None,
    **nodes: Any,
) -> Tensor:
    require_one_of("aggregate_function", aggregate_function, AGGREGATES)
    listing = _Listing(**nodes)
    dtype = _compared_in(x, listing.branches)
    weights = _floats(target_weights, target_weights_as_tensor)
    votes = listing.votes(target_treeids, target_nodeids, target_ids, weights)
    targets = max(target_ids, default=0) + 1 if n_targets is None else n_targets
    x = shared.rows_of(x, dtype)
    total = scores(x, listing.branches, votes, targets, aggregate_function, dtype)
    return shared.regressed(tile.cast(_with_base(total, listing.base), FLOAT32), post_transform)


@register(
    "TreeEnsembleClassifier",
    1,
    domain=DOMAIN,
    any_batch=True,
    parts=shared.with_numbered_labels("classlabels_int64s"),
)
@with_attributes_of(_Listing)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    class_ids: Sequence[int] = (),
    class_nodeids: Sequence[int] = (),
    class_treeids: Sequence[int] = (),
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> tuple[Tensor, Tensor]:
    listing = _Listing(**nodes)
    dtype = _compared_in(x, listing.branches)
    labels = shared.labels_of(classlabels_int64s, classlabels_strings)
    weights, base = _floats(class_weights, class_weights_as_tensor), listing.base
    votes = listing.votes(class_treeids, class_nodeids, class_ids, weights)
    x, voted = shared.rows_of(x, dtype), np.unique(votes.targets)
    if len(labels) == 2 and len(voted) == 1:  # whatever their id, the votes are for the second
        total = scores(
            x, listing.branches, votes._replace(targets=0 * votes.targets), 1, "SUM", dtype
        )
        total, is_share = _with_base(total, base[voted[0] :][:1]), bool((weights >= 0).all())
        score = tile.cast(total, FLOAT32)
        if voted[0] == 0 and len(base) < 2:
            both = shared.both_classes(score, post_transform, is_share)
        else:
            pair = [score, tile.zeros(score.shape, FLOAT32)][:: -1 if voted[0] else 1]
            both = shared.transformed(tile.concat(pair, 1), post_transform)
        return shared.labelled(total > (0.5 if is_share else 0), labels), both
    total = scores(x, listing.branches, votes, len(labels), "SUM", dtype)
    total = _with_base(total, np.pad(base, (0, max(0, len(labels) - len(base)))))
    competes = np.isin(np.arange(len(labels)), [*voted, *range(len(base))])
    best = arg_max(tile.where(tile.constant(competes), total, -np.inf), axis=1)
    return shared.labelled(best, labels), shared.regressed(
        tile.cast(total, FLOAT32), post_transform
    )
