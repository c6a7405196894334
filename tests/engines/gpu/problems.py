"""Seeded models that each call for one GPU schedule, and a device to schedule them for."""

import dataclasses

import numpy as np

from onnx_plaidml.compiler.target import gpu_target
from tests.engines import attention_models
from tests.support import ints, node_model, parse, random


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_target(rng):
    """From a telephone's GPU to a large card."""
    return dataclasses.replace(
        gpu_target(cores=pick(rng, 1, 4, 80), max_group_size=pick(rng, 16, 64, 256, 256)),
        registers=pick(rng, 8, 16),
        local_bytes=pick(rng, 4096, 32768, 32768),
    )


def with_fast_paths(target, *paths):
    """A device that lacks them runs their twins, which need local memory of their own."""
    most = max(64, target.max_group_size)
    return dataclasses.replace(target, fast_paths=paths, max_group_size=most, local_bytes=16384)


def matrix_product(rng):
    batch = pick(rng, (), (), (2,))
    m, n, k = (pick(rng, 2, 3, 8, 17, 36, 64, 70) for _ in range(3))
    dtype = pick(rng, np.float32, np.float32, np.float32, np.float16, np.int32, np.float64)
    if batch or dtype == np.int32:
        inputs = [random(*batch, m, k, dtype=dtype), random(*batch, k, n, dtype=dtype)]
        return node_model("MatMul", inputs, 17, constants=pick(rng, (), (0,), (1,)))
    flips = {"transA": pick(rng, 0, 1), "transB": pick(rng, 0, 1)}
    a, b = ((m, k)[:: 1 - 2 * flips["transA"]], (k, n)[:: 1 - 2 * flips["transB"]])
    inputs = [random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate((a, b, (n,)))]
    return node_model("Gemm", inputs, 17, constants=pick(rng, (), (1, 2)), **flips)


def deep_product(rng):
    m, n, k = pick(rng, 2, 5, 8), pick(rng, 3, 8, 20), pick(rng, 256, 515, 1000)
    return node_model("MatMul", [random(m, k), random(k, n)], 17, constants=pick(rng, (), (1,)))


def matrix_vector_product(rng):
    n, k, flip = pick(rng, 2, 7, 12, 40), pick(rng, 33, 128, 3000), pick(rng, 0, 1)
    inputs = [random(1, k), random(*(k, n)[:: 1 - 2 * flip]), random(n)]
    return node_model("Gemm", inputs, 17, constants=pick(rng, (), (1, 2)), transB=flip)


def convolution(rng):
    group, channels, features = pick(rng, 1, 1, 2), pick(rng, 3, 8, 12), pick(rng, 2, 5, 16)
    size = pick(rng, 1, 2, 3)
    x = random(pick(rng, 1, 2), group * channels, pick(rng, 5, 8), pick(rng, 6, 9))
    inputs = [x, random(group * features, channels, size, size), random(group * features)]
    return node_model(
        "Conv", inputs, 17, constants=pick(rng, (), (1, 2), (1, 2)), group=group, **_window(rng)
    )


def depthwise_convolution(rng):
    channels, size = pick(rng, 3, 8, 16), pick(rng, 3, 3, 5)
    inputs = [random(1, channels, 24, pick(rng, 24, 26)), random(channels, 1, size, size)]
    return node_model("Conv", inputs, 17, constants=(1,), group=channels, **_window(rng))


def pooling(rng):
    x = random(1, pick(rng, 2, 4), pick(rng, 9, 24), pick(rng, 12, 17))
    operator = pick(rng, "MaxPool", "AveragePool")
    return node_model(operator, [x], 19, kernel_shape=[3, pick(rng, 2, 3)], **_window(rng))


def _window(rng):
    return {
        "pads": [pick(rng, 0, 1) for _ in range(4)],
        "strides": [pick(rng, 1, 1, 2) for _ in range(2)],
        "dilations": [pick(rng, 1, 1, 2) for _ in range(2)],
    }


def reduction(rng):
    operator = pick(rng, "ReduceSum", "ReduceMax", "ReduceMin", "ReduceSumSquare")
    dtype = pick(rng, np.float32, np.float32, np.float16, np.int32)
    shape = [pick(rng, 1, 3, 8) for _ in range(3)]
    axes = pick(rng, (0,), (1,), (2,), (0, 2), (0, 1, 2))
    shape[axes[-1]] = pick(rng, 33, 64, 257, 1500)
    return node_model(operator, [random(*shape, dtype=dtype), ints(*axes)], 18, constants=(1,))


def normalisation(rng):
    length, dtype = pick(rng, 5, 32, 100, 257), pick(rng, np.float32, np.float32, np.float16)
    x = random(pick(rng, 1, 2), pick(rng, 1, 3, 9), length, dtype=dtype)
    operator = pick(rng, "Softmax", "LogSoftmax", "LayerNormalization")
    weights = [random(length, dtype=dtype, seed=n) for n in (1, 2)] * ("Layer" in operator)
    return node_model(operator, [x, *weights], 17)


def transposition(rng):
    dtype = pick(rng, np.float32, np.float16, np.int64, np.bool_, np.uint8)
    x = random(pick(rng, 1, 2), pick(rng, 8, 33, 64), pick(rng, 9, 32, 40), dtype=dtype)
    return node_model("Transpose", [x], 17, perm=[0, 2, 1])


def elementwise(rng):
    rows, columns = pick(rng, 1, 5, 16), pick(rng, 2, 7, 12)
    model = parse(
        "g (float[M, N] x, float[N] b) => (float[M, N] y) { s = Add(x, b) y = HardSwish(s) }"
    )
    return model, {"x": random(rows, columns), "b": random(columns)}


def attention(rng):
    case = attention_models.random_case(rng, longest=90)
    case = dataclasses.replace(case, batch=1, channels=min(case.channels, 20))
    return case.model(), case.feeds()


PROBLEMS = {
    matrix_product: "product",
    deep_product: "product",
    matrix_vector_product: "reduce",
    convolution: "product",
    depthwise_convolution: "window",
    pooling: "window",
    reduction: "reduce",
    normalisation: "rows",
    transposition: "transpose",
    elementwise: "map",
    attention: "attention",
}
"""With the schedule that each is for."""
