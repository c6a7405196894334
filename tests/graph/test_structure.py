"""Unusual graphs that must run, and malformed ones that must give our errors."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_plaidml import ModelError, UnsupportedError, backend, graph
from tests.support import assert_close, ints, node_model, parse

X = np.float32([-2, 1, 4])
TRUE = np.array(True)


def model_of(body, **weights):
    return parse(f"g (float[3] x) => (float[3] y) {{ {body} }}", **weights)


def run(model):
    return backend.run_model(model, [X], engine="numpy")


def test_nodes_may_come_in_any_order():
    assert_close(run(model_of("y = Mul(a, b)  b = Neg(a)  a = Add(x, x)")), [-4 * X * X])


def test_shapes_and_types_need_not_be_declared():
    model = model_of("a = Add(x, x)  y = Neg(a)")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    model.graph.output[0].ClearField("type")
    assert_close(run(model), [-2 * X])
    model.graph.input[0].ClearField("type")
    assert_close(run(model), [-2 * X])


def test_a_newer_ir_version_may_have_unknown_fields():
    model = model_of("y = Neg(x)")
    model.ir_version = onnx.IR_VERSION + 50
    assert_close(run(model.SerializeToString() + b"\xfa\x07\x03new"), [-X])


def test_outputs_without_a_node_of_their_own_belong_to_the_caller(engine):
    text = """g (float[3] x) => (float[3] x, float[3] w, float[3] y, float[3] y, float[3] z) {
        y = Neg(x)  z = Identity(y)
    }"""
    rep = backend.prepare(parse(text, w=2 * X), engine=engine)
    fed = X.copy()
    for _ in range(2):
        for got, want in zip(rep.run([fed]), [X, 2 * X, -X, -X, -X], strict=True):
            assert_close(got, want)
            got[...] = 7
    assert_close(fed, X)


@pytest.mark.parametrize(
    "name", ['*/ "\\\n#error', "%s{0}\x1b[2J", "名前\0", "../a", "a" * 999], ids=range(5)
)
def test_names_may_hold_any_characters(engine, name):
    nodes = [helper.make_node("Neg", [name], [name * 2], name)]
    x, y = (helper.make_tensor_value_info(name * n, 1, [name]) for n in (1, 2))
    model = helper.make_model(helper.make_graph(nodes, name, [x], [y]))
    assert_close(backend.run_model(model, {name: X}, engine=engine)[name * 2], -X)


def test_names_need_not_be_utf8():
    data = model_of("QQ = Neg(x)  y = Abs(QQ)").SerializeToString().replace(b"QQ", b"\xff\xfe")
    assert_close(run(data), [abs(X)])


def test_unused_imports_are_ignored_and_the_highest_version_counts():
    model = model_of("y = Clip(x, low)", low=np.float32(0))
    imports = [("com.unknown", 99), ("ai.onnx.ml", 3), ("ai.onnx", 6)]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in imports)
    assert_close(run(model), [np.maximum(X, 0)])


@pytest.mark.parametrize("cells", [ints(1, 5), ints([0, 1], [1, 2])])
def test_sparse_initializers(cells):
    model = parse("g (float[3] x) => (float[2,3] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(cells), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_close(run(model), [X + np.float32([[0, 7, 0], [0, 0, 9]])])
    model.graph.sparse_initializer[0].dims[1] = 2
    with pytest.raises(ModelError, match="'w' cannot be read: an index is outside"):
        run(model)


def branch(body):
    subgraph = f"b () => (float[3] r) {{ {body} }}"
    return f"If(c) <then_branch = {subgraph}, else_branch = {subgraph}>"


@pytest.mark.parametrize(
    "body, expected",
    [
        (f"y = {branch('x = Neg(x)  r = Add(x, x)')}", -2 * X),
        (f"y = {branch('a = Abs(x)  x = Neg(a)  r = Mul(a, x)')}", -X * X),
        (f"r = Abs(x)  y = {branch('r = Neg(r)')}", -abs(X)),
        (f"r = {branch('r = Neg(x)')}  y = Add(r, r)", -2 * X),
        (f"a = Identity(x) y = {branch('x = Abs(a) r = ' + branch('r = Sub(x, a)'))}", abs(X) - X),
        (f"y = {branch('r = Neg(later)')}  later = Abs(x)", -abs(X)),
        (f"y = {branch('w = Neg(x)  r = Add(w, w)')}", -2 * X),
    ],
    ids=range(7),
)
def test_a_subgraphs_names_shadow_outer_ones(body, expected):
    assert_close(run(model_of(body, c=TRUE, w=np.float32(9))), [expected])


def test_attributes_of_the_first_ir_version_have_no_type():
    model = model_of("a = LeakyRelu <alpha = 0.5> (x)  y = Transpose <perm = [0]> (a)")
    for node in model.graph.node:
        node.attribute[0].ClearField("type")
    assert_close(run(model), [np.maximum(X, X / 2)])


@pytest.mark.parametrize(
    "body, complaint",
    [
        ("y = Neg(z)", r"Neg.*reads 'z', which nothing defines"),
        ("z = Neg(x)", "an output reads 'y'"),
        ("y = Abs(b)  a = Neg(b)  b = Neg(a)", r"cycle: node '[ab]' \(Neg"),
        ("y = Add(x, y)", r"cycle: node 'y' \(Add.* needs 'y'"),
        (f"y = Abs(a)  a = {branch('r = Neg(a)')}", r"cycle: node 'a' \(If"),
        (f"c = Less(x, x)  y = {branch('r = Neg(z)')}", r"'r' \(Neg.*reads 'z', which nothing"),
        ("y, y = Dropout(x)", "'y' is defined by"),
        ("y = ReduceMax <keepdims = 2> (x)", r"ReduceMax.*'keepdims' is 2; expected 0 or 1"),
        ('y = com.microsoft.QuickGelu <alpha = "1"> (x)', "'alpha' must be one number"),
        ("y = Cast <to = float[2] {1, 2}> (x)", "'to' must be one integer"),
        ("y = Constant <value = [1.0], value_float = [1.0]> ()", "must be one tensor"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined by"),
        ("x = Constant <value_float = 1.0> ()  y = Neg(x)", "'x', which is an input"),
        ("y = Neg(x, x)", "do not fit"),
        ('y = Add("", x)', "left out"),
        ('y = Sum(x, "", x)', "left out"),
        ("y, z = Neg(x)", "2 outputs"),
        ("y = Concat(x, x)", r"Concat.*'axis'"),
        ("y = Softmax <axis = 0.5> (x)", r"Softmax.*'axis' must be one integer"),
        ("y = Softmax <axis = 0, axis = 0> (x)", "twice"),
        ("y = Transpose <perm = 0> (x)", "'perm' must be a list of integers"),
        ('y = Elu <alpha = "1"> (x)', "'alpha' must be one number"),
        ("y = If(x) <then_branch = 1, else_branch = 2>", "must be one graph"),
        ("s = SequenceConstruct(x)  y = Neg(s)", r"Neg.*not a tensor"),
    ],
)
def test_malformed_graphs_are_refused(body, complaint):
    with pytest.raises(ModelError, match=complaint):
        run(model_of(body))


def test_an_unknown_attribute_is_refused_but_a_private_note_is_not():
    with pytest.raises(UnsupportedError, match=r"Neg.*unknown attribute 'twice'"):
        run(model_of("y = Neg <twice = 1> (x)"))
    assert_close(run(model_of("y = Neg <__note = 1> (x)")), [-X])


def test_nodes_know_which_inputs_may_be_text():
    text = """g (string[2] s, int64[1] i) => (float a, float b, float c, float d) {
        picked = Gather(s, i)  a = Cast <to = 1> (picked)
        size = Shape(s)        b = Cast <to = 1> (size)
        t = Cast <to = 8> (b)  c = CastLike(t, b)
        parts, counts = StringSplit(s)  d = Cast <to = 1> (counts)
    }"""
    nodes = graph.load(parse(text, opset=20)).nodes
    reading_text = {node.outputs[0] for node in nodes if node.text_inputs}
    assert reading_text == {"picked", "a", "size", "c", "parts"}


def test_a_weight_that_a_run_can_feed_is_not_fixed():
    model, _ = node_model("Add", [np.float32(1), np.float32(2)], 17, constants=[0, 1])
    model.graph.input.append(onnx.ValueInfoProto(name="x0"))
    assert graph.load(model).nodes[0].fixed_scalars == {1: 2}
