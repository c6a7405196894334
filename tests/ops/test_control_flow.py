import _thread

import numpy as np
import pytest

from onnx_plaidml import InputError, ModelError, backend, extend
from tests.support import assert_close, assert_follows_sizes, ints, oracle, parse, random

NESTED = """g (float[n] x, int64 trips) => (float[n] y, float[?, n] trace) <int64 two = {2}> {
    step = Abs(x)
    y, trace = Loop(trips, "", x) <body = outer (int64 i, bool c, float[n] a)
            => (bool d, float[n] b, float[n] seen) {
        d = Identity(c)
        seen = Neg(a)
        early = Less(i, two)
        b = If(early) <
            then_branch = first () => (float[n] r) { r = Mul(a, x) },
            else_branch = later () => (float[n] r) {
                r = Loop(i, c, a) <body = inner (int64 j, bool e, float[n] p)
                        => (bool f, float[n] q) {
                    f = Identity(e)
                    q = Add(p, step)
                }>
            }>
    }>
}"""


def run(text, *inputs, opset=17):
    return backend.run_model(parse(text, opset), inputs, engine="numpy")


def test_nested_bodies_read_outer_values_and_run_on_the_device(engine):
    model, feeds = parse(NESTED), {"x": random(5), "trips": np.array(4)}
    rep = backend.prepare(model, engine=engine)
    assert_close(rep.run(feeds), oracle(model, feeds))
    on_host = {place.operator for place in rep.placement() if place.where == "host"}
    assert not on_host


def test_a_growing_tensor_does_not_compile_on_each_trip(engine):
    text = """g (float[n] x, int64 trips) => (float[?] y) <int64[1] zero = {0}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] r) {
            d = Identity(c)
            end = Unsqueeze(i, zero)
            head = Slice(x, zero, end)
            longer = Concat <axis = 0> (a, head)
            r = Neg(longer)
        }>
    }"""
    feeds = [{"x": random(40), "trips": np.array(30)}]
    assert_follows_sizes(parse(text), feeds, engine=engine, compilations=4)


COUNTING = """g (int64 limit, bool go) => (int64 last, int64[?] all) <int64 three = {{3}}> {{
    last, all = Loop({}, three) <body = b (int64 i, bool c, int64 a)
            => (bool d, int64 r, int64 s) {{
        d = Less(i, three)  r = Add(a, i)  s = Neg(i)
    }}>
}}"""


@pytest.mark.parametrize("controls", ["limit, go", 'limit, ""', '"", go', '"", ""'])
@pytest.mark.parametrize("limit, go", [(2, True), (9, True), (0, True), (-1, True), (2, False)])
def test_when_a_loop_stops(controls, limit, go):
    model = parse(COUNTING.format(controls))
    feeds = {"limit": np.array(limit), "go": np.array(go)}
    assert_close(backend.run_model(model, feeds, engine="numpy"), oracle(model, feeds))


@pytest.mark.parametrize("declared", ["float16[2,3]", "float16[a,b]", "float16[]"])
def test_no_trips_give_empty_outputs_of_the_right_shape(declared):
    text = f"""g (float[n,m] x, int64 trips) => (float[] y, float16[] all) {{
        y, all = Loop(trips, "", x) <body = b (int64 i, bool c, float[] a)
                => (bool c, float[] r, {declared} s) {{
            r = Neg(a)  t = Transpose(a)  s = Cast <to = 10> (t)
        }}>
    }}"""
    x = random(3, 2)
    assert_close(run(text, x, np.array(0)), [x, np.empty((0, 2, 3), np.float16)])


def test_no_trips_over_an_empty_tensor_cannot_fail():
    text = """g (float[n,m] x, int64 trips) => (float[] all) {
        all = Loop(trips) <body = b (int64 i, bool c) => (bool c, float[m] s) {
            rows = SplitToSequence <keepdims = 0> (x)  s = SequenceAt(rows, i)
        }>
    }"""
    assert_close(run(text, random(0, 2), np.array(0)), [random(0, 0)])


def test_a_branch_that_is_not_taken_may_be_invalid():
    text = """g (bool c) => (float[] y) <float[2] w = {1, 2}, int64[1] axis = {0}> {
        y = If(c) <then_branch = a () => (float[] r) { [bad] r = Squeeze(w, axis) },
                   else_branch = b () => (float[] w) { }>
    }"""
    assert_close(run(text, np.array(False)), [np.float32([1, 2])])
    with pytest.raises(ModelError, match=r"\(If.*'bad' \(Squeeze"):
        run(text, np.array(True))


def test_ctrl_c_stops_an_endless_loop():
    @extend.host_step("PressCtrlC", since=1, domain="test.keys")
    def press(trip):
        if trip == 3:
            _thread.interrupt_main()
        return trip < 10_000

    text = """g () => (int64[] all) {
        all = Loop() <body = b (int64 i, bool c) => (bool d, int64 i) {
            d = test.keys.PressCtrlC(i)
        }>
    }"""
    with pytest.raises(KeyboardInterrupt):
        run(text)


