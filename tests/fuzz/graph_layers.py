"""Steps with products and windows: the layers of networks."""

import math

import numpy as np
from onnx import TensorProto

from tests.fuzz.graph_arithmetic import unary
from tests.fuzz.graph_builder import fixed, need

_MOST_MULTIPLICATIONS = 4e7


def _width(g):
    return g.pick(1, 2, 3, 5, 8, 16, 19, 24, 32, 48, 70)


def _afford(x, times):
    need(max(array.size for array in x.arrays) * times <= _MOST_MULTIPLICATIONS)


def _weights(g, x, shape, terms):
    return g.operand(x, shape, scale=float(np.max(terms, initial=1)) ** -0.5, fed=0.15)


def decide(g, y):
    """A comparison or a rounding, which shows the least error in a whole number."""
    number = y.dtype.type(g.pick(0, np.round(g.rng.choice(y.arrays[0].ravel()))))
    kind = g.pick("Equal", "Greater", "LessOrEqual", "Floor", "Ceil", "Sign", "Round", "Cast")
    if kind == "Cast":
        return g.node(kind, y, to=g.pick(TensorProto.INT32, TensorProto.BOOL))
    if kind == "Round":  # a half is what it hesitates over
        return g.node(kind, g.node("Mul", y, y.dtype.type(0.5), exact=True))
    return g.node(kind, y, *[number] * (kind in ("Equal", "Greater", "LessOrEqual")))


def _epilogue(g, y):
    if y.is_exact and y.arrays[0].size and g.chance(0.3):
        return decide(g, y)
    return unary(g, y) if g.chance(0.3) else y


def matmul(g, x):
    need(x.rank and x.dtype != bool)
    width, batch = _width(g), [g.pick(1, size) for size in x.shape[:-2]] * g.pick(0, 0, 1)
    _afford(x, width)
    if x.dtype.itemsize == 1:
        need(x.shape[-1].min())  # onnxruntime leaves a sum of no terms unwritten
        zeros = [g.numbers((), x.dtype) for _ in range(g.pick(0, 1, 2))]
        return g.node("MatMulInteger", x, g.operand(x, [x.shape[-1], width]), *zeros)
    if x.rank > 1 and g.chance(0.2):
        return g.node("MatMul", _weights(g, x, [*batch, width, x.shape[-2]], x.shape[-2]), x)
    shape = [x.shape[-1]] if g.chance(0.08) else [*batch, x.shape[-1], width]
    y = g.node("MatMul", x, _weights(g, x, shape, x.shape[-1]))
    return g.node("Add", y, g.operand(y, y.shape[-1:])) if g.chance(0.3) else y


def gemm(g, x):
    need(x.rank == 2 and x.is_float and x.shape[0].min() and x.shape[1].min())
    flip_a, flip_b, width = g.pick(0, 1), g.pick(0, 1), _width(g)
    _afford(x, width)
    rows, depth = x.shape[:: 1 - 2 * flip_a]
    weights = _weights(g, x, [depth, width][:: 1 - 2 * flip_b], depth)
    bias = [g.operand(x, g.pick([width], [rows, 1], [rows, width], []))] * g.pick(0, 1, 1)
    factors = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, -2.0)}
    return _epilogue(g, g.node("Gemm", x, weights, *bias, transA=flip_a, transB=flip_b, **factors))


def attend(g, x):
    """A product of two computed tensors, and often all of attention."""
    need(x.rank > 1 and x.dtype.itemsize > 2)

    def outer(value):
        return value.dtype, [s.tolist() for s in (*value.shape[:-2], *value.shape[-1:])]

    keys = g.pick(x, *(v for v in g.values if v.rank == x.rank and outer(v) == outer(x)))
    _afford(x, keys.shape[-2].max())
    need(x.shape[-2].max() * keys.shape[-2].max() < 1e5)
    if g.chance(0.2):
        need(all(size.min() for size in x.shape[:-2]))  # an empty batch crashes onnxruntime
        return g.node(
            "Einsum", x, keys, equation=g.pick("...ik,...jk->...ij", "...ik,...jk->j...i")
        )
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    scores = g.node("MatMul", x, g.node("Transpose", keys, perm=order))
    if not x.is_float or g.chance(0.4):
        return scores
    scaled = g.node("Mul", scores, x.dtype.type(1 / max(1, x.shape[-1].max())))
    return g.node("MatMul", g.node("Softmax", scaled), keys)


