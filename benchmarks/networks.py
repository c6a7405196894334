"""Well-known vision architectures with seeded weights, so that benchmarks download nothing."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Network:
    """Builds a graph layer by layer. A value is a pair of its name and its channel count."""

    def __init__(self, channels_last=False):
        self.nodes, self.weights = [], []
        self.channels_last = channels_last
        self._random = np.random.default_rng(0)

    def node(self, op_type, *inputs, **attributes):
        name = f"{op_type.lower()}{len(self.nodes)}"
        names = [i if isinstance(i, str) else self._constant(i) for i in inputs]
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def apply(self, op_type, x, *others, **attributes):
        return self.node(op_type, x[0], *others, **attributes), x[1]

    def spatial(self, op_type, x, *others, **attributes):
        """TensorFlow's exporters wrap each such operator in two transpositions."""
        if not self.channels_last:
            return self.apply(op_type, x, *others, **attributes)
        x = self.apply("Transpose", x, perm=[0, 3, 1, 2])
        x = self.apply(op_type, x, *others, **attributes)
        return self.apply("Transpose", x, perm=[0, 2, 3, 1])

    def conv(self, x, features, size=1, stride=1, group=1, activation="Relu", gain=1.0):
        shape = features, x[1] // group, size, size
        deviation = gain * math.sqrt((2 if activation else 1) / math.prod(shape[1:]))
        weights, bias = self._normal(shape, deviation), self._normal([features], 0.1)
        geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": group}
        y = self.spatial("Conv", x, weights, bias, **geometry)[0], features
        if activation == "Relu6":
            return self.apply("Clip", y, np.float32(0), np.float32(6))
        if activation == "SiLU":
            return self.apply("Mul", y, self.node("Sigmoid", y[0]))
        return self.apply(activation, y) if activation else y

    def max_pool(self, x, size, stride, pad=0):
        return self.spatial(
            "MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4
        )

    def concat(self, *pieces):
        return self.node("Concat", *(p[0] for p in pieces), axis=1), sum(p[1] for p in pieces)

    def classifier(self, x):
        x = self.apply("Flatten", self.spatial("GlobalAveragePool", x))
        weights = self._normal((1000, x[1]), 1 / math.sqrt(x[1]))
        return self.model(self.apply("Gemm", x, weights, self._normal([1000], 0.1), transB=1))

    def model(self, y):
        shape = ["batch", "height", "width"]
        shape.insert(3 if self.channels_last else 1, 3)
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)
        output = helper.make_tensor_value_info(y[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [image], [output], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _normal(self, shape, deviation):
        return self._random.standard_normal(shape, np.float32) * np.float32(deviation)

    def _constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name


IMAGE = "image", 3


def resnet(blocks, bottleneck, group=1, channels_last=False):
    net = Network(channels_last)
    x = net.max_pool(net.conv(IMAGE, 64, 7, 2), 3, 2, 1)
    for level, count in enumerate(blocks):
        width = 64 << level
        for block in range(count):
            stride = 2 if level and not block else 1
            if bottleneck:
                inner = width if group == 1 else 2 * width
                y = net.conv(net.conv(x, inner), inner, 3, stride, group)
                y = net.conv(y, 4 * width, activation=None, gain=0.4)
            else:
                y = net.conv(net.conv(x, width, 3, stride), width, 3, activation=None, gain=0.4)
            if y[1] != x[1]:
                x = net.conv(x, y[1], 1, stride, activation=None)
            x = net.apply("Relu", net.apply("Add", y, x[0]))
    return net.classifier(x)


def inverted_residuals(stages, activation, excites):
    """Stages are (expansion, channels, repeats, stride, window)."""
    net = Network()
    x = net.conv(IMAGE, 32, 3, 2, activation=activation)
    for expansion, channels, repeats, stride, size in stages:
        for block in range(repeats):
            y = x if expansion == 1 else net.conv(x, x[1] * expansion, activation=activation)
            y = net.conv(y, y[1], size, 1 if block else stride, y[1], activation)
            if excites:
                gate = net.conv(net.apply("GlobalAveragePool", y), x[1] // 4, activation=activation)
                y = net.apply("Mul", y, net.conv(gate, y[1], activation="Sigmoid")[0])
            y = net.conv(y, channels, activation=None)
            x = net.apply("Add", y, x[0]) if block else y
    return net.classifier(net.conv(x, 1280, activation=activation))


def mobilenet_v2():
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    stages += [(6, 160, 3, 2), (6, 320, 1, 1)]
    return inverted_residuals([(*stage, 3) for stage in stages], "Relu6", excites=False)


def efficientnet_b0():
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
    stages += [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]
    return inverted_residuals(stages, "SiLU", excites=True)


def unet():
    """For sizes that are multiples of 8."""
    net, x, skips = Network(), IMAGE, []
    for width in (16, 32, 64):
        skips.append(net.conv(net.conv(x, width, 3), width, 3))
        x = net.max_pool(skips[-1], 2, 2)
    x = net.conv(net.conv(x, 64, 3), 64, 3)
    for width in (32, 16, 16):
        mode = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        x = net.concat(skips.pop(), net.apply("Resize", x, "", np.float32([1, 1, 2, 2]), **mode))
        x = net.conv(net.conv(x, width, 3), width, 3)
    return net.model(net.conv(x, 2, activation=None))


PICTURE = 1, 3, 224, 224
NETWORKS = {
    "resnet18": (lambda: resnet([2, 2, 2, 2], bottleneck=False), PICTURE),
    "resnet50": (lambda: resnet([3, 4, 6, 3], bottleneck=True), PICTURE),
    "mobilenet_v2": (mobilenet_v2, PICTURE),
    "unet": (unet, (1, 3, 256, 256)),
    "efficientnet_b0": (efficientnet_b0, PICTURE),
    "resnext50": (lambda: resnet([3, 4, 6, 3], bottleneck=True, group=32), PICTURE),
    "resnet50_channels_last": (
        lambda: resnet([3, 4, 6, 3], bottleneck=True, channels_last=True),
        (1, 224, 224, 3),
    ),
}
"""Name: (builder, input shape)."""
