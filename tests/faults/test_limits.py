import pickle

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_plaidml import InputError, LimitError, Limits, backend
from tests.faults.child import call, cap, linux_only
from tests.support import assert_close, ints, parse, random

X = np.float32([1, 2, 3])
BIG = 10**6


def graph(body, **weights):
    return parse(f"g (float[3] x) => (y) {{ {body} }}", 20, **weights)


def with_functions(count, body):
    header = '<domain: "my", opset_import: ["" : 17, "my" : 1]>'
    functions = [f"{header} F{n} (a) => (c) {{ {body.format(n + 1)} }}" for n in range(count)]
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 17, "my" : 1]> g (float[3] x) => (y) { y = my.F0(x) }'
        f"{' '.join(functions)} {header} F{count} (a) => (c) {{ c = Neg(a) }}"
    )


def doubling(levels):
    return with_functions(levels, "b = my.F{0}(a)  c = my.F{0}(b)")


def nested_calls(levels):
    return with_functions(levels - 1, "c = my.F{0}(a)")


def nested_branches(levels):
    model = graph("y = Neg(x)", go=np.array(True))
    node = model.graph.node[0]
    for level in range(levels):
        node.CopyFrom(helper.make_node("If", ["go"], list(node.output)))
        for name in ("else_branch", "then_branch"):
            branch = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            branch.output.add(name=f"{name}{level}")
            branch.node.append(helper.make_node("Neg", ["x"], [f"{name}{level}"]))
        node = branch.node[0]
    return model


def sparse(size):
    model = graph("y = Add(x, big)")
    parts = (onnx.numpy_helper.from_array(a, "big") for a in (np.float32([1]), ints(0)))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [size, 1]))
    return model


def growing_constant():
    steps = " ".join(f"c{n + 1} = Concat<axis = 0>(c{n}, c{n})" for n in range(50))
    return graph(f"{steps} s = ReduceSum(c50) y = Add(x, s)", c0=X)


def many_constants():
    steps = " ".join(f"c{n + 1} = Neg(c{n})" for n in range(5000))
    return graph(f"c0 = ConstantOfShape(n) {steps} y = Add(x, c5000)", n=ints(2**23, 1))


GREEDY = {
    r"'big' \(ConstantOfShape": graph(
        "big = ConstantOfShape(n) y = Add(x, big)", n=ints(BIG, BIG, 1)
    ),
    r"'big' \(Expand": graph("big = Expand(x, n) y = ReduceSum(big)", n=ints(BIG, BIG, 3)),
    r"'y' \(Expand": graph("y = Expand(x, n)", n=ints(2**62, 2**62, 3)),
    r"'y' \(Tile": graph("y = Tile(x, n)", n=ints(2**40)),
    r"'y' \(Pad": graph("y = Pad(x, n)", n=ints(0, 2**40)),
    r"'y' \(Range": graph("y = Range(a, b, a)", a=np.int64(1), b=np.int64(2**40)),
    r"'y' \(Resize": graph('y = Resize(x, "", "", n)', n=ints(2**40)),
    r"'y' \(OneHot": graph("y = OneHot(x, n, v)", n=np.int64(2**40), v=X[:2]),
    r"'y' \(RandomNormal": graph(f"y = RandomNormal<shape = [{BIG}, {BIG}]>()"),
    r"'y' \(ConstantOfShape": graph(
        "s = Mul(x, k) n = Cast<to = 7>(s) y = ConstantOfShape(n)", k=np.float32(BIG)
    ),
    r"'big' \(MatMul.*folded_terms": graph(
        "c = ConstantOfShape(n) big = MatMul(c, c) y = Add(big, big)", n=ints(5000, 5000)
    ),
    r"'c\d+' \(Concat.*folded_bytes": growing_constant(),
    r"'c\d+' \(Neg.*folded_bytes": many_constants(),
    r"'y' \(Reshape": graph("s = Expand(one, n) y = Reshape(x, s)", one=ints(1), n=ints(10**8)),
    r"'big'": sparse(2**40),
    r"input 'x'": parse(f"g (float[{BIG}, {BIG}] x) => (y) {{ y = Neg(x) }}"),
    r"'y' \(my.F0.*function_nodes": doubling(40),
    r"\(my.F65.*nesting_depth": nested_calls(500),
    r"\(If.*nesting_depth": nested_branches(100),
}


