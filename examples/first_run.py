"""Run ResNet-50 on the best device. Its weights are random, so nothing is downloaded."""

import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_plaidml import backend

rng = np.random.default_rng(0)

# The onnx package ships the network with a ConstantOfShape node in place of each weight.
model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
    weight = rng.random(shapes[node.input[0]], np.float32)
    weight = weight + 0.5 if weight.ndim == 1 else (weight - 0.5) * (3 / weight[0].size) ** 0.5
    model.graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
    model.graph.node.remove(node)

rep = backend.prepare(model, progress=True)
picture = rng.random(rep.inputs[0].shape, np.float32)
rep.run(picture)

start = time.perf_counter()
(scores,) = rep.run(picture)
milliseconds = (time.perf_counter() - start) * 1000
print(f"ResNet-50 on {rep.device}: class {scores.argmax()} of {scores.size}, {milliseconds:.0f} ms")
