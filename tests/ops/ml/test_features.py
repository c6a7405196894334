"""Scalers, encoders and maps against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from onnx_plaidml import InferenceSession, InputError, backend
from tests.support import assert_like_oracle, ints, oracle, parse, random, run_node

ML = {"domain": "ai.onnx.ml"}
X = np.float32([[1, -2, 0], [0, 0, 0], [-1, -4, -3], [2.5, np.nan, 7]])
WORDS = np.array([["a", "zz"], ["", "ü"]], object)
NODES = [
    ("Scaler", [X], 1, {"offset": [1.0, 2, 3], "scale": [2.0, 3, 4]}),
    ("Scaler", [ints(1, 2)], 1, {"offset": [1.0], "scale": [0.5]}),
    ("Imputer", [X], 1, {"imputed_value_floats": [4.0, 5, 6], "replaced_value_float": np.nan}),
    ("Imputer", [ints(1, 0)], 1, {"imputed_value_int64s": [9]}),
    *(("Normalizer", [X[:3]], 1, {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Normalizer", [X], 1, {"norm": "MAX"}),
    ("Binarizer", [X[:3]], 1, {"threshold": -2.0}),
    ("FeatureVectorizer", [X, X[:, :2]], 1, {"inputdimensions": [2, 4]}),
    ("ArrayFeatureExtractor", [random(2, 3, 4), ints(3, 0, 3)], 1, {}),
    ("ArrayFeatureExtractor", [WORDS.ravel(), ints(3, 0).reshape(2, 1)], 1, {}),
    ("OneHotEncoder", [X[:3]], 1, {"cats_int64s": [1, -4, 0, 8]}),
    ("OneHotEncoder", [WORDS], 1, {"cats_strings": ["ü", "a"]}),
    ("CategoryMapper", [WORDS], 1, {"cats_strings": ["ü", "a"], "cats_int64s": [5, 6]}),
    ("CategoryMapper", [ints(6, 1)], 1, {"cats_strings": ["ü", "a"], "cats_int64s": [5, 6]}),
    ("LabelEncoder", [ints(1, 2, -1)], 1, {"classes_strings": ["x", "y"]}),
    (
        "LabelEncoder",
        [X],
        4,
        {"keys_floats": [7, np.nan, -4, 1], "values_int64s": [1, 2, 3, 4]},
    ),
    ("LabelEncoder", [WORDS], 2, {"keys_strings": ["", "a"], "values_floats": [1.0, 2]}),
    ("LabelEncoder", [ints(3, 4)], 2, {"keys_int64s": [3], "values_strings": ["three"]}),
    (
        *("LabelEncoder", [np.arange(-3, 40)], 4),
        {
            "keys_tensor": from_array(np.arange(30, 0, -3)),
            "values_tensor": from_array(np.arange(10.0)),
            "default_tensor": from_array(np.array([0.5])),
        },
    ),
]


@pytest.mark.parametrize(
    "operator, inputs, opset, attributes",
    NODES,
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_like_onnxruntime(engine, operator, inputs, opset, attributes):
    assert_like_oracle(operator, inputs, opset, engine=engine, **attributes, **ML)


@pytest.mark.parametrize(
    "operator, inputs, attributes, complaint",
    [
        ("OneHotEncoder", [ints(1, 2)], {"cats_int64s": [1], "zeros": 0}, "not among"),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a"], "zeros": 0}, "not among"),
        ("ArrayFeatureExtractor", [X, ints(3)], {}, "out of range"),
        ("Binarizer", [X], {}, "NaN"),
    ],
)
def test_data_that_has_no_answer_is_refused(operator, inputs, attributes, complaint):
    with pytest.raises(InputError, match=complaint):
        run_node(operator, inputs, 1, **attributes, **ML)


def ml_model(text, **weights):
    model = parse(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    return model


def test_maps_come_in_and_go_out():
    model = ml_model(
        """g (map(string, float) x) => (seq(map(int64, float)) y) {
            v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a", "c"]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [9, 2, 4]>(v) }"""
    )
    feeds, session = {"x": {"a": 0.1, "c": 2.0}}, InferenceSession(model, engine="numpy")
    got, want = session.run(None, feeds), oracle(model, feeds)
    assert (got, list(got[0][0])) == (want, list(want[0][0]))
    assert [a.type for a in session.get_inputs() + session.get_outputs()] == [
        "map(string,tensor(float))",
        "seq(map(int64,tensor(float)))",
    ]
    for wrong in {1: 2.0}, {"a": "text"}, {"a": [1.0, 2.0]}, np.zeros(3):
        with pytest.raises(InputError):
            session.run(None, {"x": wrong})


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("to", ["float", "int64", "string"])
def test_cast_map(form, to):
    model = ml_model(
        f"""g (map(int64, float) x) => ({to}[?, ?] y) {{
            y = ai.onnx.ml.CastMap<cast_to = "TO_{to.upper()}", map_form = "{form}", max_map = 5>(x)
        }}"""
    )
    feeds = {"x": {3: 1.5, 1: -2.0}}
    (got,), (want,) = backend.run_model(model, feeds, engine="numpy"), oracle(model, feeds)
    assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


def test_a_map_of_strings_is_parsed():
    """onnxruntime's Python interface cannot feed one."""
    text = 'g (map(int64, string) x) => (y) { y = ai.onnx.ml.CastMap<cast_to = "TO_INT64">(x) }'
    rep = backend.prepare(ml_model(text), engine="numpy")
    assert rep.run({"x": {3: "9007199254740993", 1: "-2.5"}})[0].tolist() == [[-2, 2**53 + 1]]
    with pytest.raises(InputError, match="cannot be cast"):
        rep.run({"x": {1: "seven"}})


def test_strings_beside_arithmetic_do_not_move_it_to_the_host(native):
    model = ml_model(
        """g (float[N, 3] x) => (string[?, ?] y) {
            p = MatMul(x, w) best = ArgMax<axis = 1>(p)
            y = ai.onnx.ml.ArrayFeatureExtractor(names, best) }""",
        w=random(3, 4),
        names=WORDS.ravel(),
    )
    rep = backend.prepare(model, engine=native)
    assert rep.run([X[:3]])[0].tolist() == oracle(model, {"x": X[:3]})[0].tolist()
    assert [node.where for node in rep.placement()] == ["device", "device", "host"]
