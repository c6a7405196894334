"""Loops that run inside a segment, and those that turn out to need the host."""

import _thread
import threading
from unittest import mock

import numpy as np
import pytest

from onnx_plaidml import InputError, ModelError, backend
from tests.support import assert_close, ints, oracle, parse, random

WEIGHTS = {
    "w": random(6, 6) * 0.4,
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "first": ints(0),
    "yes": np.array(True),
    "bound": np.float32(40).reshape(()),
    "factor": np.float32(1.5).reshape(()),
}
GRAPHS = {
    "counted": """(float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[?,6] h) => (bool c, float[?,6] o) {
            m = MatMul(h, w)  o = Tanh(m)
        }>
    }""",
    "states change places": """(float[] y, float[] z) {
        start = Neg(x)
        y, z = Loop(k, yes, x, start) <body = b (int64 i, bool c, float[?,6] p, float[?,6] q)
                => (bool c, float[?,6] q, float[?,6] r) {
            m = MatMul(p, w)  r = Add(m, q)
        }>
    }""",
    "rows by the counter": """(float[] y, float[] all) {
        start = ReduceMax <axes = [0], keepdims = 0> (x)
        y, all = Loop(k, yes, start) <body = b (int64 i, bool c, float[6] h)
                => (bool c, float[6] o, float[6] s) {
            row = Gather(x, i)  m = MatMul(h, w)  o = Add(m, row)  s = Identity(o)
        }>
    }""",
    "handed-on weights and a carried counter": """(float[] y, float[] same, float[] all) {
        start = ReduceMax <axes = [0]> (x)
        go = Less(zero, k)
        t, y, same, all = Loop(k, go, zero, start, w) <body = b
                (int64 i, bool c, int64 at, float[1,6] h, float[6,6] v)
                => (bool d, int64 next, float[1,6] o, float[6,6] v, float[1,6] s) {
            row = Gather(x, at)  m = MatMul(h, v)  o = Add(m, row)  s = Neg(o)
            next = Add(at, one)  d = Less(next, k)
        }>
    }""",
    "until a condition": """(float[] y) {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[?,6] h) => (bool d, float[?,6] o) {
            o = Mul(h, factor)  a = Abs(o)  top = ReduceMax <keepdims = 0> (a)  d = Less(top, bound)
        }>
    }""",
    "stacks until a condition": """(float[] y, float[] z) {
        y, all = Loop("", yes, x) <body = b (int64 i, bool c, float[?,6] h)
                => (bool d, float[?,6] o, float[?,6] s) {
            o = Mul(h, factor)  s = Neg(h)
            a = Abs(o)  top = ReduceMax <keepdims = 0> (a)  d = Less(top, bound)
        }>
        z = Relu(all)
    }""",
    "nested, counted by the outer counter": """(float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[?,6] h) => (bool c, float[?,6] o) {
            o = Loop(i, "", h) <body = inner (int64 j, bool e, float[?,6] p)
                    => (bool e, float[?,6] q) {
                row = Gather(x, j)  m = MatMul(p, w)  n = Add(m, row)  q = Tanh(n)
            }>
        }>
    }""",
    "nested conditions": """(float[] y) {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[?,6] h) => (bool d, float[?,6] o) {
            big = Loop("", yes, h) <body = inner (int64 j, bool e, float[?,6] p)
                    => (bool f, float[?,6] q) {
                q = Mul(p, factor)  a = Abs(q)  t = ReduceMax <keepdims = 0> (a)  f = Less(t, bound)
            }>
            o = Div(big, bound)  d = Less(i, k)
        }>
    }""",
    "nested stacks": """(float[] all) {
        all = Loop(two, yes) <body = b (int64 i, bool c) => (bool c, float[?,6] rows) {
            rows = Loop(k, yes) <body = inner (int64 j, bool e) => (bool e, float[6] q) {
                p = Gather(x, j)  r = Gather(w, i)  q = Mul(p, r)
            }>
        }>
    }""",
    "slices by the counter": """(float[] all) {
        all = Loop(two, yes) <body = b (int64 i, bool c) => (bool c, float[?,2] part) {
            at = Mul(i, two)  end = Add(at, two)  axis = Unsqueeze(one, first)
            starts = Unsqueeze(at, first)  ends = Unsqueeze(end, first)
            part = Slice(x, starts, ends, axis)
        }>
    }""",
    "a sequence that is joined": """(float[] y, float[] z) {
        none = SequenceEmpty()
        most = Max(k, one)
        s = Loop(most, yes, none) <body = b (int64 i, bool c, seq(float[]) a)
                => (bool c, seq(float[]) r) {
            at = Unsqueeze(i, first)  end = Add(at, one)  row = Slice(x, at, end)
            m = MatMul(row, w)  r = SequenceInsert(a, m)
        }>
        y = ConcatFromSequence <axis = 1> (s)
        z = ConcatFromSequence <axis = -1, new_axis = 1> (s)
    }""",
    "a sequence of rows": """(float[] all) {
        rows = SplitToSequence <axis = 1, keepdims = 0> (x)  count = SequenceLength(rows)
        all = Loop(count, yes) <body = b (int64 i, bool c) => (bool c, float[?] s) {
            at = Neg(i)  row = SequenceAt(rows, at)  s = Tanh(row)
        }>
    }""",
    "branches": """(float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[?,6] h) => (bool c, float[?,6] o) {
            rest = Mod(i, two)  even = Equal(rest, zero)
            o = If(even) <
                then_branch = a () => (float[?,6] r) { m = MatMul(h, w)  r = Tanh(m) },
                else_branch = z () => (float[?,6] r) { r = Add(h, x) }>
        }>
    }""",
    "a branch guards an index": """(float[] y) {
        more = Add(k, two)
        y = Loop(more, "", x) <body = b (int64 i, bool c, float[?,6] h) => (bool c, float[?,6] o) {
            fits = Less(i, k)
            o = If(fits) <
                then_branch = a () => (float[?,6] r) { row = Gather(x, i)  r = Add(h, row) },
                else_branch = z () => (float[?,6] r) { r = Neg(h) }>
        }>
    }""",
    "a tensor filled row by row": """(float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[?,6] h) => (bool c, float[?,6] o) {
            at = Unsqueeze(i, first)  row = Gather(x, i)  m = MatMul(row, w)
            o = ScatterND(h, at, m)
        }>
    }""",
    "weights that are data": """(float[] y) {
        t = Transpose(x)  v = MatMul(t, x)  small = Div(v, bound)
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[?,6] h) => (bool c, float[?,6] o) {
            u = Tanh(small)  o = MatMul(h, u)
        }>
    }""",
    "a scan": """(float[] y, float[] all) {
        start = ReduceMax <axes = [0], keepdims = 0> (x)
        y, all = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
                scan_output_axes = [1], body = b (float[6] h, float[6] row)
                => (float[6] o, float[6] s) {
            m = MatMul(h, w)  s = Add(m, row)  o = Tanh(s)
        }>
    }""",
}


