"""Grows an ONNX graph node by node, and knows the right value of every tensor.

onnxruntime computes each node as it is added. It computes the node twice more, with the inputs
moved by the rounding error that they may have, and the difference is the result's own error. So
each tensor gets a tolerance as tight as its history allows, which for most is none at all.
"""

import collections
import contextlib
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper, numpy_helper

OPSET = 21
LARGEST_TENSOR = 200_000
_LARGEST_VALUE = {"f": 1e4, "i": 1e6, "u": 1e6, "b": 1}
_ROUNDING = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-13}
_WINOGRAD_ROUNDING = 2e-5
_LOOSEST = {"float16": 3e-2, "float32": 1e-3, "float64": 1e-3}

_NEVER_ROUND = {
    *("Abs", "ArgMax", "ArgMin", "Cast", "Ceil", "Clip", "Concat", "ConstantOfShape"),
    *("DepthToSpace", "Equal", "Expand", "Flatten", "Floor", "Gather", "GatherElements"),
    *("GatherND", "GlobalMaxPool", "Greater", "GreaterOrEqual", "Identity", "Less", "LessOrEqual"),
    *("Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape"),
    *("ReverseSequence", "Round", "Shape", "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze"),
    *("Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where"),
}
_EXACT_ON_WHOLE_NUMBERS = {
    *("Add", "Conv", "ConvTranspose", "CumSum", "Einsum", "MatMul", "Mod", "Mul", "ReduceL1"),
    *("ReduceSum", "ReduceSumSquare", "ScatterElements", "ScatterND", "Sub", "Sum"),
}
_ROUND_BESIDE_ONE = {
    *("Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Log", "LogSoftmax", "Mish"),
    *("ReduceLogSumExp", "Selu", "Sigmoid", "Softplus", "Tanh"),
}


class Unsuitable(Exception):
    """A step does not fit its tensor, or its result would prove nothing."""


def need(condition):
    if not condition:
        raise Unsuitable


@dataclass(eq=False)
class Value:
    """A tensor in every run of the graph. A `size` has one number for each run, too."""

    name: str
    arrays: list
    errors: list
    shares: list | None = None
    """For each run, a bound on every cell's error as a share of that cell, if there is one."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    @property
    def is_exact(self):
        return not any(self.errors)

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        return [np.array(size) for size in zip(*(a.shape for a in self.arrays), strict=True)]

    def lies_in(self, low, high):
        return all(low <= float(a.min()) and float(a.max()) <= high for a in self.arrays if a.size)


def fixed(size):
    """The size as an int, for a step that cannot follow a change."""
    need(np.ptp(size) == 0)
    return int(np.max(size))


class Graph:
    def __init__(self, seed, runs):
        self.seed, self.runs = seed, runs
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.outputs = [], [], [], []
        self.values = []
        """What later steps may read."""
        self.named = {}
        """The values that a subgraph may have read."""
        self.refusals = collections.Counter()
        """The operators of the nodes that onnxruntime would not run, which are left out."""
        self.shown = set()
        """Values that are outputs even if later steps read them."""
        self.largest = _LARGEST_VALUE
        """By the kind of type: what no result may pass."""
        self._names = 0
        self._noise = np.random.default_rng([seed, 1])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def number(self, low, high):
        """From `low` to `high`, with both."""
        need(low <= high)
        return int(self.rng.integers(low, high + 1))

    def attempt(self, step, *arguments):
        """The step's result; or None, and the graph is as it was."""
        lists = self.nodes, self.inputs, self.weights, self.values
        lengths = [len(each) for each in lists]
        try:
            return step(self, *arguments)
        except Unsuitable:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            return None

    def numbers(self, shape, dtype, *, whole=False, scale=1.0):
        dtype = np.dtype(dtype)
        need(np.prod(shape, dtype=float) <= LARGEST_TENSOR)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f" and not whole:
            return np.asarray(self.rng.standard_normal(shape) * scale, dtype)
        low, high = (0, 8) if dtype.kind == "u" else (-4, 4)
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def input(self, arrays):
        self.inputs.append(Value(self._name("x"), list(arrays), [0.0] * self.runs))
        return self.inputs[-1]

    def constant(self, array):
        self.weights.append(
            Value(self._name("w"), [np.asarray(array)] * self.runs, [0.0] * self.runs)
        )
        return self.weights[-1]

    def tensor(self, shape, make, *, fed=0.3):
        """A weight or an input with these sizes. `make` gives its array for one shape."""
        sizes = [np.broadcast_to(size, self.runs) for size in shape]
        shapes = [tuple(int(size[run]) for size in sizes) for run in range(self.runs)]
        if len(set(shapes)) > 1 or self.chance(fed):
            return self.input(map(make, shapes))
        return self.constant(make(shapes[0]))

    def operand(self, x, shape, *, scale=1.0, fed=0.3):
        """Random numbers of the type of `x`, and whole ones if it holds nothing else."""
        whole = x.is_exact and _is_whole(x)
        return self.tensor(
            shape, lambda s: self.numbers(s, x.dtype, whole=whole, scale=scale), fed=fed
        )

    def node(self, operator, *inputs, outputs=1, exact=False, captured=(), steps=1, **attributes):
        """Inputs are values, arrays or None. `exact` promises that this node does not round.

        One with a subgraph reads the `captured` values too, and rounds in so many `steps`.
        """
        inputs = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        given = [x for x in inputs if x is not None] + list(captured)
        names = [self._name("v") for _ in range(outputs)]
        sources = [x.name if x else "" for x in inputs]
        node = helper.make_node(operator, sources, names, names[0], **attributes)
        rounding = 0.0 if exact else _rounding(operator, given) * steps
        compute = self._computer(node, given)
        runs = [self._measure(compute, given, run, rounding, operator) for run in range(self.runs)]
        self.nodes.append(node)
        results = [
            Value(name, [run[n][0] for run in runs], [run[n][1] for run in runs])
            for n, name in enumerate(names)
        ]
        self.named |= {x.name: x for x in (*given, *results)}
        if operator == "Softmax":
            results[0].shares = _softmax_shares(given[0])
        return results[0] if outputs == 1 else results

    @contextlib.contextmanager
    def any_size(self):
        """Meanwhile, floats may be as large as they like."""
        self.largest = _LARGEST_VALUE | {"f": 1e30}
        try:
            yield
        finally:
            self.largest = _LARGEST_VALUE

    def _name(self, letter):
        self._names += 1
        return f"s{self.seed}_{letter}{self._names}"

    def _computer(self, node, given):
        inputs = [_declare(x.name, x.dtype, [None] * x.rank) for x in dict.fromkeys(given)]
        model = _model([node], inputs, node.output, [])
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4

        def or_refuse(function, *arguments):
            try:
                return function(*arguments)
            except Exception:  # onnxruntime's errors have no base class of their own
                self.refusals[node.op_type] += 1
                raise Unsuitable from None

        session = or_refuse(onnxruntime.InferenceSession, model.SerializeToString(), options)
        return lambda feeds: or_refuse(session.run, None, feeds)

    def _measure(self, compute, given, run, rounding, operator):
        """Each result of one run, with its error."""
        feeds = {x.name: x.arrays[run] for x in given}
        results = compute(feeds)
        need(all(result.size <= LARGEST_TENSOR for result in results))
        is_masking = operator == "Where"  # which may bring in -inf
        need(all(is_masking or np.isfinite(result).all() for result in results))
        need(all(_largest(result) <= self.largest[result.dtype.kind] for result in results))
        doubts = {
            x.name: x.errors[run] + rounding * _largest(x.arrays[run]) * x.is_float for x in given
        }
        moves = {name: self._move(feeds[name].shape) * by for name, by in doubts.items() if by}
        others = [
            compute(feeds | {k: _moved(feeds[k], sign * move) for k, move in moves.items()})
            for sign in ((1, -1) if moves else ())
        ]
        measured = []
        for n, result in enumerate(results):
            error = max((distance(other[n], result) for other in others), default=0.0)
            if result.dtype.kind == "f":
                error += rounding * max(_largest(result), operator in _ROUND_BESIDE_ONE)
                if moves:
                    error = max(error, _ROUNDING[result.dtype.name] * _largest(result))
            need(error <= _LOOSEST.get(result.dtype.name, 0) * _largest(result))
            measured.append((result, error))
        return measured

    def _move(self, shape):
        """Mostly upwards, since errors may add up in a sum, and never too small to flip a test."""
        noise = self._noise.random(shape, np.float32)
        return np.where(noise < 0.4, -1 + noise, (2 + noise) / 3)


