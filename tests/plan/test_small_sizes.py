"""Counts that data decides, among them 0 and 1, need one compilation."""

import itertools

import numpy as np
import pytest

from onnx_plaidml import InputError, ModelError, backend
from onnx_plaidml.engines.numpy import NumpyEngine
from tests.support import assert_close, assert_follows_sizes, ints, oracle, parse, random

ZERO, ONE = ints(0), ints(1)
COUNTS = (3, 0, 1, 7, 2, 0, 1)


def keeping(count, length=8):
    return np.arange(length) < count


def after_selection(body, shape="8,4", **weights):
    """A model whose `body` computes `y` from `v`, the rows of `x` that `keep` marks."""
    text = f"""g (float[{shape}] x, bool[8] keep) => (y) {{
        v = Compress<axis = 0>(x, keep)  {body} }}"""
    return parse(text, 20, zero=ZERO, one=ONE, **weights)


UNARY = """Abs Ceil Cos Elu Erf Exp Flatten Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN
    LeakyRelu Log LogSoftmax LogSoftmax<axis=0> Neg Reciprocal Relu Round Shape Sigmoid Sign Sin
    Size Softmax Softmax<axis=0> Softplus Sqrt Tanh Transpose"""
BODIES = [
    *(f"y = {name}(v)" for name in UNARY.split()),
    *(f"y = {name}(v, v)" for name in ("Add", "Div", "Less", "Max", "Mean", "Pow", "Sum")),
    *(
        f"y = Reduce{name}(v, {axis})"
        for name in ("L2", "Max", "Mean", "Min", "Prod", "Sum")
        for axis in ("zero", "one")
    ),
    "y = Concat<axis = 0>(v, x, v)",
    "y = Gemm<transB = 1>(v, x)",
    "y = LayerNormalization(v, row)",
    "y = Slice(v, one, three, zero)",
    "y = Slice(v, zero, three, zero)",
    "y = Pad(v, sides)",
    "a, y = Split<axis = 1, num_outputs = 2>(v)",
    "s = Shape(v) y = Reshape(v, s)",
    "s = Shape(v) y = Expand(row, s)",
    "s = Shape<end = 1>(v) r = Concat<axis = 0>(s, minus) y = Reshape(v, r)",
    "n = Size(v) z = Squeeze(zero, zero) o = Squeeze(one, zero) y = Range(z, n, o)",
]


def assert_like_specialised(model, feed_sets, monkeypatch):
    """Returns how often the model compiled."""
    rep = backend.prepare(model, engine="numpy")
    results = [rep.run(feeds) for feeds in feed_sets]
    monkeypatch.setattr(NumpyEngine, "takes_small_sizes", False)
    for got, feeds in zip(results, feed_sets, strict=True):
        assert_close(got, backend.run_model(model, feeds, engine="numpy"))
    return rep._runtime.compilations


@pytest.mark.parametrize("counts", [COUNTS, COUNTS[1:], COUNTS[2:]], ids=["3", "0", "1"])
@pytest.mark.parametrize("body", BODIES)
def test_one_program_serves_every_count(body, counts, monkeypatch):
    weights = {"row": random(4), "three": ints(3), "sides": ints(0, 1, 0, 2), "minus": ints(-1)}
    feed_sets = [{"x": random(8, 4), "keep": keeping(count)} for count in counts]
    assert assert_like_specialised(after_selection(body, **weights), feed_sets, monkeypatch) <= 1


@pytest.mark.parametrize(
    "body",
    [
        "y = Squeeze(v)",
        "y = CumSum(v, zero)",
        "y = Hardmax<axis = 0>(v)",
        "y = Pad(v, ends)",
        "y = Gemm<transA = 1>(v, v)",
    ],
)
def test_what_depends_on_a_size_being_0_or_1_compiles_for_it(body, monkeypatch):
    feed_sets = [{"x": random(8, 4), "keep": keeping(count)} for count in COUNTS]
    model = after_selection(body, ends=ints(1, 0, 2, 0))
    assert assert_like_specialised(model, feed_sets, monkeypatch) <= 3