def _window(g, x, kernels=(1, 2, 3, 3, 4, 5)):
    """Attributes of a window that fits the padded input in every run."""
    need(3 <= x.rank <= 5)
    count = x.rank - 2

    def per_axis(*choices):
        return (
            [g.pick(*choices) for _ in range(count)]
            if g.chance(0.4)
            else [g.pick(*choices)] * count
        )

    kernel, dilations = per_axis(*kernels), per_axis(1, 1, 1, 1, 2)
    pads = [k // 2 for k in kernel] * 2
    pads = g.pick(pads, pads, [0] * 2 * count, [g.number(0, k - 1) for k in kernel * 2])
    for n, size in enumerate(x.shape[2:]):
        need(size.min() and size.min() + pads[n] + pads[n + count] > (kernel[n] - 1) * dilations[n])
    strides = per_axis(1, 1, 1, 2, 2, 3)
    return {"kernel_shape": kernel, "dilations": dilations, "pads": pads, "strides": strides}


def _groups(g, x):
    channels = fixed(x.shape[1])
    need(channels)
    group = g.pick(1, 1, 1, channels, channels, math.gcd(channels, g.pick(2, 3, 4)))
    return channels, group, group * (g.pick(1, 1, 1, 2) if group == channels > 1 else _width(g))


def conv(g, x, window=None):
    need(x.is_float or x.dtype == np.uint8)
    window = window or _window(g, x, (1, 1, 2, 3, 3, 5))
    channels, group, features = _groups(g, x)
    shape = [features, channels // group, *window["kernel_shape"]]
    _afford(x, math.prod(shape) / channels)
    if set(window["dilations"]) == {1} and g.chance(0.1):
        window = {k: v for k, v in window.items() if k != "pads"}
        need(max(window["strides"]) <= min(window["kernel_shape"]))
        window["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER")
    weights = _weights(g, x, shape, math.prod(shape[1:]))
    if not x.is_float:
        zeros = [g.numbers((), x.dtype) for _ in range(g.pick(0, 1, 2))]
        return g.node("ConvInteger", x, weights, *zeros, group=group, **window)
    bias = [g.operand(x, [features], fed=0.1)] * g.pick(0, 1, 1)
    return _epilogue(g, g.node("Conv", x, weights, *bias, group=group, **window))


def depthwise(g, x, window):
    channels, kernel = fixed(x.shape[1]), window["kernel_shape"]
    weights = _weights(g, x, [channels, 1, *kernel], math.prod(kernel))
    return g.node("Conv", x, weights, group=channels, **window)


def plain_conv(g, x):
    """1x1 or 3x3, with stride 1: what Winograd's method and the strips are for."""
    need(x.rank == 4 and min(size.min() for size in x.shape[2:]) > 0)
    size = g.pick(1, 3, 3)
    pads = [size // 2 * (g.chance(0.9) or x.shape[2 + n % 2].min() < 3) for n in range(4)]
    ones = {"dilations": [1, 1], "strides": [1, 1]}
    return conv(g, x, {"kernel_shape": [size] * 2, "pads": [int(p) for p in pads], **ones})


def conv_transpose(g, x):
    need(x.dtype == np.float32)
    window, (channels, group, features) = _window(g, x), _groups(g, x)
    shape = [channels, features // group, *window["kernel_shape"]]
    _afford(x, math.prod(shape) / channels)
    extra = [g.number(0, stride - 1) for stride in window["strides"]]
    weights = _weights(g, x, shape, math.prod(shape) / features)
    bias = [g.operand(x, [features])] * g.pick(0, 1)
    return g.node("ConvTranspose", x, weights, *bias, group=group, output_padding=extra, **window)


def pool(g, x):
    need(x.dtype in (np.float32, np.float16, np.int8, np.uint8))
    window = _window(g, x, (2, 2, 3, 3, 4))
    if max(window["dilations"]) > 1:  # or a window might hold only padding
        window["pads"] = [0] * len(window["pads"])
    spans = np.subtract(window["kernel_shape"], 1) * window["dilations"]
    need(
        max(window["dilations"]) == 1
        or all(s.min() > n for s, n in zip(x.shape[2:], spans, strict=True))
    )
    return pool_over(g, x, window)


def pool_over(g, x, window):
    if not x.is_float or g.chance(0.5):
        return g.node("MaxPool", x, ceil_mode=g.pick(0, 0, 1), **window)
    return g.node("AveragePool", x, count_include_pad=g.pick(0, 1), **window)


def global_pool(g, x):
    need(x.rank > 2 and x.is_float and all(size.min() for size in x.shape[1:]))
    y = g.node(g.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), x)
    if g.chance(0.4):
        return y
    channels = fixed(x.shape[1])
    weights = _weights(g, y, [channels, channels, *[1] * (x.rank - 2)], channels)
    return g.node("Mul", x, g.node("Sigmoid", g.node("Conv", y, weights)))


def channels_last(g, x):
    """A layer between transpositions, as models from TensorFlow have it."""
    need(3 <= x.rank <= 5)
    y = g.node("Transpose", x, perm=[0, x.rank - 1, *range(1, x.rank - 1)])
    y = g.pick(conv, conv, plain_conv, pool, conv_transpose)(g, y)
    return g.node("Transpose", y, perm=[0, *range(2, x.rank), 1])


STEPS = [
    *[conv, plain_conv] * 6,
    *[matmul] * 5,
    *[pool, channels_last, gemm] * 3,
    *[conv_transpose, attend] * 2,
    global_pool,
]
