"""Wrap one node in a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from onnx_plaidml.errors import InputError
from onnx_plaidml.ops.registry import REVIEWED_OPSETS


def model_for(
    node: onnx.NodeProto, inputs: Any, opset: int | None
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """A model of the node alone, with untyped inputs, and its feeds."""
    feeds = dict(inputs) if isinstance(inputs, Mapping) else _by_name(node, inputs)
    declared = []
    for name in dict.fromkeys(filter(None, node.input)):
        declared.append(onnx.ValueInfoProto(name=name))
        value = feeds.get(name)
        if value is None and name in feeds:
            declared[-1].type.optional_type.SetInParent()
        elif isinstance(value, list) and all(hasattr(item, "shape") for item in value):
            declared[-1].type.sequence_type.SetInParent()
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
            declared[-1].type.tensor_type.elem_type = onnx.TensorProto.STRING
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = onnx.helper.make_graph([node], "node", declared, outputs)
    newest = min(onnx.defs.onnx_opset_version(), REVIEWED_OPSETS[""])
    versions = {node.domain: 1} | {"": opset or newest}
    imports = [onnx.helper.make_opsetid(*entry) for entry in versions.items()]
    return onnx.helper.make_model(graph, opset_imports=imports), feeds


def _by_name(node: onnx.NodeProto, inputs: Any) -> dict[str, Any]:
    values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    given = list(filter(None, node.input))
    for names in (given, list(node.input), list(dict.fromkeys(given))):
        if len(names) == len(values):
            return {name: value for name, value in zip(names, values, strict=True) if name}
    raise InputError(f"{len(values)} input(s) came, but the {node.op_type} node takes {given}")