def model_of(graph):
    return parse(f"g (float[n,6] x, int64 k) => {graph}", **WEIGHTS)


def feeds_of(rows, trips):
    return {"x": random(rows, 6), "k": np.array(trips)}


def on_host(rep):
    return {place.operator for place in rep.placement() if place.where == "host"}


def check(graph, engine, sizes):
    model = model_of(graph)
    rep = backend.prepare(model, engine=engine)
    for feeds in (feeds_of(*size) for size in sizes):
        assert_close(rep.run(feeds), oracle(model, feeds), 1e-4)
    return rep


@pytest.mark.parametrize("name", GRAPHS)
def test_a_loop_runs_inside_its_segment(name, engine):
    assert not on_host(check(GRAPHS[name], engine, [(5, 4), (12, 11), (7, 1), (3, 0)]))


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_a_loop_with_the_gpu_schedules(name, opencl, monkeypatch):
    monkeypatch.setenv("ONNX_PLAIDML_SCHEDULES", "gpu")
    assert not on_host(check(GRAPHS[name], opencl, [(5, 4), (30, 27), (3, 0)]))


@pytest.mark.slow
def test_plaidml_steers_from_the_host(require_engine):
    rep = check(GRAPHS["rows by the counter"], require_engine("plaidml"), [(5, 4)])
    assert on_host(rep) == {"Loop"}


@pytest.mark.slow
@pytest.mark.parametrize("has_llvm", [True, False])
def test_the_host_does_not_wait_for_a_gpu_on_every_trip(opencl, monkeypatch, has_llvm):
    from onnx_plaidml.engines.opencl import native_loop, pacing

    monkeypatch.setenv("ONNX_PLAIDML_SCHEDULES", "gpu")
    if not has_llvm:
        monkeypatch.setattr(native_loop, "loop_code", lambda: None)
    with mock.patch.object(pacing, "batch_end", wraps=pacing.batch_end) as waits:
        check(UNTIL_K, opencl, [(3, 1000)])
    assert 0 < waits.call_count < 12
    check(GRAPHS["nested conditions"], opencl, [(3, 10)])


UNTIL_K = """(float[] y) {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float[?,6] h) => (bool d, float[?,6] o) {
        o = Add(h, x)  d = Less(i, k)
    }>
}"""


@pytest.mark.parametrize("trips", [0, 70_001])
def test_a_long_loop_is_cut_into_launches(trips, on_cpu):
    feeds = {"x": np.ones((2, 6), np.float32), "k": np.array(trips)}
    (y,) = backend.run_model(model_of(UNTIL_K), feeds, engine=on_cpu)
    assert (y == trips + 2).all()


def test_float16_states_are_rounded_after_each_trip(engine):
    text = """g (float16[2] x, int64 k) => (float16[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float16[2] h) => (bool c, float16[2] o) {
            half = Mul(x, small)  more = Add(h, half)  o = Add(more, half)
        }>
    }"""
    x, small = np.float16([1, 3]), np.array(0.0003, np.float16)
    want = x
    for _ in range(50):
        want = (want.astype(np.float32) + 2 * (x * small).astype(np.float32)).astype(np.float16)
    (y,) = backend.run_model(parse(text, small=small), [x, np.array(50)], engine=engine)
    assert (y == want).all()


