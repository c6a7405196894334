import numpy as np
import onnx
import pytest

from onnx_plaidml import ModelError, UnsupportedError, backend
from tests.support import assert_close

X = np.float32([-2, 1, 4])
HEADER = '<domain: "my", opset_import: ["" : 17, "my" : 1]>'


def model(body, *functions):
    functions = (f if f.startswith("<") else HEADER + f for f in functions)
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 17, "my" : 1]>'
        f"g (float[3] x) => (float[3] y) {{ {body} }} {' '.join(functions)}"
    )


def run(body, *functions):
    return backend.run_model(model(body, *functions), [X], engine="numpy")[0]


def test_nested_calls_keep_their_values_apart():
    square = "Square (x) => (y) { t = Mul(x, x)  y = Identity(t) }"
    fourth = "Fourth (y) => (x) { t = my.Square(y)  x = my.Square(t) }"
    body = 't = Neg(x)  "a/t" = Abs(x)  a = my.Fourth(t)  b = my.Square(x)  y = Sum(a, b, t, "a/t")'
    assert_close(run(body, fourth, square), X**4 + X**2 - X + abs(X))


@pytest.mark.parametrize("given, slope", [("<slope = 0.5>", 0.5), ("", 0.25)])
def test_attributes_pass_through_two_calls_or_take_the_default(given, slope):
    outer = "Outer <slope> (x) => (y) { y = my.Inner <a: float = @slope> (x) }"
    inner = "Inner <a: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @a> (x) }"
    assert_close(run(f"y = my.Outer {given} (x)", outer, inner), np.maximum(X, slope * X))


def test_an_attribute_that_nobody_gives_takes_the_operators_default():
    leaky = "Leaky <a> (x) => (y) { y = LeakyRelu <alpha: float = @a> (x) }"
    assert_close(run("y = my.Leaky(x)", leaky), np.maximum(X, 0.01 * X))


def test_overloads_are_different_functions():
    functions = "F (x) => (y) { y = Abs(x) }", "F (x) => (y) { y = Neg(x) }"
    subject = model("a = my.F(x)  y = my.F(a)", *functions)
    subject.functions[1].overload = subject.graph.node[1].overload = "negate"
    assert_close(backend.run_model(subject, [X], engine="numpy")[0], -abs(X))


def test_a_function_has_its_own_opset():
    old = '<domain: "my", opset_import: ["" : 6]> F (x) => (y) { y = Clip <max = 2.0> (x) }'
    assert_close(run("y = my.F(x)", old), np.minimum(X, 2))


def test_inputs_and_outputs_may_be_left_out():
    clip = "F (x, low, high) => (spare, y) { y = Clip(x, low, high)  spare = Neg(y) }"
    body = """z = Constant <value = float {0}> ()
        "", a = my.F(x, "", z)  b = my.F(x, z)  y = Add(a, b)"""
    assert_close(run(body, clip), -abs(X))


def test_an_output_may_be_an_input_or_a_duplicate():
    function = "F (x) => (x, y, y) { y = Mul(x, x) }"
    assert_close(run("a, b, c = my.F(x)  y = Sum(a, b, c)", function), X + 2 * X * X)


def test_subgraphs_in_a_function_see_its_values_and_attributes():
    power = """Power <count> (x) => (y) {
        n = Constant <value_int: int = @count> ()
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[3] n) => (bool c, float[3] t) {
            m = Constant <value_int: int = @count> ()  f = CastLike(m, x)
            s = my.Product(n, x)  t = Add(s, f)
        }>
    }"""
    product = "Product (a, b) => (n) { n = Mul(a, b) }"
    body = "n = Neg(x)  y = my.Power <count = 2> (n)"
    assert_close(run(body, power, product), (X * X + 2) * -X + 2)


def test_a_graph_given_as_an_attribute_reads_the_callers_values():
    either = """Either <branch> (x) => (y) {
        t = Constant <value = bool {1}> ()
        y = If(t) <then_branch: graph = @branch, else_branch: graph = @branch>
    }"""
    body = "t = Neg(x)  y = my.Either <branch = b () => (float[3] r) { r = Mul(t, x) }> (t)"
    assert_close(run(body, either), -X * X)


@pytest.mark.parametrize(
    "functions, complaint",
    [
        (["F (a) => (b) { b = my.F(a) }"], "calls itself"),
        (["F (a) => (b) { b = my.G(a) }", "G (a) => (b) { b = my.F(a) }"], "calls itself"),
        (["F (a) => (b) { b = Add(a, x) }"], "nothing defines"),
        (["F () => (b) { b = Constant <value_int = 1> () }"], "only 0 input"),
        (["F (a, b) => (b) { c = Neg(a) }"], "input that is left out"),
    ],
)
def test_invalid_functions_are_refused(functions, complaint):
    with pytest.raises(ModelError, match=complaint):
        run("y = my.F(x)", *functions)


def test_a_reference_outside_a_function_is_refused():
    with pytest.raises(ModelError, match=r"LeakyRelu.*outside any function"):
        run("y = LeakyRelu <alpha: float = @a> (x)")


def test_an_unsupported_operator_counts_only_if_it_is_called():
    function = "F (a) => (b) { [inner] b = my.Mystery(a) }"
    assert_close(run("y = Neg(x)", function), -X)
    with pytest.raises(UnsupportedError, match=r"'call/inner' \(my.Mystery"):
        run("[call] y = my.F(x)", function)
