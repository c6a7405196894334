"""Seeded networks large enough for layouts, fusion and the parallel schedules to meet."""

import numpy as np
import pytest

from tests.support import assert_follows_sizes, parse, random

QUICK, THOROUGH = 8, 300


class Network:
    """Every value is [batch, channels, height, width]; `scale` names its height and width."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.lines, self.weights = [], {}
        self.values = [("x", self.pick([1, 3, 8, 16, 21, 40]), 0)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def node(self, operator, *inputs):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.weights[f"w{len(self.weights)}"] = np.asarray(value)
            names.append(value if isinstance(value, str) else f"w{len(self.weights) - 1}")
        self.lines.append(f"v{len(self.lines)} = {operator}({', '.join(names)})")
        return f"v{len(self.lines) - 1}"

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)

    def grow(self):
        x, channels, scale = self.pick(self.values[-2:])
        layer = self.pick(
            [self.conv] * 5
            + [self.activate, self.pool, self.join, self.join, self.move, self.normalise]
        )
        y, channels, resized = layer(x, channels, scale)
        self.values.append((y, channels, len(self.values) if resized else scale))

    def conv(self, x, channels, scale):
        size, stride = self.pick([1, 1, 3, 3, 5]), self.pick([1, 1, 1, 2])
        group = self.pick([1, 1, 1, channels, int(np.gcd(channels, 4))])
        features = group * self.pick([1, 1, 2] if group == channels > 1 else [2, 8, 16, 19, 48])
        operator = f"Conv<group={group}, pads={[size // 2] * 4}, strides={[stride] * 2}>"
        y = self.node(
            operator, x, self.normal(features, channels // group, size, size), self.normal(features)
        )
        return self.activate(y, features, scale)[0], features, stride > 1

    def activate(self, x, channels, scale):
        operator = self.pick(["Relu", "Tanh", "Identity", "HardSwish", "Sigmoid"])
        y = self.node(operator, x)
        return self.node("Mul", x, y) if operator == "Sigmoid" else y, channels, False

    def pool(self, x, channels, scale):
        operator = self.pick(["MaxPool", "AveragePool", "GlobalAveragePool"])
        if operator == "GlobalAveragePool":
            gate = self.node("Conv", self.node(operator, x), self.normal(channels, channels, 1, 1))
            return self.node("Mul", x, self.node("Sigmoid", gate)), channels, False
        stride = self.pick([1, 2])
        geometry = f"<kernel_shape=[3,3], pads=[1,1,1,1], strides={[stride] * 2}>"
        return self.node(operator + geometry, x), channels, stride > 1

    def join(self, x, channels, scale):
        other, more, _ = self.pick([value for value in self.values if value[2] == scale])
        if more == channels and self.pick([0, 1]):
            return self.node("Add", x, other), channels, False
        return self.node("Concat<axis=1>", other, x), channels + more, False

    def move(self, x, channels, scale):
        match self.pick(["pad", "slice", "resize", "swap", "shuffle"]):
            case "pad":
                mode = self.pick(["constant", "edge"])
                pads = np.int64([0, 1, 0, 2, 0, 2, 1, 0])
                return self.node(f'Pad<mode="{mode}">', x, pads), channels + 3, True
            case "slice" if channels > 2:
                bounds = (np.int64([number]) for number in (1, channels - 1, 1))
                return self.node("Slice", x, *bounds), channels - 2, False
            case "resize":
                mode = self.pick(["nearest", "linear"])
                return (
                    self.node(f'Resize<mode="{mode}">', x, '""', np.float32([1, 1, 2, 1])),
                    channels,
                    True,
                )
            case "shuffle" if channels % 4 == 0:
                return self.node('DepthToSpace<blocksize=2, mode="CRD">', x), channels // 4, True
        return self.node("Transpose<perm=[0,1,3,2]>", x), channels, True

    def normalise(self, x, channels, scale):
        match self.pick(["softmax", "instance", "layer"]):
            case "softmax":
                return self.node(f"Softmax<axis={self.pick([1, 2, 3])}>", x), channels, False
            case "instance":
                factors = self.normal(channels), self.normal(channels)
                return self.node("InstanceNormalization<epsilon=0.1>", x, *factors), channels, False
        y = self.node("Transpose<perm=[0,2,3,1]>", x)
        y = self.node("LayerNormalization<epsilon=0.1>", y, *self.normal(2, channels))
        y = self.node("MatMul", y, self.normal(24, channels).T)
        return self.node("Transpose<perm=[0,3,1,2]>", y), 24, False


@pytest.mark.parametrize(
    "seed",
    [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, THOROUGH))],
)
def test_random_network(opencl, seed):
    network = Network(seed)
    for _ in range(7):
        network.grow()
    channels = network.values[0][1]
    outputs = f"{network.values[-1][0]}, {network.pick(network.values[-3:-1])[0]}"
    text = f"g (float[n, {channels}, h, w] x) => ({outputs}) {{ {' '.join(network.lines)} }}"
    sizes = network.rng.integers([1, 5, 5], [4, 48, 48], (1 if seed % 2 else 3, 3))
    feeds = [{"x": random(n, channels, h, w)} for n, h, w in sizes]
    assert_follows_sizes(parse(text, **network.weights), feeds, engine=opencl, share=1e-4)
