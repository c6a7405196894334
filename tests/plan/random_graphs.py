"""Seeded random graphs whose sizes follow from the inputs' shapes and from their data."""

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

COLUMNS = 4


class RandomGraph:
    """Matrices are combined at random. Many combinations fit only some sizes, or none."""

    def __init__(self, seed, steps=5):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.matrices = ["a", "b"]
        for _ in range(steps):
            self.matrices.append(self.pick(STEPS)(self, self.matrix()))

    def model(self):
        inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, None]) for n in "ab"]
        inputs.append(helper.make_tensor_value_info("n", TensorProto.INT64, [4]))
        outputs = [ValueInfoProto(name=name) for name in self.matrices[2:]]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def feeds(self):
        """Sizes are often 0, 1, or equal by chance. Values are small whole numbers."""
        rows, other, columns = (self.pick([0, 1, 1, 2, 2, 3, 4, 5, 9, 17]) for _ in range(3))
        columns = self.pick([COLUMNS, COLUMNS, columns or 1])
        shapes = {"a": (rows, columns), "b": (self.pick([rows, rows, other]), columns)}
        feeds = {k: self.rng.integers(-4, 5, s).astype(np.float32) for k, s in shapes.items()}
        return feeds | {"n": self.rng.integers(-2, 7, 4)}

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def matrix(self):
        return self.pick([self.matrices[-1], self.pick(self.matrices)])

    def node(self, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def size(self, x, axis):
        return self.node("Shape", x, start=axis, end=axis + 1)

    def number(self):
        """A vector of one integer: a size, arithmetic on sizes, or data."""
        match self.rng.integers(6):
            case 0 | 1:
                return self.node("Gather", "n", [self.rng.integers(4)])
            case 2:
                operator = self.pick(["Add", "Sub", "Mul", "Min", "Max"])
                return self.node(operator, self.number(), self.number())
            case 3:
                return self.node(self.pick(["Div", "Sub", "Mod"]), self.count(), [2])
        return self.size(self.matrix(), self.pick([0, 0, 1]))

    def count(self, lowest=0):
        return self.node("Max", self.number(), [lowest])

    def join(self, *vectors):
        return self.node("Concat", *vectors, axis=0)

    def chosen_rows(self, x):
        sums = self.node("ReduceSum", x, [1], keepdims=0)
        found = self.node("NonZero", self.node("Greater", sums, self.pick([-1.0, 0.5, 4.0])))
        return self.node("Squeeze", found, [0])


def _select(g, x):
    return g.node("Gather", x, g.chosen_rows(g.pick([x, x, g.matrix()])))


def _write_back(g, x):
    rows = g.chosen_rows(x)
    doubled = g.node("Mul", g.node("Gather", x, rows), 2.0)
    return g.node("ScatterND", x, g.node("Unsqueeze", rows, [1]), doubled)


def _combine(g, x):
    return g.node(g.pick(["Add", "Sub", "Max"]), x, g.matrix())


def _reduce(g, x):
    operator = g.pick(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"])
    return g.node("Clip", g.node(operator, x, [g.pick([0, 1])]), -99.0, 99.0)


def _slice(g, x):
    start, end = g.pick([[0], [1], [-2], g.number()]), g.pick([[3], [-1], [2**62], g.number()])
    return g.node("Slice", x, start, end, [g.pick([0, 0, 1])], [g.pick([1, 1, 2])])


def _concat(g, x):
    return g.node("Concat", x, g.matrix(), axis=g.pick([0, 0, 1]))


def _frame(g, x):
    blank = g.node("ConstantOfShape", g.join(g.count(), g.size(x, 1)))
    return g.node("Concat", *g.pick([(blank, x), (x, blank, x)]), axis=0)


def _pad(g, x):
    return g.node("Pad", x, g.join(g.count(), [0], [1], g.count()), 7.0)


def _reshape(g, x):
    rows = g.pick([[1], [2], g.size(x, 0), g.size(x, 1), g.count()])
    return g.node("Reshape", x, g.join(rows, [-1]))


def _squeeze(g, x):
    shape = g.node("Shape", g.node("Squeeze", x))
    return g.node("Cast", g.node("Unsqueeze", shape, [0]), to=TensorProto.FLOAT)


def _expand(g, x):
    return g.node("Expand", x, g.join(g.pick([g.count(1), g.size(x, 0)]), [1]))


def _tile(g, x):
    return g.node("Tile", x, g.join(g.node("Min", g.count(), [3]), [1]))


def _transpose(g, x):
    return g.node("Transpose", x)


def _product(g, x):
    other = g.pick(
        [g.node("Transpose", g.matrix()), g.rng.integers(-2, 3, (COLUMNS, COLUMNS)) * 1.0]
    )
    return g.node("Clip", g.node("MatMul", x, other), -9.0, 9.0)


def _mask(g, x):
    rows, columns = (g.node("Range", 0, g.node("Squeeze", g.size(x, n), [0]), 1) for n in (0, 1))
    below = g.node("Less", columns, g.node("Unsqueeze", rows, [1]))
    return g.node("Where", below, x, -1.0)


def _resize(g, x):
    lengths = g.join([1, 1], g.count(1), g.count(1))
    transform = g.pick(["asymmetric", "align_corners", "pytorch_half_pixel"])
    image = g.node("Unsqueeze", x, [0, 1])
    resized = g.node("Resize", image, "", "", lengths, coordinate_transformation_mode=transform)
    return g.node("Squeeze", resized, [0, 1])


def _convolve(g, x):
    signal = g.node("Unsqueeze", x, [1])
    filtered = g.node("Conv", signal, [[[1.0, -1.0, 2.0]], [[0.0, 1.0, 1.0]]], pads=[1, 1])
    return g.node("Flatten", g.node("MaxPool", filtered, kernel_shape=[1], strides=[2]))


def _running_sum(g, x):
    return g.node("CumSum", x, g.pick([0, 1]))


STEPS = [
    *[_select] * 4,
    *[_combine, _slice, _concat] * 2,
    *(_write_back, _reduce, _frame, _pad, _reshape, _squeeze, _expand, _tile, _transpose),
    *(_product, _mask, _resize, _convolve, _running_sum),
]
