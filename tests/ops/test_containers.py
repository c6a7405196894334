import numpy as np
import pytest

from onnx_plaidml import Error, backend
from tests.support import assert_close, assert_like_oracle, ints, oracle, parse, random, run_node

THREE = [random(2, n) for n in (1, 2, 3)]


def model_of(body, result="seq(float[])"):
    return parse(f"g (seq(float[]) s, float[] x, int64 p) => ({result} y) {{ {body} }}")


def feeds(position=0, sequence=THREE):
    return {"s": sequence, "x": random(2, 1, seed=1), "p": np.array(position)}


def check(model, fed):
    assert_close(backend.run_model(model, fed, engine="numpy"), oracle(model, fed))


@pytest.mark.parametrize("position", range(-3, 3))
def test_positions_count_from_either_end(position):
    check(model_of("y = SequenceAt(s, p)", "float[]"), feeds(position))
    check(model_of("y = SequenceErase(s, p)"), feeds(position))
    check(model_of("y = SequenceInsert(s, x, p)"), feeds(position))


def test_the_default_position_is_the_end():
    check(
        model_of("t = SequenceErase(s)  u = SequenceInsert(t, x)  y = SequenceInsert(u, x, p)"),
        feeds(3),
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("split", [None, np.array(2), np.int32(9), ints(1, 0, 4)])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_split_to_sequence(axis, split, keepdims):
    x = random(5, 5, dtype=np.int64)
    # onnxruntime heeds keepdims beside a split, against the specification.
    if split is None or keepdims:
        assert_like_oracle("SplitToSequence", [x, split], 11, axis=axis, keepdims=keepdims)
    else:
        (pieces,) = run_node("SplitToSequence", [x, split], 11, axis=axis, keepdims=0)
        assert_close(np.concatenate(pieces, axis), x)


@pytest.mark.parametrize("split", [None, np.array(2)])
def test_an_empty_axis_splits_into_no_pieces(split):
    assert run_node("SplitToSequence", [random(0, 3), split], 11) == ([],)


@pytest.mark.parametrize("axis, new_axis", [(0, 0), (-1, 0), (2, 1), (-3, 1), (-1, 1)])
def test_concat_from_sequence(axis, new_axis):
    model = model_of(
        f"y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (s)", "float[]"
    )
    check(model, feeds(sequence=[random(2, 3, seed=n) for n in range(4)]))


@pytest.mark.parametrize("sequence", [THREE, []])
def test_sequence_map_pairs_sequences_and_repeats_tensors(engine, sequence):
    body = """y = SequenceMap(s, x, s) <body = b (float[] a, float[] t, float[] c) => (float[] r) {
        m = Mul(a, c)  n = Add(m, t)  r = Mul(n, x)
    }>"""
    fed = feeds(sequence=sequence)
    (got,) = backend.run_model(model_of(body), fed, engine=engine)
    assert_close(got, [(a * a + fed["x"]) * fed["x"] for a in sequence])


def test_a_resulting_sequence_shares_nothing_with_the_inputs():
    fed = feeds()
    (got,) = backend.run_model(model_of("y = SequenceInsert(s, x)"), fed, engine="numpy")
    assert len(fed["s"]) == 3
    assert not any(np.shares_memory(a, b) for a in got for b in (*THREE, fed["x"]))


@pytest.mark.parametrize("value", [None, THREE[0]])
def test_an_optional_chooses_a_branch(value):
    text = """g (optional(float[]) o) => (float[] y, optional(float[]) o) <float[1] none = {9}> {
        has = OptionalHasElement(o)
        y = If(has) <then_branch = a () => (float[] r) { r = OptionalGetElement(o) },
                     else_branch = b () => (float[] none) { }>
    }"""
    y, same = backend.run_model(parse(text), [value], engine="numpy")
    assert_close(y, np.float32([9]) if value is None else value)
    assert (same is None) == (value is None)


@pytest.mark.parametrize(
    "body, position, complaint",
    [
        ("y = SequenceAt(s, p)", 3, "position 3 is outside a sequence of 3"),
        ("y = SequenceErase(s, p)", -4, "position -4 is outside"),
        ("y = SequenceInsert(s, x, p)", 4, "position 4 is outside"),
        ("y = SequenceInsert(s, p)", 0, "float32 and int64"),
        ("y = SequenceAt(x, p)", 0, "'x' cannot be a tensor"),
        ("y = SequenceConstruct(x, s)", 0, "'s' cannot be a sequence"),
        ("e = SequenceEmpty()  y = SequenceErase(e)", 0, "is empty"),
        ("y = ConcatFromSequence <axis = 0> (s)", 0, "cannot be joined"),
        ("y = SplitToSequence(x, p)", 0, "positive size"),
        ("o = Optional <type = float[]> ()  y = OptionalGetElement(o)", 0, "is empty"),
    ],
)
def test_misuse_names_the_node(body, position, complaint):
    with pytest.raises(Error, match=f"node 'y' .*{complaint}"):
        backend.run_model(model_of(body), feeds(position), engine="numpy")
