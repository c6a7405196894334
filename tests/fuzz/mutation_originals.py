"""The valid models that the mutation search starts from."""

import collections
import pickle
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from tests.conformance import suite
from tests.ops import test_off_standard
from tests.ops.microsoft import properties
from tests.ops.ml import test_features, test_trees
from tests.support import ints, node_model, parse, random

_MOST_BYTES = 200_000
_MOST_NODES = 60


class Original(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict


def families(cache_folder=None):
    """The originals in groups: one for each operator, and some for graphs of several nodes."""
    groups = collections.defaultdict(list)
    for case in suite.cases(cache_folder):
        if case.kind != "real" and len(case.pickled) < _MOST_BYTES:
            original = _from_suite(case)
            if len(original.model.graph.node) <= _MOST_NODES:
                group = case.operator or ("graph", re.split(r"[_\d]", case.name)[0])
                groups[group].append(original)
    for path in sorted(Path(__file__).parents[1].glob("cases/models/*.txt")):
        groups[path.stem].append(_from_text(path))
    for original in _without_a_case():
        groups[original.name].append(original)
    for example in properties.examples():
        groups["com.microsoft", example[0]].append(Original(*example))
    return list(groups.values())


def _from_suite(case):
    stored = pickle.loads(case.pickled)
    model = stored.model or onnx.load(Path(stored.model_dir, "model.onnx"))
    weights = {tensor.name for tensor in model.graph.initializer}
    infos = [info for info in model.graph.input if info.name not in weights]
    if stored.model:
        values = stored.data_sets[0][0]
    else:
        folder = Path(stored.model_dir, "test_data_set_0")
        values = [_stored(folder / f"input_{n}.pb", info.type) for n, info in enumerate(infos)]
    feeds = {info.name: _as_feed(value) for info, value in zip(infos, values, strict=True)}
    return Original(case.name, model, feeds)


def _stored(path, kind):
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return onnx.load_tensor(path)


def _as_feed(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def _from_text(path):
    model, inputs, _ = re.split("# Inputs|# Outputs", path.read_text("utf-8"))
    tensors = onnx.parser.parse_graph(f"data () => () <{inputs}> {{}}").initializer
    feeds = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    return Original(path.stem, onnx.parser.parse_model(model), feeds)


def _without_a_case():
    """Operators and versions that onnx has no case for."""
    x, row, image = random(3, 4), random(4), random(1, 2, 5, 5)
    nodes = [
        ("RandomNormal", [], 1, {"shape": [2, 3], "seed": 1.0}),
        ("RandomUniform", [], 1, {"shape": [2, 3], "seed": 1.0}),
        ("RandomNormalLike", [x], 1, {"seed": 1.0}),
        ("RandomUniformLike", [x], 1, {"seed": 1.0}),
        ("Multinomial", [x], 7, {"sample_size": 3, "seed": 1.0}),
        ("MaxRoiPool", [image, np.float32([[0, 0, 1, 3, 4]])], 1, {"pooled_shape": [2, 2]}),
        ("GlobalLpPool", [image], 2, {"p": 3}),
        ("Cast", [x], 1, {"to": "INT32"}),
        ("Dropout", [x], 6, {"is_test": 0, "ratio": 0.0}),
        ("Reshape", [x], 1, {"shape": [2, -1]}),
        ("Split", [x], 2, {"split": [1, 2], "outputs": 2}),
        ("Tile", [x, ints(2), ints(1)], 1, {}),
        ("TopK", [x], 1, {"k": 2, "outputs": 2}),
        ("Upsample", [image], 1, {"height_scale": 2.0, "width_scale": 1.5}),
    ]
    codes, scaling = random(3, 4, dtype=np.uint8), [np.float32(0.5), np.uint8(2)]
    fused = [
        ("FusedConv", [image, random(3, 2, 3, 3), random(3)], {"activation": "Relu"}),
        ("FusedGemm", [x, x.T], {"activation": "LeakyRelu", "activation_alpha": 0.5}),
        ("FusedMatMul", [x, x], {"transB": 1, "transBatchA": 0, "alpha": 0.5}),
        ("Gelu", [x], {}),
        ("BiasGelu", [x, row], {}),
        ("FastGelu", [x, row], {}),
        ("QuickGelu", [x], {"alpha": 1.5}),
        ("QLinearReduceMean", [codes, *scaling, *scaling], {"axes": [1], "keepdims": 0}),
        ("SkipLayerNormalization", [x, x, row, row, row], {"epsilon": 0.1}),
    ]
    nodes += [(name, xs, 1, {"domain": "com.microsoft", **more}) for name, xs, more in fused]
    nodes += (*test_off_standard.NODES, *_classical())
    for name, inputs, opset, options in nodes:
        yield Original(f"{name}-{opset}", *node_model(name, inputs, opset, **options))
    text = """g (float[3,4] x) => (float[3,4] y) {
        held = Optional(x)  y = OptionalGetElement(held)
    }"""
    yield Original("Optional-15", parse(text, 15), {"x": x})
    cast = "g (map(int64, float) x) => (y) { y = ai.onnx.ml.CastMap(x) }"
    vector = cast.replace("CastMap", "DictVectorizer<int64_vocabulary = [3, 1]>")
    for name, text in ("CastMap", cast), ("DictVectorizer", vector):
        yield Original(name, test_features.ml_model(text), {"x": {1: 2.0}})


def _classical():
    x, rng, numbers = random(3, 4), np.random.default_rng(0), random(12).tolist()
    kernel = {"kernel_type": "RBF", "kernel_params": [0.1, 0, 3], "support_vectors": numbers}
    kernel |= {"coefficients": numbers[:3], "rho": [0.1]}
    classes = {"vectors_per_class": [2, 1], "classlabels_ints": [0, 1], "outputs": 2}
    forest = test_trees.listed_forest(rng, "class", lambda n: [n % 3], trees=3)
    for name, inputs, opset, options in [
        *test_features.NODES,
        ("LinearRegressor", [x], 1, {"coefficients": numbers, "targets": 3}),
        ("SVMRegressor", [x], 1, {"n_supports": 3, **kernel}),
        ("SVMClassifier", [x], 1, {"prob_a": [-1.0], "prob_b": [0.0], **classes, **kernel}),
        (
            "TreeEnsembleClassifier",
            [x],
            3,
            {"classlabels_strings": ["a", "b", "c"], "outputs": 2, **forest},
        ),
        ("ZipMap", [x], 1, {"classlabels_int64s": [1, 2, 3, 4]}),
    ]:
        yield name, inputs, opset, {"domain": "ai.onnx.ml", **options}
