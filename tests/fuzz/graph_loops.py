"""Steps that loop. A body is grown like any graph, on the values of its first trip."""

import numpy as np
from onnx import helper

from tests.fuzz import graph_arithmetic as arithmetic
from tests.fuzz import graph_layers as layers
from tests.fuzz import graph_views as views
from tests.fuzz.graph_builder import Value, fixed, need
from tests.support import ints

_STEPS = (*arithmetic.STEPS, *arithmetic.STEPS, *views.STEPS, *layers.STEPS)
_JUMPS = {
    *("ArgMax", "ArgMin", "Cast", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less"),
    *("LessOrEqual", "Mod", "QuantizeLinear", "Round", "Sign", "TopK", "Hardmax"),
}
"""A rounding in an earlier trip may tip these, and nothing would have measured that."""
_SATURATING = {"ReduceL1", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
"""Integers may overflow in a later trip. onnxruntime then saturates these, and we wrap."""


class _Body:
    """Meanwhile, the nodes that the graph gains are a subgraph's."""

    def __init__(self, g):
        self._g, self.parameters = g, []

    def __enter__(self):
        self._lengths = len(self._g.nodes), len(self._g.values)
        return self

    def __exit__(self, *_):
        g, (nodes, values) = self._g, self._lengths
        self.nodes = g.nodes[nodes:]
        del g.nodes[nodes:], g.values[values:]

    def parameter(self, arrays):
        g = self._g
        self.parameters.append(Value(g._name("p"), list(map(np.asarray, arrays)), [0.0] * g.runs))
        g.named[self.parameters[-1].name] = self.parameters[-1]
        return self.parameters[-1]

    def graph(self, results):
        """The subgraph, and what it reads from outside."""
        g, read = self._g, set(_names_read(self.nodes))
        inputs = list(map(_declared, self.parameters))
        outputs = list(map(_declared, results))
        graph = helper.make_graph(self.nodes, g._name("body"), inputs, outputs)
        return graph, [x for x in map(g.named.get, sorted(read - {""})) if x not in self.parameters]


def _declared(x):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    return helper.make_tensor_value_info(x.name, kind, [None] * x.rank)


def _all_nodes(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _names_read(nodes):
    made = {name for node in _all_nodes(nodes) for name in node.output}
    made |= {x.name for node in _all_nodes(nodes) for a in node.attribute for x in a.g.input}
    return (name for node in _all_nodes(nodes) for name in node.input if name not in made)


def _is_like(y, x):
    return y.dtype == x.dtype and all(
        a.shape == b.shape for a, b in zip(y.arrays, x.arrays, strict=True)
    )


def _steady(g, step, x):
    start = len(g.nodes)
    y = step(g, x)
    need(_is_like(y, x) and y is not x)
    operators = {node.op_type for node in g.nodes[start:]}
    need(operators.isdisjoint(_JUMPS if x.is_float else {"Cast", *_SATURATING}))
    return y


def _product(g, x):
    need(x.is_float and x.rank)
    size = fixed(x.shape[-1])
    weights = g.tensor([size, size], lambda shape: g.numbers(shape, x.dtype, scale=size**-0.5))
    return g.node("MatMul", x, weights)


def _advanced(g, x, counter, depth):
    """A few steps that keep the shape."""
    g.values.append(x)
    for _ in range(g.number(1, 3)):
        kind = g.pick("any", "any", "product", "row", "branch", "loop")
        if kind == "row" and counter:
            y = g.attempt(_with_a_row, x, counter)
        elif kind == "branch" and counter and depth:
            y = g.attempt(_branch, x, counter, depth - 1)
        elif kind == "loop" and depth:
            y = g.attempt(loop, x, depth - 1, counter)
        else:
            steps = [_product] * (kind == "product") + [g.pick(*_STEPS) for _ in range(12)]
            y = next(filter(None, (g.attempt(_steady, step, x) for step in steps)), None)
        if y and _is_like(y, x):
            g.values.append(x := y)
    return g.node("Identity", x)


def _with_a_row(g, x, counter):
    """Trips stay below 12."""
    need(x.dtype != bool)
    if g.chance(0.5) or not x.rank:
        row = g.node("Gather", g.operand(x, [12, *x.shape]), counter)
    else:
        axis = g.number(0, x.rank - 1)
        length, stride = fixed(x.shape[axis]), g.pick(1, 2)
        table = g.operand(x, [*x.shape[:axis], length + 12 * stride, *x.shape[axis + 1 :]])
        start = g.node("Mul", counter, ints(stride))
        row = g.node("Slice", table, start, g.node("Add", start, ints(length)), ints(axis))
    return g.node(g.pick("Add", "Max"), x, row)


def _branch(g, x, counter, depth):
    condition = g.node("Less", g.node("Mod", counter, np.int64(3)), np.int64(g.pick(1, 2)))
    graphs, captured, steps = {}, [], 1
    for name in ("then_branch", "else_branch"):
        with _Body(g) as body:
            y = _advanced(g, x, counter, depth)
        graphs[name], read = body.graph([y])
        captured, steps = captured + read, steps + len(list(_all_nodes(body.nodes)))
    return g.node("If", condition, captured=captured, steps=steps, **graphs)


def loop(g, x, depth=2, outer_counter=None):
    need(x.dtype != np.float16 and all(0 < array.size <= 8000 for array in x.arrays))
    most, ending = g.pick(1, 2, 3, 5, 11), g.pick("count", "count", "condition", "both")
    limit = g.tensor((), lambda _: np.array(g.number(max(1, most - 2), most)), fed=0.5)
    is_stacking = g.chance(0.5) and not outer_counter
    if outer_counter and g.chance(0.5):
        limit = outer_counter
    with _Body(g) as body:
        counter, verdict = body.parameter([0] * g.runs), body.parameter([True] * g.runs)
        states = [body.parameter(x.arrays) for _ in range(g.pick(1, 1, 2))]
        g.values += states
        results = [_advanced(g, state, counter, depth) for state in states][:: g.pick(1, -1)]
        rows = [g.node("Identity", g.pick(*results, *states, counter))] * is_stacking
        if ending == "count":
            verdict = g.node("Identity", verdict)
        else:
            verdict = g.node("Less", counter, limit if ending == "condition" else np.int64(3))
    graph, captured = body.graph([verdict, *results, *rows])
    inputs = None if ending == "condition" else limit, np.array(True), *[x] * len(states)
    count, steps = len(results + rows), most * len(list(_all_nodes(body.nodes)))
    made = g.node("Loop", *inputs, outputs=count, captured=captured, steps=steps, body=graph)
    return _one_of(g, made)


def scan(g, x):
    need(x.rank and x.dtype not in (np.float16, bool) and all(0 < a.size <= 8000 for a in x.arrays))
    axis = g.number(0, x.rank - 1)
    need(x.shape[axis].max() <= 40)
    initial = g.operand(x, [*x.shape[:axis], *x.shape[axis + 1 :]])
    with _Body(g) as body:
        state = body.parameter(initial.arrays)
        row = body.parameter(np.take(array, 0, axis) for array in x.arrays)
        result = _advanced(g, g.node(g.pick("Add", "Max"), state, row), None, 1)
        seen = g.node("Identity", g.pick(result, state))
    graph, captured = body.graph([result, seen])
    ways = {
        "scan_input_axes": [axis],
        "scan_input_directions": [g.pick(0, 1)],
        "scan_output_axes": [g.number(0, x.rank - 1)],
        "scan_output_directions": [g.pick(0, 1)],
    }
    steps = int(x.shape[axis].max()) * len(list(_all_nodes(body.nodes)))
    options = {"captured": captured, "steps": steps, "body": graph, "num_scan_inputs": 1, **ways}
    return _one_of(g, g.node("Scan", initial, x, outputs=2, **options))


def _one_of(g, made):
    """The others become outputs of the graph."""
    made = made if isinstance(made, list) else [made]
    chosen = g.pick(*made)
    g.values += (y for y in made if y is not chosen)
    return chosen


STEPS = (loop, loop, scan)
