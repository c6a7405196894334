"""Run ResNet-50 on the best device. Its weights are seeded, so nothing is downloaded."""

import time

import numpy as np

from onnx_plaidml import backend, zoo

rep = backend.prepare(zoo.light_model("resnet50"), progress=True)
picture = np.random.default_rng(0).random(rep.inputs[0].shape, np.float32)
rep.run(picture)

start = time.perf_counter()
(scores,) = rep.run(picture)
milliseconds = (time.perf_counter() - start) * 1000
print(f"ResNet-50 on {rep.device}: class {scores.argmax()} of {scores.size}, {milliseconds:.0f} ms")
