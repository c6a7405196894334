"""Nodes that are invalid, or that ask for boundless work, get an error that names the cause."""

import numpy as np
import pytest

from onnx_plaidml import Error, LimitError, Limits, backend
from tests.support import assert_close, ints, node_model, parse, random, run_node

X, IMAGE = random(3, 4), random(1, 2, 4, 4)
ONE, HUGE = np.float32(1), 2**40
TEXT = np.array(["a", "b"], object)
LIMITS = Limits(tensor_bytes=2**20)
GRAMS = {"max_gram_length": 1, "min_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
GRAMS |= {"ngram_counts": [0], "ngram_indexes": [0], "pool_int64s": [1]}


def run(operator, inputs, opset, options):
    model, feeds = node_model(operator, inputs, opset, **options)
    return backend.run_model(model, feeds, engine="numpy", limits=LIMITS)


def named_by_operator(cases):
    return [pytest.param(*case, id=case[0]) for case in cases]


INVALID = [
    ("Not", [ints(1, 2)], 1, {}, "expected bool"),
    ("And", [ints(1), ints(2)], 7, {}, "expected bool"),
    ("Reciprocal", [ints(2)], 13, {}, "floating-point"),
    ("Gather", [X, np.uint64([2**64 - 1])], 13, {}, "not uint64"),
    ("ReverseSequence", [X, np.float32([1, 2, 1, 2])], 10, {}, "sequence_lens must be integers"),
    ("Trilu", [X, np.float32(0.5)], 14, {}, "k must be integers"),
    ("Compress", [X, ints(1, 0)], 11, {}, "expected bool"),
    ("QuantizeLinear", [X, ONE, np.int64(0)], 21, {}, "int64 is not a quantised type"),
    ("QuantizeLinear", [X, ONE], 23, {"precision": 6}, "precision is int32"),
    ("DynamicQuantizeLinear", [np.int8([1])], 11, {}, "floating-point"),
    ("DequantizeLinear", [ints(HUGE), ONE], 21, {}, "int64 is not a quantised type"),
    ("Pad", [ints(1)], 2, {"pads": [1, 1], "value": np.nan}, "int64 cannot hold"),
    ("OneHot", [ints(1), np.float32(3e38), ints(0, 1)], 11, {}, "depth is"),
    ("RNN", [random(2, 1, 3), random(1, 2, 3), random(1, 2, 2)], 14, {"clip": -1.0}, "clip is -1"),
    ("Attention", [IMAGE] * 3 + [None] * 3 + [ints(5)], 24, {}, "nonpad_kv_seqlen is out of range"),
    ("GridSample", [random(1, 1, 0, 2), random(1, 1, 1, 2)], 20, {}, "no cells to read"),
    ("GridSample", [random(*[1] * 22), random(*[1] * 21, 20)], 20, {}, "over 20 axes"),
    ("MaxPool", [IMAGE], 12, {"kernel_shape": [1, 1], "strides": [HUGE, 1]}, "strides must be"),
    ("Resize", [X, None, np.float32([1, 3e38])], 13, {}, "a scale is"),
    ("MelWeightMatrix", [ints(8, 8), *ints(16, 8192), ONE, ONE], 17, {}, "expected one value"),
    ("Dropout", [X, np.float32([0.5, 0.5]), np.True_], 13, {}, "expected one value"),
    ("TfIdfVectorizer", [ints(1)], 9, GRAMS | {"ngram_counts": [0, HUGE]}, "does not fit the pool"),
    ("StringConcat", [TEXT, TEXT.repeat(2)], 20, {}, "do not broadcast"),
    ("StringSplit", [X], 9, {}, "cannot be a tensor of numbers"),
]


@pytest.mark.parametrize("operator, inputs, opset, options, complaint", named_by_operator(INVALID))
def test_an_invalid_node_is_refused(operator, inputs, opset, options, complaint):
    with pytest.raises(Error, match=rf"'subject' \({operator}.*{complaint}"):
        run(operator, inputs, opset, options)


BOUNDLESS = [
    ("RandomNormal", [], 1, {"shape": [2**20]}),
    ("Multinomial", [X], 7, {"sample_size": 2**20}),
    ("MelWeightMatrix", [*ints(2**12, 2**12, 8192), ONE, ONE], 17, {}),
    ("TfIdfVectorizer", [ints(1)], 9, GRAMS | {"ngram_indexes": [2**20]}),
    ("StringConcat", [TEXT.repeat(500), TEXT.repeat(500)[:, None]], 20, {}),
    ("StringSplit", [np.array(["a " * 1000, *TEXT.repeat(500)], object)], 20, {}),
    ("NonZero", [np.ones((2**9, 2**9), bool)], 13, {}),
    ("SplitToSequence", [np.empty((HUGE, 0), np.float32)], 11, {}),
    ("Unique", [np.empty((HUGE, 0), np.float32)], 11, {"axis": 0}),
    ("MaxPool", [IMAGE], 12, {"kernel_shape": [HUGE, 2], "auto_pad": "SAME_UPPER"}),
    ("Reshape", [ONE, ints(*[1] * 33)], 14, {}),
    ("Einsum", [ONE] * 300, 12, {"equation": "," * 299}),
]


@pytest.mark.parametrize("operator, inputs, opset, options", named_by_operator(BOUNDLESS))
def test_boundless_work_is_refused(operator, inputs, opset, options):
    with pytest.raises(LimitError, match=rf"'subject' \({operator}"):
        run(operator, inputs, opset, options)


def test_an_endless_loop_cannot_fill_the_memory_with_its_rows():
    text = """g (float[100000] x) => (rows) {
        rows = Loop("", "") <body = b (i, bool going) => (going, row) { row = Neg(x) }>
    }"""
    with pytest.raises(LimitError, match=r"Loop.*\[3, 100000\]"):
        backend.run_model(parse(text), [random(100_000)], engine="numpy", limits=LIMITS)


def test_an_endless_loop_cannot_fill_the_memory_with_a_sequence():
    text = """g (float[10000] x) => (all) {
        none = SequenceEmpty()
        all = Loop("", "", none) <body = b (i, bool going, s) => (going, t) {
            t = SequenceInsert(s, x)
        }>
    }"""
    with pytest.raises(LimitError, match="SequenceInsert"):
        backend.run_model(parse(text), [random(10_000)], engine="numpy", limits=LIMITS)


def test_a_text_cannot_be_doubled_past_the_limit():
    nodes = " ".join(f"s{n + 1} = StringConcat(s{n}, s{n})" for n in range(24))
    model = parse(f"g () => (s24) {{ {nodes} }}", 20, s0=TEXT)
    with pytest.raises(LimitError, match=r"'s20' \(StringConcat"):
        backend.prepare(model, engine="numpy", limits=LIMITS)


def test_a_sequence_that_repeats_a_tensor_cannot_be_joined_past_the_limit():
    text = """g (float[100000] x) => (y) {
        s = SequenceConstruct(x, x, x)  y = ConcatFromSequence <axis = 0> (s)
    }"""
    with pytest.raises(LimitError, match="ConcatFromSequence"):
        backend.run_model(parse(text), [random(100_000)], engine="numpy", limits=LIMITS)


def test_a_response_window_may_be_far_wider_than_the_channels(engine):
    [y] = run_node("LRN", [IMAGE], 13, size=HUGE + 1, alpha=float(HUGE), beta=1.0, engine=engine)
    assert_close(y, IMAGE / (1 + np.square(IMAGE).sum(1, keepdims=True)))


@pytest.mark.parametrize("shift", [2**32, -(2**32), 2**62])
def test_pads_may_move_an_axis_far_away(engine, shift):
    inputs = [X, ints(shift, 0, -shift, 0), ONE]
    assert_close(run_node("Pad", inputs, 13, constants=[1], engine=engine), [np.ones_like(X)])


def test_an_einsum_of_many_operands():
    assert_close(
        run_node("Einsum", [ints(1, -1)] * 100, 12, equation="i," * 99 + "i"), [ints(2).sum()]
    )


def test_narrow_labels_may_name_few_of_many_classes():
    x = random(2, 300)
    [loss] = run_node("NegativeLogLikelihoodLoss", [x, np.int8([1, 127])], 13, reduction="none")
    assert_close(loss, -x[[0, 1], [1, 127]])
