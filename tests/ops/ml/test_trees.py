"""Seeded forests against onnxruntime, with values that hit their thresholds exactly."""

import collections
import itertools

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from onnx_plaidml import ModelError, backend
from onnx_plaidml.ops.ml import tree_scores
from tests.support import assert_close, assert_follows_sizes, node_model, oracle, run_node

ML = "ai.onnx.ml"
VALUES = np.float32([-np.inf, -2, -1e-45, -0.0, 0, 1e-45, 0.5, 1, 3, np.inf])
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
STUMP = {
    **{f"nodes_{key}": [0] * 3 for key in ("treeids", "featureids")},
    **{f"target_{key}": [0] * 2 for key in ("treeids", "ids")},
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "n_targets": 1,
    "nodes_values": [0.0] * 3,
    "target_nodeids": [1, 2],
    "target_weights": [1.0, 2.0],
}


def features(rng, rows=40, dtype=np.float32):
    return rng.choice(np.append(VALUES, np.nan), (rows, 4)).astype(dtype)


def listed_forest(rng, prefix, targets_of, low=-1.0, trees=6):
    """`targets_of` gives the targets of a tree's leaves."""
    columns = collections.defaultdict(list)

    def add(group, **fields):
        for name, value in fields.items():
            columns[f"{group}_{name}"].append(value)

    def grow(tree, numbers, own, depth):
        is_leaf = depth == 0 or rng.random() < 0.2
        true, false = (0, 0) if is_leaf else (next(numbers), next(numbers))
        add("nodes", treeids=tree, nodeids=own, truenodeids=true, falsenodeids=false)
        add("nodes", featureids=int(rng.integers(4)), values=float(rng.choice(VALUES)))
        add("nodes", modes="LEAF" if is_leaf else str(rng.choice(MODES)))
        add("nodes", missing_value_tracks_true=int(rng.integers(2)))
        for target in targets_of(tree) if is_leaf else ():
            add(prefix, treeids=tree, nodeids=own, ids=target, weights=rng.uniform(low, 1) / 3)
        for child in () if is_leaf else (true, false):
            grow(tree, numbers, child, depth - 1)

    for tree in range(trees):
        grow(tree, itertools.count(1), 0, 4)
    return dict(columns)


def check(engine, operator, x, opset=3, outputs=1, **attributes):
    model, feeds = node_model(operator, [x], opset, domain=ML, outputs=outputs, **attributes)
    rep = backend.prepare(model, engine=engine)
    assert_close(rep.run(feeds), oracle(model, feeds))
    return rep


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("layout", ["one", "all", "by tree"])
def test_regressors(engine, function, layout):
    rng, count = np.random.default_rng([len(layout), *function.encode()]), 1 + 2 * (layout != "one")
    forest = listed_forest(
        rng, "target", lambda n: [n % 3] if layout == "by tree" else range(count)
    )
    check(
        *(engine, "TreeEnsembleRegressor", features(rng)),
        n_targets=count,
        aggregate_function=function,
        base_values=rng.random(count).tolist(),
        post_transform=str(rng.choice(TRANSFORMS)),
        **forest,
    )


def test_a_forest_on_constant_features(engine):
    rng = np.random.default_rng(1)
    forest = listed_forest(rng, "target", lambda _: [0])
    check(engine, "TreeEnsembleRegressor", features(rng), constants=[0], n_targets=1, **forest)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("low", [0, -1])
@pytest.mark.parametrize(
    "classes, voted, bases",
    [(2, [0], 0), (2, [0], 1), (2, [0], 2), (2, [1], 0), (3, [0, 1, 2], 3)],
)
def test_classifiers(transform, low, classes, voted, bases):
    rng = np.random.default_rng([classes, bases, -low])
    base = {"base_values": rng.uniform(-0.5, 0, bases).tolist()} if bases else {}
    check(
        *("numpy", "TreeEnsembleClassifier", features(rng)),
        outputs=2,
        classlabels_int64s=[7, 5, 9][:classes],
        post_transform=transform,
        **listed_forest(rng, "class", lambda _: voted, low),
        **base,
    )


def test_two_classes_with_votes_of_their_own_get_the_better_ones_label():
    """onnxruntime gives 1 whenever the second score is positive, whatever the labels."""
    rng = np.random.default_rng(0)
    forest = listed_forest(rng, "class", lambda _: [0, 1], 0) | {"classlabels_int64s": [7, 5]}
    model, feeds = node_model(
        "TreeEnsembleClassifier", [features(rng)], 3, domain=ML, outputs=2, **forest
    )
    scores = oracle(model, feeds)[1]
    got = backend.run_model(model, feeds, engine="numpy")
    assert_close(got, [np.int64([7, 5])[scores.argmax(1)], scores])


