"""Small models for the commands."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.support import ints, oracle, parse, random

IMAGE = random(2, 3, 8, 8)


def classifier():
    """The model that the pages under docs/ speak of."""
    return parse(
        """classifier (float[batch, 3, 8, 8] image) => (float[batch, 10] scores) {
            padded = Pad(image, pads)
            convolved = Conv<strides = [2, 2]>(padded, filters)
            features = Relu(convolved)
            flat = Flatten(features)
            scores = Gemm(flat, matrix, bias)
        }""",
        pads=ints(0, 0, 1, 1, 0, 0, 1, 1),
        filters=random(4, 3, 3, 3),
        matrix=random(64, 10),
        bias=random(10),
    )


def branching():
    """Its branches read a tensor and a weight from outside."""
    return parse(
        """g (float[2] x, bool flag) => (float[2] y) {
            a = Neg(x)
            y = If(flag) <
                then_branch = t () => (float[2] p) { w2 = Add(w, w) dead = Exp(a) p = Mul(a, w2) },
                else_branch = e () => (float[2] q) { q = Sqrt(w) }>
        }""",
        w=np.float32([4, 9]),
    )


def of_ml(text):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 5]> {text}'
    )


def write_test_folder(folder):
    onnx.save(classifier(), folder / "model.onnx")
    np.save(folder / "picture.npy", IMAGE)
    write_data_set(folder / "test_data_set_0", [IMAGE], oracle(classifier(), {"image": IMAGE}))


def write_data_set(folder, inputs, outputs):
    Path(folder).mkdir()
    for role, values in (("input", inputs), ("output", outputs)):
        for number, value in enumerate(values):
            pack = numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array
            Path(folder, f"{role}_{number}.pb").write_bytes(pack(value).SerializeToString())