def test_trip_counts_and_sizes_do_not_compile_again():
    sizes = [(n + 3, n) for n in range(2, 12)]
    assert check(GRAPHS["rows by the counter"], "numpy", sizes)._runtime.compilations <= 2


def test_an_accumulated_sequence_can_be_an_output(engine):
    graph = """(seq(float[]) s) {
        some = SequenceConstruct(w)
        s = Loop(k, yes, some) <body = b (int64 i, bool c, seq(float[]) a)
                => (bool c, seq(float[]) r) {
            row = Gather(x, i)  r = SequenceInsert(a, row)
        }>
    }"""
    assert "Loop" not in on_host(check(graph, engine, [(5, 4), (3, 0)]))


CHUNKS = """(float[] y) {
    none = SequenceEmpty()
    s = Loop(k, yes, none) <body = b (int64 i, bool c, seq(float[]) a) => (bool c, seq(float[]) r) {
        start = Mul(i, two)  at = Unsqueeze(start, first)  end = Add(at, two)
        rows = Slice(x, at, end)  r = SequenceInsert(a, rows)
    }>
    y = ConcatFromSequence <axis = 0> (s)
}"""


def test_a_short_last_slice_is_left_to_the_host(engine):
    assert not on_host(check(CHUNKS, engine, [(6, 3)]))
    assert "Loop" in on_host(check(CHUNKS, engine, [(6, 3), (5, 3), (8, 4), (7, 4), (9, 5)]))


@pytest.mark.parametrize(
    "body",
    [
        "o = Concat <axis = 0> (h, x)",
        """early = Less(i, one)
        o = If(early) <then_branch = a () => (float[] r) { r = Neg(h) },
                       else_branch = z () => (float[] r) { r = ReduceSum(h, first) }>""",
    ],
)
def test_only_the_loop_whose_shapes_change_is_a_host_step(body):
    graph = f"""(float[] z) {{
        [grows] y = Loop(k, "", x) <body = b (int64 i, bool c, float[] h) => (bool c, float[] o) {{
            {body}
        }}>
        [steady] z = Loop(k, "", y) <body = b (int64 i, bool c, float[] h) => (bool c, float[] o) {{
            o = Tanh(h)
        }}>
    }}"""
    places = {p.node: p.where for p in check(graph, "numpy", [(3, 3), (4, 2)]).placement()}
    assert (places["grows"], places["steady"]) == ("host", "device")


def test_more_rows_than_there_is_room_for(native, monkeypatch):
    monkeypatch.setattr("onnx_plaidml.ops.standard.loops._MOST_ROWS", 4)
    assert "Loop" in on_host(check(GRAPHS["stacks until a condition"], native, [(3, 0)]))


@pytest.mark.parametrize("count", ["k", '""'])
def test_an_error_in_a_body_names_its_node_and_ends_the_loop(count, engine):
    graph = f"""(float[] y) {{
        [outer] y = Loop({count}, yes, x) <body = b (int64 i, bool c, float[] h)
                => (bool c, float[] o) {{
            [lookup] row = Gather(x, i)  o = Add(h, row)
        }}>
    }}"""
    rep = backend.prepare(model_of(graph), engine=engine)
    with pytest.raises(InputError, match=r"'outer' \(Loop.*'lookup' \(Gather.*out of range"):
        rep.run(feeds_of(3, 10**15))


def test_a_body_that_never_runs_may_be_invalid():
    graph = """(float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[] h) => (bool c, float[] o) {
            [bad] o = MatMul(h, x)
        }>
    }"""
    rep = check(graph, "numpy", [(3, 0)])
    with pytest.raises(ModelError, match=r"\(Loop.*'bad' \(MatMul"):
        rep.run(feeds_of(3, 1))


def test_an_endless_loop_inside_one_of_no_trips_does_not_run(engine):
    graph = """(float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[] h) => (bool c, float[] o) {
            never = Loop("", yes, x) <body = inner (int64 j, bool e, float[] p)
                    => (bool e, float[] q) { q = Neg(p) }>
            o = Add(h, never)
        }>
    }"""
    check(graph, engine, [(3, 0)])


@pytest.mark.parametrize("verdict", ["Identity(c)", "Less(top, bound)"])
def test_ctrl_c_ends_an_endless_loop(verdict, engine):
    graph = f"""(float[] y) {{
        y = Loop(k, yes, x) <body = b (int64 i, bool c, float[] h) => (bool d, float[] o) {{
            o = Neg(h)  top = ReduceMax <keepdims = 0> (o)  d = {verdict}
        }}>
    }}"""
    rep = check(graph, engine, [(3, 3)])
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        rep.run(feeds_of(3, 2**62))
    assert_close(rep.run(feeds_of(3, 1)), [-random(3, 6)])
    assert not on_host(rep)