def test_string_labels_leave_the_trees_on_the_device(engine):
    rng = np.random.default_rng(0)
    forest, x = listed_forest(rng, "class", lambda n: [n % 3]), features(rng)
    labels = {"classlabels_strings": ["b", "ü", "a"]}
    rep = check(engine, "TreeEnsembleClassifier", x, outputs=2, **labels, **forest)
    assert [node.where for node in rep.placement()] == ["device"]


@pytest.mark.parametrize("seed", range(4))
def test_the_newer_encoding_with_members(engine, seed):
    rng, count, dtype = np.random.default_rng(seed), 15, (np.float32, np.float64)[seed % 2]
    modes = rng.choice([0, 1, 2, 3, 4, 5, 6, 6], count).astype(np.uint8)
    sets = [[*rng.choice([1, 2, 3, 30], 3, replace=False), np.nan] for m in modes if m == 6]
    children, sides = np.arange(1, 2 * count + 1).reshape(count, 2), {}
    for side, to in zip(("true", "false"), children.T, strict=True):
        sides[f"nodes_{side}nodeids"] = np.where(to < count, to, to - count).tolist()
        sides[f"nodes_{side}leafs"] = (to >= count).astype(int).tolist()
    check(
        *(engine, "TreeEnsemble", features(rng, 200, dtype), 5),
        n_targets=2,
        tree_roots=[0],
        nodes_modes=from_array(modes),
        nodes_featureids=rng.integers(4, size=count).tolist(),
        nodes_splits=from_array(rng.choice(VALUES, count).astype(dtype)),
        nodes_missing_value_tracks_true=rng.integers(2, size=count).tolist(),
        membership_values=from_array(np.array(sets, dtype).ravel()),
        leaf_targetids=rng.integers(2, size=count + 1).tolist(),
        leaf_weights=from_array(rng.random(count + 1).astype(dtype)),
        **sides,
    )


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
@pytest.mark.parametrize("threshold", [0.1, 0.7])
def test_a_float64_threshold_is_not_rounded(engine, mode, threshold):
    """The nearest float32 is above 0.1, and below 0.7. onnxruntime refuses the mixed types."""
    stump = STUMP | {
        "nodes_modes": [f"BRANCH_{mode}", "LEAF", "LEAF"],
        "nodes_values": None,
        "nodes_values_as_tensor": from_array(np.float64([threshold, 0, 0])),
    }
    x = np.float32([[threshold]])
    (y,) = run_node("TreeEnsembleRegressor", [x], 3, domain=ML, engine=engine, **stump)
    passing = ("GTE", "GT", "NEQ") if x.item() > threshold else ("LEQ", "LT", "NEQ")
    assert y.item() == (1 if mode in passing else 2)


def test_a_target_without_votes_keeps_its_base_value():
    stump = STUMP | {"n_targets": 2, "base_values": [0.5, 4.0]}
    (y,) = run_node("TreeEnsembleRegressor", [np.float32([[1]])], 3, domain=ML, **stump)
    assert y.tolist() == [[2.5, 4]]


def test_many_rows_take_the_trees_in_parts(engine, monkeypatch):
    monkeypatch.setattr(tree_scores, "_MOST_WALKS_AT_ONCE", 200)
    rng = np.random.default_rng(1)
    forest = listed_forest(rng, "target", lambda n: [n % 2], trees=37)
    model, _ = node_model(
        "TreeEnsembleRegressor", [features(rng)], 3, domain=ML, n_targets=2, **forest
    )
    feed_sets = [{"x0": features(rng, rows)} for rows in (2, 40, 1, 41, 300)]
    assert_follows_sizes(model, feed_sets, engine=engine)


@pytest.mark.parametrize(
    "name, value, complaint",
    [
        ("nodes_truenodeids", [0, 0, 0], "circle"),
        ("nodes_falsenodeids", [5, 0, 0], "does not exist"),
        ("nodes_featureids", [4, 0, 0], "tests feature 4"),
        ("nodes_nodeids", [0, 1, 1], "two nodes with one number"),
        ("nodes_values", [0.0], "differ in length"),
        ("target_ids", [0, 1], "not among the 1"),
    ],
)
def test_a_broken_tree_is_refused(name, value, complaint):
    x = np.zeros((2, 4), np.float32)
    model, feeds = node_model("TreeEnsembleRegressor", [x], 1, domain=ML, **STUMP | {name: value})
    with pytest.raises(ModelError, match=complaint):
        backend.run_model(model, feeds, engine="numpy")