SCAN_BODY = """body = b (float[] s, float[] p, float[] q)
        => (float[?,?] t, float[?,?] u, float[?,?] v) {
    m = Mul(p, q)  t = Add(s, m)  u = Sub(t, k)  v = Transpose(p)
}"""


def scan_model(opset, lengths="", **attributes):
    settings = "".join(f", {name} = {value}" for name, value in attributes.items())
    text = f"""g (float[] s0, float[] x0, float[] x1, float k, int64[] n)
            => (float[] y, float[] y0, float[] y1) {{
        y, y0, y1 = Scan({lengths} s0, x0, x1) <{SCAN_BODY}, num_scan_inputs = 2{settings}>
    }}"""
    return parse(text, opset)


def scan_feeds(state, x0, x1, lengths=()):
    x1 = np.ascontiguousarray(x1)
    return {"s0": state, "x0": x0, "x1": x1, "k": random(), "n": ints(*lengths)}


@pytest.mark.parametrize("seed", range(16))
def test_scan_matches_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    axes = rng.integers(-3, 3, 2).tolist()
    model = scan_model(
        [11, 16, 21][seed % 3],
        scan_input_axes=axes,
        scan_output_axes=rng.integers(0, 3, 2).tolist(),
        scan_input_directions=rng.integers(0, 2, 2).tolist(),
        scan_output_directions=rng.integers(0, 2, 2).tolist(),
    )
    x0, x1 = (np.moveaxis(random(4, 2, 3, seed=n), 0, axis).copy() for n, axis in enumerate(axes))
    feeds = scan_feeds(random(2, 3), x0, x1)
    assert_close(backend.run_model(model, feeds, engine="numpy"), oracle(model, feeds))


@pytest.mark.parametrize("lengths", ['"",', "n,"])
@pytest.mark.parametrize("directions", [[0, 0], [1, 0]])
def test_scan_8_matches_onnxruntime(lengths, directions):
    model = scan_model(8, lengths, directions=directions)
    feeds = scan_feeds(random(2, 2, 3), random(2, 4, 2, 3), random(2, 4, 2, 3, seed=1), [4, 4])
    assert_close(backend.run_model(model, feeds, engine="numpy"), oracle(model, feeds))


def test_scan_8_reverses_and_pads_each_sequence_by_its_length():
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    feeds = scan_feeds(np.float32([10, 20]), x, x, [2, 0])
    state, _, seen = backend.run_model(
        scan_model(8, "n,", directions=[1, 0]), feeds, engine="numpy"
    )
    assert_close([state, seen], [np.float32([14, 20]), np.float32([[2, 1, 0], [0, 0, 0]])])


def test_an_empty_scan_keeps_the_other_axes():
    state = random(2, 3)
    feeds = scan_feeds(state, random(0, 2, 3), random(0, 2, 3))
    got = backend.run_model(scan_model(16, scan_output_axes=[-1, 1]), feeds, engine="numpy")
    assert_close(got, [state, random(2, 3, 0), random(3, 0, 2)])
    feeds = scan_feeds(random(0, 2, 3), random(0, 4, 2, 3), random(0, 4, 2, 3))
    got = backend.run_model(scan_model(8, '"",'), feeds, engine="numpy")
    assert_close(got, [random(0, 2, 3), random(0, 4, 2, 3), random(0, 4, 3, 2)])


@pytest.mark.parametrize(
    "length, attributes, error, complaint",
    [
        (3, {}, InputError, "differ in length"),
        (4, {"scan_input_axes": [0]}, ModelError, "must have 2"),
        (4, {"scan_input_axes": [0, 2]}, ModelError, "out of range"),
        (4, {"scan_output_directions": [0, 2]}, ModelError, "0 or 1"),
    ],
)
def test_bad_scans_are_refused(length, attributes, error, complaint):
    feeds = scan_feeds(random(2), random(4, 2), random(length, 2))
    with pytest.raises(error, match=f"Scan.*{complaint}"):
        backend.run_model(scan_model(16, **attributes), feeds, engine="numpy")


@pytest.mark.parametrize(
    "body, complaint",
    [
        ("(int64 i) => (int64 i) { }", "has 1 input"),
        ("(int64 i, bool c) => (bool c, int64[] r) { r = Range(zero, i, n) }", "changes shape"),
        ("(int64 i, bool c) => (bool[] r, bool c) { r = NonZero(i) }", "expected one value"),
    ],
)
def test_bad_loop_bodies_are_refused(body, complaint):
    text = f"g (int64 n) => (int64[] y) <int64 zero = {{0}}> {{ y = Loop(n) <body = b {body}> }}"
    with pytest.raises((ModelError, InputError), match=f"Loop.*{complaint}"):
        run(text, np.array(3))
