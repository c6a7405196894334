"""Tiny models, each for a kind of fault that ONNX backends are prone to.

A file in models/ holds a model in ONNX's text format, then its inputs and expected outputs in the
same format. That format writes float16 values as their bit patterns.
"""

import re
from pathlib import Path

import onnx
import pytest

from onnx_plaidml import backend
from tests.conformance.suite import DEVICES
from tests.support import assert_close

FILES = sorted(Path(__file__).with_name("models").glob("*.txt"))


def tensors(text):
    graph = onnx.parser.parse_graph(f"data () => () <{text}> {{}}")
    return [(tensor.name, onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
@pytest.mark.parametrize("engine_name", DEVICES)
def test_case(engine_name, path, require_engine):
    require_engine(engine_name)
    model, inputs, outputs = re.split("# Inputs|# Outputs", path.read_text("utf-8"))
    rep = backend.prepare(onnx.parser.parse_model(model), DEVICES[engine_name], engine=engine_name)
    names, expected = zip(*tensors(outputs), strict=True)
    assert tuple(info.name for info in rep.outputs) == names
    assert_close(rep.run(dict(tensors(inputs))), expected)
