"""ONNX's own shape inference, kept from its weak spots."""

import onnx

from onnx_plaidml.errors import ModelError
from onnx_plaidml.toolbox import protos

_LARGEST_READ_BYTES = 1024
_UNKNOWN_OPERATOR = "Invalid"
_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError)


def hollow(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without large weights, which is quick to hand to ONNX's C++ code."""
    light = onnx.ModelProto()
    light.CopyFrom(model)
    for _, tensor in protos.tensors(light):
        is_indexes = tensor.data_type in (tensor.INT32, tensor.INT64) and len(tensor.dims) < 2
        is_read = is_indexes or protos.size_in_bytes(tensor) <= _LARGEST_READ_BYTES
        if not is_read:
            protos.clear_data(tensor)
    # A message gives back its memory only as a whole.
    return onnx.ModelProto.FromString(light.SerializeToString())


def hide_invalid(model: onnx.ModelProto, failed_results: set[str]) -> None:
    """ONNX's inference may crash on an invalid node, but it skips an unknown operator."""
    bodies = [(model.graph.node, model.opset_import)]
    bodies += ((function.node, function.opset_import) for function in model.functions)
    for nodes, imports in bodies:
        opsets = {entry.domain: entry.version for entry in imports}
        for node in protos.all_nodes(nodes):
            if _lacks_inputs(node, opsets.get(node.domain, 1)):
                node.op_type = _UNKNOWN_OPERATOR
    for node in model.graph.node:
        if failed_results.intersection(node.output):
            node.op_type = _UNKNOWN_OPERATOR


def _lacks_inputs(node: onnx.NodeProto, opset: int) -> bool:
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    except (onnx.defs.SchemaError, TypeError):  # the latter for an opset beyond 32 bits
        return False
    optional = schema.FormalParameterOption.Optional
    pairs = zip(node.input, schema.inputs, strict=False)
    return len(node.input) < schema.min_input or any(
        not name and parameter.option != optional for name, parameter in pairs
    )


def propagated(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except _ERRORS:
        try:  # computing with shapes fails on models that are merely unusual
            return onnx.shape_inference.infer_shapes(model)
        except _ERRORS as error:
            raise ModelError(f"shape inference failed: {error}") from error