def _moved(array, move):
    return np.asarray(array + move).astype(array.dtype)


def _rounding(operator, given):
    """The error that a node adds, as a share of the largest value."""
    floats = [x for x in given if x.is_float]
    if operator in _NEVER_ROUND or not floats:
        return 0.0
    rounding = _ROUNDING[floats[0].dtype.name]
    whole = all(x.is_exact and _is_whole(x) and x.dtype != np.float16 for x in floats)
    if whole and operator in _EXACT_ON_WHOLE_NUMBERS:
        return 0.0
    may_be_winograd = operator == "Conv" and given[1].arrays[0].shape[-2:] == (3, 3)
    if may_be_winograd or operator == "ConvTranspose":
        return max(rounding, _WINOGRAD_ROUNDING)
    return rounding


def _softmax_shares(x):
    """An error in an exponent is a share of the power, once above and once below the line."""
    rounding = _ROUNDING[x.dtype.name]
    pairs = zip(x.arrays, x.errors, strict=True)
    return [2 * error + rounding * (1 + _largest(array) / 8) for array, error in pairs]


def _is_whole(x):
    return not x.is_float or all((array == np.round(array)).all() for array in x.arrays)


def _largest(array):
    array = np.abs(array.astype(np.float64))
    return float(array.max(initial=0, where=np.isfinite(array)))


def distance(a, b):
    """The largest difference. A NaN is infinitely far from everything."""
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    differ = a != b
    return float(np.nan_to_num(np.abs(a[differ] - b[differ]), nan=np.inf).max(initial=0))


def model_of(graphs):
    """One model that holds the graphs side by side."""
    nodes = [node for graph in graphs for node in graph.nodes]
    inputs = [
        _declare(x.name, x.dtype, [_dimension(graph, size) for size in x.shape])
        for graph in graphs
        for x in graph.inputs
    ]
    weights = [numpy_helper.from_array(w.arrays[0], w.name) for g in graphs for w in g.weights]
    return _model(nodes, inputs, [y.name for g in graphs for y in g.outputs], weights)


def _dimension(graph, size):
    return f"s{graph.seed}_n_{'_'.join(map(str, size))}" if np.ptp(size) else int(size[0])


def _declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _model(nodes, inputs, outputs, weights):
    results = [ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "random", inputs, results, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
