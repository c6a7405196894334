"""Nine well-known image classifiers that need no download.

The onnx package ships their graphs with one value in every weight, so that any input gives the
same output. Here they get seeded weights, which makes a wrong result visible.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_plaidml.dtypes import Array
from onnx_plaidml.errors import ModelError

NAMES = (
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
)

_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
_SCALES = {("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1)}
_RESIDUAL_GAIN = 0.3  # a stack of residual blocks grows exponentially at full gain


def light_model(name: str) -> onnx.ModelProto:
    """One of `NAMES`, for a float32 input of shape [1, 3, 224, 224] with values of about 1."""
    if name not in NAMES:
        raise ModelError(f"there is no network {name!r}; the networks are {', '.join(NAMES)}")
    model = onnx.load(_FOLDER / f"light_{name}.onnx")
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    shapes = {key: array.shape for key, array in stored.items() if array.dtype == np.float32}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = tuple(stored[node.input[0]].tolist())
    inputs = [info for info in graph.input if info.name not in stored]
    del graph.node[:], graph.input[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.input.extend(inputs)
    model.ir_version = 4  # the first in which weights need not be listed as inputs

    readers = {value: node for node in nodes for value in node.input}
    generator = np.random.default_rng(NAMES.index(name))
    for key in readers:
        if key in shapes:
            weight = _weight(key, shapes[key], readers, generator)
            graph.initializer.append(numpy_helper.from_array(weight, key))
        elif key in stored:
            graph.initializer.append(numpy_helper.from_array(stored[key], key))
    return model


def _weight(
    name: str,
    shape: Sequence[int],
    readers: dict[str, onnx.NodeProto],
    generator: np.random.Generator,
) -> Array:
    """Values under which each layer's output is about as large as its input."""
    while readers[name].op_type in ("Reshape", "Unsqueeze"):
        name = readers[name].output[0]
    node = readers[name]
    role = node.op_type, list(node.input).index(name)
    values = generator.random(shape, np.float32)
    values -= 0.5
    if role in (("Conv", 1), ("Gemm", 1)):
        terms = values.size // shape[-2 if node.op_type == "Gemm" else 0]
        values *= math.sqrt(12 * _gain(node, readers) / terms)
    elif role in _SCALES:
        values = values * 0.4 + 1
        if role == ("BatchNormalization", 1) and _ends_residual_branch(node, readers):
            values *= _RESIDUAL_GAIN
    else:
        values *= 0.05
    return values


def _gain(node: onnx.NodeProto, readers: dict[str, onnx.NodeProto]) -> float:
    """2 before a Relu, which halves the variance, and otherwise 1."""
    while node.output[0] in readers:
        node = readers[node.output[0]]
        if node.op_type in ("Conv", "Gemm"):
            break
        if node.op_type == "Relu":
            return 2
    return 1


def _ends_residual_branch(node: onnx.NodeProto, readers: dict[str, onnx.NodeProto]) -> bool:
    follower = readers[node.output[0]]
    return follower.op_type == "Sum" and follower.input[0] == node.output[0]
