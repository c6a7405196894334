"""Beginnings of graphs that chance would seldom give."""

import dataclasses

import numpy as np

from tests.fuzz import graph_layers as layers
from tests.fuzz.graph_builder import LARGEST_TENSOR, Value, distance, need
from tests.support import ints

_LONG_SUM_ROUNDING = 1e-6


def _fed(g, shape, make, open_axis=0):
    """An input, whose `open_axis` changes between runs."""
    shapes = np.array([shape] * g.runs)
    shapes[1:, open_axis] += g.rng.integers(1, 9, g.runs - 1)
    g.values.append(g.input([make(tuple(each)) for each in shapes]))
    return g.values[-1]


def narrow_image(g):
    """Small padded windows, mostly at an edge: optimisers get their guarded loads wrong."""
    sides = [g.number(3, 14), g.number(1, 9)][:: g.pick(1, 1, -1)]
    channels, whole = g.pick(1, 1, 2, 3, 4, 8, 8, 16, 17), g.chance(0.5)
    x = _fed(g, [g.pick(1, 1, 2), channels, *sides], lambda s: g.numbers(s, "f4", whole=whole), 2)
    for _ in range(g.pick(2, 3)):
        kernel = [g.pick(2, 3, 3, 4, 4, 5), g.pick(1, 1, 2, 3)][:: g.pick(1, 1, -1)]
        pads = g.pick([k // 2 for k in kernel] * 2, [g.number(0, k - 1) for k in kernel * 2])
        need(any(pads))
        need(all(x.shape[2 + n].min() + pads[n] + pads[2 + n] >= kernel[n] for n in range(2)))
        window = {"kernel_shape": kernel, "pads": pads, "strides": [g.pick(1, 2, 2), g.pick(1, 2)]}
        g.values.append(g.pick(layers.pool_over, layers.depthwise)(g, x, window))


def counted_mask(g):
    """A convolution of a mask with holes, large enough for Winograd's method, and a decision."""
    channels, features, group = g.pick(16, 32, 40), g.pick(16, 32, 48), g.pick(1, 1, 1, 2)

    def mask(shape):
        cells = g.rng.random(shape) < g.pick(0.5, 1)
        top, left = (g.number(0, side - 6) for side in shape[2:])
        cells[..., top : top + g.number(4, 9), left : left + g.number(4, 9)] = False
        return cells.astype(np.float32)

    x = _fed(g, [1, channels, g.number(12, 30), g.number(12, 30)], mask, 2)
    shape, kind = (features, channels // group, 3, 3), g.pick("constant", "whole", "positive")
    if kind == "constant":
        weights = np.full(shape, g.pick(1, 1, 0.5, 1 / 64), np.float32)
    elif kind == "whole":
        weights = g.numbers(shape, np.float32, whole=True)
    else:
        weights = g.rng.uniform(0.1, 1, shape).astype(np.float32)
    y = g.node("Conv", x, weights, pads=[g.pick(0, 1)] * 4, group=group, exact=kind != "positive")
    if kind == "positive":  # the sum rounds, but it is 0 in the holes and nowhere else
        y = dataclasses.replace(y, errors=[0.0] * g.runs)
        g.values.append(g.node(g.pick("Equal", "Greater"), y, np.float32(0)))
    else:
        g.values.append(layers.decide(g, y))
    g.shown.add(g.values[-1])


def long_sum(g):
    """Like terms of one sign, whose roundings add up. It may err as much as onnxruntime does."""
    rows, columns = g.pick(1, 2, 4), g.pick(1, 3, 4)
    terms = g.number(LARGEST_TENSOR // 3, LARGEST_TENSOR - 64) // max(rows, columns)
    levels = g.pick([0.1], [0.3], [0, 0.7], np.arange(256) / 255)

    def cells(shape):
        return g.rng.choice(np.float32(levels), shape)

    kind = g.pick("MatMul", "MatMul", "Gram", "Conv", "Conv", "ReduceSum", "ReduceMean")
    if kind == "Conv":
        side = g.pick(1, 3)
        x = _fed(g, [1, terms // side**2, side, side], cells, 1)
        w = g.tensor([columns, x.shape[1], side, side], cells)
        inputs, truth = (x, w), lambda a, b: np.einsum("ncyx,fcyx->nf", a, b)
    elif kind.startswith("Reduce"):
        axis, function = g.pick(0, 1), np.sum if kind == "ReduceSum" else np.mean
        x = _fed(g, [terms, rows][:: 1 - 2 * axis], cells, axis)
        inputs, truth = (x, g.constant(ints(axis))), lambda a, _: function(a, axis)
    else:
        x = _fed(g, [rows, terms], cells, 1)
        w = g.node("Transpose", x) if kind == "Gram" else g.tensor([x.shape[1], columns], cells)
        kind, inputs, truth = "MatMul", (x, w), np.matmul
    with g.any_size():
        y = g.node(kind, *inputs)
    for run, theirs in enumerate(y.arrays):
        exact = truth(*(each.arrays[run].astype(np.float64) for each in inputs))
        y.arrays[run] = exact.reshape(theirs.shape).astype(np.float32)
        y.errors[run] = max(distance(theirs, exact), _LONG_SUM_ROUNDING * exact.max())
    g.values.append(y)
    g.shown.add(y)


def large_halves(g):
    """A norm in steps whose squares pass 65504. onnxruntime gets the same nodes in float32."""

    def wide(value):
        return dataclasses.replace(value, arrays=[a.astype(np.float32) for a in value.arrays])

    def number(value):
        return wide(g.constant(np.float16(value)))

    shape = [g.pick(1, 3, 8, 33), *[g.pick(2, 5)] * g.pick(0, 1), g.pick(7, 32, 64, 100, 384)]
    scale, axes = g.pick(200, 1000, 8000), ints(g.pick(-1, -1, -1, 1))
    x = wide(_fed(g, shape, lambda s: g.numbers(s, np.float16, scale=scale)))
    with g.any_size():
        x = g.node("Add", x, x) if g.chance(0.2) else x
        if g.chance(0.5):
            x = g.node("Sub", x, g.node("ReduceMean", x, axes))
        kind = g.pick("mean", "mean", "ReduceSumSquare", "ReduceL2", "CumSum", "MatMul")
        if kind.startswith("Reduce"):
            spread = g.node(kind, x, axes)
        else:
            squares = g.node("Pow", x, number(2)) if g.chance(0.5) else g.node("Mul", x, x)
            if kind == "CumSum":
                squares = g.node("CumSum", squares, np.int64(-1))
            elif kind == "MatMul":
                squares = g.node("MatMul", squares, number(np.ones((shape[-1], 4))))
                axes = ints(-1)
            spread = g.node("ReduceMean", squares, axes)
        if kind != "ReduceL2":
            spread = g.node("Sqrt", g.node("Add", spread, number(1e-3)))
        y = g.node("Div", x, spread)
    errors = [e + 5e-4 * np.abs(a).max() for a, e in zip(y.arrays, y.errors, strict=True)]
    g.values.append(Value(y.name, [a.astype(np.float16) for a in y.arrays], errors))
    g.shown.add(g.values[-1])


def long_rows(g):
    """What a CPU does in order, along an axis so long that a GPU needs several launches for it."""
    others, length = g.pick([], [], [3], [2, 5]), g.pick(70, 700, 2500, 9000, 19000)
    axis, dtype = g.number(0, len(others)), g.pick(*["f4"] * 4, "f8", "i4", "i8")
    shape = [*others[:axis], length + g.number(0, 99), *others[axis:]]
    x = _fed(g, shape, lambda s: g.numbers(s, dtype, whole=True), axis)
    results = [g.node("CumSum", x, np.int64(axis), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))]

    scores, count = g.pick(x, results[0]), ints(min(g.pick(1, 7, 300, length), length))
    options = {"axis": axis, "largest": g.pick(0, 1), "outputs": 2}
    results += g.node("TopK", scores, count, **options)

    slots, base_shape = g.pick(1, 9, 3000), x.shape
    base_shape[axis] = slots
    base, reduction = g.operand(x, base_shape), g.pick("none", "add", "add", "max", "min")
    if axis == 0 and g.chance(0.5):
        points = g.tensor([x.shape[0], 1], lambda s: g.rng.integers(0, slots, s))
        results.append(g.node("ScatterND", base, points, x, reduction=reduction))
    else:
        places = g.tensor(x.shape, lambda s: g.rng.integers(-slots, slots, s))
        results.append(g.node("ScatterElements", base, places, x, axis=axis, reduction=reduction))
    g.values += results
    g.shown.update(results)


THEMES = {
    **dict.fromkeys((3, 19, 23), narrow_image),
    **dict.fromkeys((6, 26), counted_mask),
    **dict.fromkeys((12, 32), long_sum),
    **dict.fromkeys((15, 35, 39), large_halves),
    **dict.fromkeys((8, 28, 29), long_rows),
}
"""By the seed modulo 40."""
