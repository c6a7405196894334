"""Operators and spellings that are not in the standard, against onnxruntime."""

import numpy as np
import pytest

from onnx_plaidml import ModelError, backend, graph
from onnx_plaidml.plan.survey import survey
from tests.support import assert_like_oracle, ints, node_model, parse, random, run_node

IMAGES, MS = random(2, 3, 5, 6), {"domain": "com.microsoft"}
BOXES = np.float32([[0, 0, 1, 1], [0.9, 0.1, 0.2, 0.7], [-0.3, 0.4, 0.6, 1.2]])
TEXTS = np.array([["Hello, wörld! a bc", ""], ["x", "one;two  three;"]], object)
TOKENS = {"mark": 0, "pad_value": "#", "mincharnum": 1, **MS}
NODES = [
    ("Scale", [IMAGES], 7, {"scale": 3.0}),
    ("Crop", [IMAGES], 7, {"border": [1, 2, 3, 0]}),
    ("Crop", [IMAGES], 7, {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ("MeanVarianceNormalization", [IMAGES], 7, {"across_channels": 0, "normalize_variance": 0}),
    ("MeanVarianceNormalization", [IMAGES], 7, {"across_channels": 1, "normalize_variance": 1}),
    *(
        (name, [IMAGES], 19, {"kernel_shape": [7, 2], "strides": [3, 2], **more})
        for name, more in [
            ("MaxPool", {"outputs": 2}),
            ("AveragePool", {}),
            ("AveragePool", {"count_include_pad": 1, "pads": [1, 0, 0, 0]}),
            ("LpPool", {}),
        ]
    ),
    *(
        ("CropAndResize", [IMAGES, BOXES, np.int32([1, 0, 1]), np.int32(size)], 1, more | MS)
        for size in ([4, 3], [1, 2])
        for more in ({"extrapolation_value": 9.0}, {"mode": "nearest"})
    ),
    ("Inverse", [random(3, 4, 4)], 1, MS),
    ("CDist", [random(5, 3), random(4, 3)], 1, {"metric": "euclidean", **MS}),
    ("ExpandDims", [IMAGES, np.int32(-2)], 1, MS),
    ("GatherND", [IMAGES, ints(1, 2, 0, 0).reshape(2, 2)], 1, MS),
    ("Trilu", [IMAGES, np.int64(1)], 1, {"upper": 0, **MS}),
    ("TransposeMatMul", [random(3, 2), random(3, 4)], 1, {"transA": 1, **MS}),
    ("Unique", [np.float32([3, 1, 3, 2])], 1, {"outputs": 3, **MS}),
    ("MurmurHash3", [TEXTS], 1, {"seed": 42, "positive": 0, **MS}),
    ("MurmurHash3", [np.int32([0, -5, 77])], 1, MS),
    ("Tokenizer", [TEXTS], 1, TOKENS | {"tokenexp": "[a-zö]|[a-zö]+", "mincharnum": 2}),
    ("Tokenizer", [TEXTS], 1, TOKENS | {"tokenexp": r"\b\w\w+\b", "mark": 1}),
    ("Tokenizer", [TEXTS], 1, TOKENS | {"separators": [" ", "[;,]"], "mincharnum": 2}),
    ("Tokenizer", [TEXTS[0]], 1, TOKENS | {"tokenexp": ".", "mark": 1}),
    ("Tokenizer", [TEXTS], 1, TOKENS | {"tokenexp": "zz"}),
]


@pytest.mark.parametrize(
    "operator, inputs, opset, attributes",
    NODES,
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_like_onnxruntime(operator, inputs, opset, attributes):
    assert_like_oracle(operator, inputs, opset, **attributes)


def test_an_empty_separator_leaves_characters_whole():
    (got,) = run_node("Tokenizer", [np.array(["aö  €"], object)], 1, separators=[" *"], **TOKENS)
    assert got.tolist() == [["a", "ö", "€"]]


def test_single_characters_cannot_meet_a_minimum_length():
    with pytest.raises(ModelError, match="mincharnum"):
        run_node("Tokenizer", [TEXTS], 1, **TOKENS | {"tokenexp": ".", "mincharnum": 2})


def test_a_singular_matrix_spoils_only_its_own_inverse():
    (got,) = run_node("Inverse", [np.float32([np.ones((2, 2)), 2 * np.eye(2)])], 1, **MS)
    assert np.isnan(got[0]).all()
    np.testing.assert_array_equal(got[1], np.eye(2) / 2)


def test_a_constant_that_contradicts_an_initializer_is_refused():
    text = "g (float[1] x) => (y) { w = Constant<value = float[1] {2}>() y = Add(x, w) }"
    with pytest.raises(ModelError, match="an input or an initializer"):
        backend.prepare(parse(text, w=np.float32([3])), engine="numpy")


def test_a_constant_may_carry_a_tools_mark():
    text = "g (float[1] x) => (y) { w = Constant<value_float = 2.0, is_mine = 1>() y = Add(x, w) }"
    assert backend.run_model(parse(text), [np.float32([3])], engine="numpy")[0] == [5]


@pytest.mark.parametrize("length", [20, 400])
def test_the_real_bins_of_a_real_signal_have_no_noise(engine, length):
    (y,) = run_node("DFT", [random(50, length, 1)], 17, engine=engine, onesided=1)
    assert y[:, [0, -1], 1].tobytes() == bytes(400)


def test_a_survey_says_which_nodes_are_off_the_standard():
    model, _ = node_model("Squeeze", [random(1, 3)], 11, axes=[0, -2])
    notes = survey(graph.load(model), {"x0": [1, 3]}).off_standard
    assert list(notes.values()) == [["an axis is named twice"]]