def refuse_greedy_models(engine):
    plain = backend.prepare(graph("y = Neg(x)"), engine=engine)
    cap(1500 * 2**20, cpu_seconds=30)
    for culprit, model in GREEDY.items():
        with pytest.raises(LimitError, match=culprit):
            backend.prepare(model, engine=engine, limits=Limits(folded_bytes=2**28)).run(X)
    assert_close(plain.run(X), [-X])


@linux_only
def test_greedy_models_are_refused_within_a_cap_on_memory_and_time(engine):
    call(refuse_greedy_models, engine)


@pytest.mark.parametrize(
    ("model", "limit", "enough", "expected"),
    [
        (graph("t = Tile(x, n) y = ReduceMax(t)", n=ints(100)), "tensor_bytes", 1200, X[2:]),
        (sparse(1000), "tensor_bytes", 12000, np.eye(1000, 1, dtype=np.float32) + X),
        (graph("p = MatMul(w, w) y = Mul(x, p)", w=X), "folded_terms", 3, X * 14),
        (
            graph("c = ConstantOfShape(n) e = Exp(c) s = ReduceMax(e) y = Add(x, s)", n=ints(1000)),
            "folded_bytes",
            4000,
            X + 1,
        ),
        (nested_calls(80), "nesting_depth", 80, -X),
        (nested_branches(5), "nesting_depth", 5, -X),
        (doubling(5), "function_nodes", 94, X),
    ],
)
def test_each_limit_can_be_set(model, limit, enough, expected, monkeypatch):
    too_few = enough // 2 if limit == "folded_bytes" else enough - 1  # weights earn a few more
    rep = backend.prepare(model, engine="numpy", limits=Limits(**{limit: enough}))
    assert_close(rep.run(X), [expected])
    with pytest.raises(LimitError, match=f"node '.*raise {limit}"):
        backend.run_model(model, X, engine="numpy", limits=Limits(**{limit: too_few}))
    monkeypatch.setenv("ONNX_PLAIDML_LIMITS", f" {limit} = {too_few} ,")
    with pytest.raises(LimitError, match=limit):
        backend.run_model(model, X, engine="numpy")
    assert_close(pickle.loads(pickle.dumps(rep)).run(X), [expected])


def test_the_default_depth_runs_and_no_depth_overflows_the_stack():
    assert_close(backend.run_model(nested_branches(64), X, engine="numpy"), [-X])
    with pytest.raises(LimitError, match="recursion"):
        backend.prepare(nested_calls(2000), engine="numpy", limits=Limits(nesting_depth=5000))


def test_a_size_that_grows_past_the_limit_is_refused_though_nothing_compiles(engine):
    model = parse(
        "g (float[n, 1] x) => (y) { t = Transpose(x) all = Add(x, t) y = ReduceMax(all) }"
    )
    rep = backend.prepare(model, engine=engine, limits=Limits(tensor_bytes=10_000))
    for n in (5, 6):
        rep.run(random(n, 1))
    with pytest.raises(LimitError, match=r"'all' \(Add.*\[51, 51\] needs 10,404 bytes"):
        rep.run(random(51, 1))
    assert rep.run(random(50, 1))[0] == 2 * random(50, 1).max()


@pytest.mark.parametrize(
    ("limit", "message"), [("largest", "allows 30,000 in one piece"), ("capacity", "has 30,000")]
)
def test_the_devices_own_limits_name_the_node(limit, message, opencl, monkeypatch):
    model = parse("g (float[n, 1] x) => (y) { t = Transpose(x) y = MatMul(x, t) }")
    rep = backend.prepare(model, engine=opencl)
    monkeypatch.setattr(rep._runtime.engine.driver, limit, 30_000)
    for n in (100, 5, 6, 100, 7):
        x = random(n, 1)
        if n < 100:
            assert_close(rep.run(x), [x @ x.T])
        else:
            with pytest.raises(LimitError, match=rf"'y' \(MatMul.*40,000 bytes.*{message}"):
                rep.run(x)


@pytest.mark.parametrize("value", [-1, "8", None, True, float("inf")])
def test_a_limit_is_a_number(value):
    with pytest.raises(InputError, match="nesting_depth"):
        Limits(nesting_depth=value)


@pytest.mark.parametrize(
    "text", ["depth=3", "nesting_depth", "nesting_depth=-1", "tensor_bytes=1G"]
)
def test_a_mistake_in_the_variable_is_reported(text, monkeypatch):
    monkeypatch.setenv("ONNX_PLAIDML_LIMITS", text)
    with pytest.raises(InputError, match=r"ONNX_PLAIDML_LIMITS.*tensor_bytes, folded_bytes"):
        backend.prepare(graph("y = Neg(x)"), engine="numpy")