@pytest.mark.parametrize("counts", [(8, 1, 8), (1, 8, 1)])
def test_a_single_selected_row_broadcasts(counts):
    feed_sets = [{"x": random(8, 4), "keep": keeping(count)} for count in counts]
    assert_follows_sizes(after_selection("y = Add(v, x)"), feed_sets, compilations=2)


def test_an_index_into_an_empty_selection_is_an_error(engine):
    text = """g (float[8,4] x, bool[8] keep, int64[1] at) => (y) {
        v = Compress<axis = 0>(x, keep)  y = Gather(v, at) }"""
    rep, x = backend.prepare(parse(text), engine=engine), random(8, 4)
    assert_close(rep.run([x, keeping(3), ints(2)])[0], x[2:3])
    with pytest.raises(InputError, match="out of range"):
        rep.run([x, keeping(1), ints(1)])
    with pytest.raises(ModelError, match="out of range"):
        rep.run([x, keeping(0), ints(0)])


def test_several_counts_in_one_segment_compile_once(engine):
    text = """g (float[8,16,6,6] x, bool[8] first, bool[8] second) => (y, best) {
        a = Compress<axis = 0>(x, first)
        b = Compress<axis = 0>(x, second)
        c = Conv<pads = [1,1,1,1]>(a, w)
        d = ConvTranspose<pads = [1,1,1,1]>(b, w)
        both = Concat<axis = 0>(c, d)
        p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(both)
        f = Flatten(p)
        g = MatMul(f, m)
        y = Softmax(g)
        best = Slice(y, zero, three, zero) }"""
    weights = {"w": random(16, 16, 3, 3) / 12, "m": random(144, 5) / 12}
    model = parse(text, zero=ZERO, three=ints(3), **weights)
    feed_sets = [
        {"x": random(8, 16, 6, 6), "first": keeping(a), "second": keeping(b)}
        for a, b in itertools.product((0, 1, 5), repeat=2)
    ]
    assert_follows_sizes(model, feed_sets, engine=engine, share=1e-4, compilations=1)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("transform", ["pytorch_half_pixel", "align_corners", "asymmetric"])
def test_a_resize_to_lengths_from_data_compiles_once(transform, mode):
    text = f"""g (float[1,1,5,5] x, float[2] box) => (y) {{
        lengths = Cast<to = 7>(box)
        sizes = Concat<axis = 0>(one, one, lengths)
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "{transform}">(x,,, sizes)
    }}"""
    feed_sets = [
        {"x": random(1, 1, 5, 5), "box": np.array(box, np.float32)}
        for box in itertools.product((7, 5, 1, 3), repeat=2)
    ]
    assert_follows_sizes(parse(text, one=ONE), feed_sets, compilations=2)


def test_a_resize_that_changes_nothing_keeps_infinities_apart():
    text = """g (float[1,1,2,2] x, float[2] box) => (y) {
        lengths = Cast<to = 7>(box)
        sizes = Concat<axis = 0>(one, one, lengths)
        y = Resize<mode = "linear">(x,,, sizes) }"""
    rep = backend.prepare(parse(text, one=ONE), engine="numpy")
    x = np.array([[[[1, np.inf], [2, 3]]]], np.float32)
    rep.run([x, [4.0, 4.0]])
    np.testing.assert_array_equal(rep.run([x, [2.0, 2.0]])[0], x)


