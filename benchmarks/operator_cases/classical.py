"""The operators of scikit-learn's pipelines, and those of old exporters."""

import numpy as np
from onnx.numpy_helper import from_array

from .data import F32, I32, Data, between, case, fixed, real, whole, words

_FEATURES, _TREES, _LEAVES = 40, 100, 64


def _ml(operator, *inputs, **attributes):
    return case(f"ai.onnx.ml.{operator}", *inputs, **attributes)


def _numbers(count):
    return np.random.default_rng(count).standard_normal(count).tolist()


def features(n):
    x, each = real(n * 5000, _FEATURES), _numbers(_FEATURES)
    yield _ml("Scaler", x, offset=each, scale=each)
    yield _ml("Imputer", x, imputed_value_floats=each, replaced_value_float=np.nan)
    yield _ml("Normalizer", x, norm="L2")
    yield _ml("Binarizer", x)
    yield _ml("FeatureVectorizer", x, x, inputdimensions=[_FEATURES] * 2)
    yield _ml("ArrayFeatureExtractor", x, fixed(whole(_FEATURES, 12)))
    yield _ml("ZipMap", real(n * 1000, 3), classlabels_int64s=[0, 1, 2])
    numbers, texts, names = whole(50, n * 10_000, 1), words(n * 2000, 1), range(50)
    known = [f"Word{number}" for number in names]
    yield _ml("OneHotEncoder", numbers, cats_int64s=names)
    yield _ml("OneHotEncoder", texts, cats_strings=known)
    yield _ml("CategoryMapper", texts, cats_strings=known, cats_int64s=names)
    yield _ml("LabelEncoder", numbers, keys_int64s=names, values_int64s=names[::-1], opset=2)
    yield _ml("LabelEncoder", texts, keys_strings=known, values_int64s=names, opset=2)
    sparse = Data((n * 1000,), lambda g, s: dict(enumerate(g.random(s, F32).tolist())))
    yield _ml("DictVectorizer", sparse, int64_vocabulary=range(n * 2000))
    yield _ml("CastMap", sparse)


def models(n):
    x, classes = real(n * 1000, _FEATURES), {"classlabels_ints": [0, 1, 2], "outputs": 2}
    linear = {"coefficients": _numbers(3 * _FEATURES), "intercepts": _numbers(3)}
    yield _ml("LinearRegressor", x, targets=3, **linear)
    yield _ml("LinearClassifier", x, post_transform="SOFTMAX", **linear, **classes)
    kernel = {"kernel_type": "RBF", "kernel_params": [0.02, 0.0, 3.0]}
    kernel["support_vectors"] = _numbers(300 * _FEATURES)
    yield _ml("SVMRegressor", x, n_supports=300, coefficients=_numbers(300), rho=[0.0], **kernel)
    pairs = dict.fromkeys(("rho", "prob_a", "prob_b"), _numbers(3))
    own = {"vectors_per_class": [100] * 3, "coefficients": _numbers(600)}
    yield _ml("SVMClassifier", x, **own, **pairs, **kernel, **classes)
    yield _ml("TreeEnsembleRegressor", x, n_targets=3, **_listed_trees("target"))
    labels = {"classlabels_int64s": [0, 1, 2], "outputs": 2}
    yield _ml("TreeEnsembleClassifier", x, **labels, **_listed_trees("class"))
    yield _ml("TreeEnsemble", x, n_targets=1, opset=5, **_trees())


def _listed_trees(prefix):
    trees, nodes = np.divmod(np.arange(_TREES * (2 * _LEAVES - 1)), 2 * _LEAVES - 1)
    is_leaf = nodes >= _LEAVES - 1
    columns = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": (trees + nodes) % _FEATURES,
        "nodes_values": np.array(_numbers(len(nodes))),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        f"{prefix}_treeids": trees[is_leaf],
        f"{prefix}_nodeids": nodes[is_leaf],
        f"{prefix}_ids": trees[is_leaf] % 3,
        f"{prefix}_weights": np.array(_numbers(_TREES * _LEAVES)),
    }
    return {name: column.tolist() for name, column in columns.items()}


def _trees():
    inner = _LEAVES - 1
    trees, nodes = np.divmod(np.arange(_TREES * inner), inner)
    columns = {
        "tree_roots": range(0, len(nodes), inner),
        "nodes_modes": from_array(np.zeros(len(nodes), np.uint8)),
        "nodes_featureids": ((trees + nodes) % _FEATURES).tolist(),
        "nodes_splits": from_array(F32(_numbers(len(nodes)))),
        "leaf_targetids": [0] * (_TREES * _LEAVES),
        "leaf_weights": from_array(F32(_numbers(_TREES * _LEAVES))),
    }
    for side, child in ("true", 2 * nodes + 1), ("false", 2 * nodes + 2):
        places = np.where(child < inner, trees * inner + child, trees * _LEAVES + child - inner)
        columns[f"nodes_{side}nodeids"] = places.tolist()
        columns[f"nodes_{side}leafs"] = (child >= inner).astype(int).tolist()
    return columns


def of_old_exporters(n):
    images = real(n, 32, 112, 112)
    for name in "Affine", "ScaledTanh", "ParametricSoftplus":
        yield case(name, images, alpha=1.5, beta=0.5, opset=8)
    yield case("Scale", images, scale=0.5, opset=8)
    yield case("ImageScaler", images, scale=0.5, bias=_numbers(32), opset=8)
    yield case("Crop", images, border=[4] * 4, opset=8)
    yield case("DynamicSlice", images, [4], [100], [2], opset=9)
    tokens = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": r"\w+"}
    for name, inputs, attributes in [
        (
            "CropAndResize",
            [images, between(0, 1, n * 100, 4), whole(n, n * 100, dtype=I32), I32([7, 7])],
            {},
        ),
        ("GridSample", [images, between(-1, 1, n, 56, 56, 2)], {}),
        ("GatherND", [real(5000, 64), whole(5000, n * 2000, 1)], {}),
        ("ExpandDims", [images, I32(0)], {}),
        ("Trilu", [images], {}),
        ("TransposeMatMul", [real(256, n * 128), real(256, 256)], {"transA": 1}),
        ("CDist", [real(n * 100, _FEATURES), real(1000, _FEATURES)], {"metric": "euclidean"}),
        ("Inverse", [real(n * 500, 4, 4)], {}),
        ("Unique", [whole(500, n * 10_000, dtype=F32)], {"outputs": 3}),
        ("Tokenizer", [words(n * 200, each=12)], tokens),
        ("MurmurHash3", [words(n * 5000)], {}),
    ]:
        yield case(f"com.microsoft.{name}", *inputs, **attributes)