def test_a_loop_whose_carried_tensor_grows_compiles_once(engine):
    text = """g (int64 trips, float[0,4] start, float[1,4] row) => (y) {
        y = Loop(trips, , start) <body = b (int64 i, bool go, float[?,4] so_far) => (on, longer) {
            on = Identity(go)
            sum = ReduceSum(so_far, zero)
            next = Add(sum, row)
            longer = Concat<axis = 0>(so_far, next) }> }"""
    model = parse(text, zero=ZERO)
    feeds = {"start": random(0, 4), "row": random(1, 4)}
    feed_sets = [feeds | {"trips": np.array(trips)} for trips in (1, 0, 20, 5)]
    assert_follows_sizes(model, feed_sets, engine=engine, compilations=1)


DETECTOR = """g (float[1,4,16,16] image, float[12,4] boxes, float[12] scores) => (kept, pasted) {
    best, order = TopK(scores, ten)
    sorted = Gather(boxes, order)
    b = Unsqueeze<axes = [0]>(sorted)
    s = Unsqueeze<axes = [0, 1]>(best)
    triples = NonMaxSuppression(b, s, ten, half, half)
    column = Slice(triples, two, three, one)
    chosen = Squeeze<axes = [1]>(column)
    corners = Gather(sorted, chosen)
    kept = Clip<min = 0.0, max = 15.0>(corners)
    count = Shape(chosen)
    images = ConstantOfShape<value = int64[1] {0}>(count)
    features = Resize<mode = "nearest">(image, scales)
    crops = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2, spatial_scale = 2.0>(
        features, kept, images)
    left = Slice(kept, zero, one, one)
    is_right = Greater(left, four)
    found = NonZero(is_right)
    rows = Gather(found, scalar_zero)
    right = Gather(crops, rows)
    grown = ConvTranspose<strides = [2, 2]>(right, w)
    masks = Sigmoid(grown)
    small = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(masks)
    targets = Unsqueeze<axes = [1, 2, 3]>(rows)
    shape = Shape(small)
    places = Expand(targets, shape)
    merged = Scatter(crops, places, small)
    pasted = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(merged) }"""


def test_a_detector_at_opset_10_follows_its_detections(engine):
    numbers = {"zero": ZERO, "one": ONE, "two": ints(2), "three": ints(3), "ten": ints(10)}
    model = parse(
        DETECTOR,
        10,
        scalar_zero=np.array(0),
        half=np.array([0.5], np.float32),
        four=np.array(4, np.float32),
        scales=np.array([1, 1, 2, 2], np.float32),
        w=random(4, 4, 2, 2),
        **numbers,
    )
    rep, rng = backend.prepare(model, engine=engine), np.random.default_rng(0)
    counts, compilations = set(), set()
    for confident in (5, 0, 1, 12, 2, 0, 8, 1):
        low = rng.uniform(-2, 11, (12, 2))
        feeds = {
            "image": random(1, 4, 16, 16, seed=confident),
            "boxes": np.hstack([low, low + rng.uniform(2, 7, (12, 2))]).astype(np.float32),
            "scores": (rng.random(12) / 3 + 0.6 * keeping(confident, 12)).astype(np.float32),
        }
        got = rep.run(feeds)
        if confident:
            assert_close(got, oracle(model, feeds))
        else:  # onnxruntime's ConvTranspose and Scatter refuse some empty tensors
            assert [y.shape for y in got] == [(0, 4), (0, 4, 4, 4)]
        counts.add(len(got[0]))
        compilations.add(rep._runtime.compilations)
    assert counts > {0, 1, 2}
    assert len(compilations) == 1


@pytest.mark.parametrize(
    "selection", ["v = Compress<axis = -1>(x, keep)", "k = Where(keep, x, nought) v = Unique(k)"]
)
def test_every_selection_has_an_open_count_from_the_first_run(selection):
    text = f"g (float[1,8] x, bool[8] keep) => (y) {{ {selection} y = Neg(v) }}"
    feed_sets = [{"x": random(1, 8), "keep": keeping(count)} for count in COUNTS]
    model = parse(text, nought=np.array(0, np.float32))
    assert_follows_sizes(model, feed_sets, compilations=1 + ("Where" in selection))
