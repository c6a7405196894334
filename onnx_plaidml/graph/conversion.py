"""Convert a ModelProto to a Graph. The proto is only read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph.aliases import without_identities
from onnx_plaidml.graph.facts import with_facts
from onnx_plaidml.graph.model import Graph, Node, ValueInfo
from onnx_plaidml.graph.ordering import sorted_nodes
from onnx_plaidml.graph.tensors import TensorReader, dtype_of

_OBSOLETE_ATTRIBUTES = frozenset({"consumed_inputs"})  # a memory hint of the first opsets


def convert(model: onnx.ModelProto, reader: TensorReader) -> Graph:
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    if model.ir_version < 3:  # older than opset imports
        opsets.setdefault("", 1)
    graph = _Converter(opsets, reader).graph(model.graph)
    for name in graph.captures:
        reader_node = next((node for node in graph.nodes if name in node.needs), "an output")
        raise ModelError(f"{reader_node} reads {name!r}, which nothing defines")
    return with_facts(graph)


@dataclass(frozen=True)
class _Converter:
    opsets: Mapping[str, int]
    reader: TensorReader

    def graph(self, proto: onnx.GraphProto) -> Graph:
        initializers = {tensor.name: self.reader.dense(tensor) for tensor in proto.initializer}
        initializers |= {t.values.name: self.reader.sparse(t) for t in proto.sparse_initializer}
        nodes, aliases = without_identities(sorted_nodes([self.node(n) for n in proto.node]))
        return Graph(
            nodes=nodes,
            inputs=tuple(_value_info(info.name, info.type) for info in proto.input),
            outputs=tuple(_value_info(info.name, info.type) for info in proto.output),
            initializers=initializers,
            aliases=aliases,
        )

    def node(self, proto: onnx.NodeProto) -> Node:
        domain = _domain(proto.domain)
        name = proto.name or next(filter(None, proto.output), "")
        if not domain and domain not in self.opsets:
            raise ModelError(f"the model imports no opset for node {name!r} ({proto.op_type!r})")
        attributes = {
            attribute.name: self.attribute(onnx.helper.get_attribute_value(attribute))
            for attribute in proto.attribute
            if attribute.name not in _OBSOLETE_ATTRIBUTES
        }
        inputs, outputs = _trimmed(proto.input), _trimmed(proto.output)
        opset = self.opsets.get(domain, 1)
        return Node(name, domain, proto.op_type, opset, inputs, outputs, attributes)

    def attribute(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self.attribute, value))
            case bytes():
                return value.decode(errors="surrogateescape")
            case onnx.TensorProto():
                return self.reader.dense(value)
            case onnx.SparseTensorProto():
                return self.reader.sparse(value)
            case onnx.GraphProto():
                return self.graph(value)
            case onnx.TypeProto():
                return _value_info("", value)
        return value


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _value_info(name: str, type_proto: onnx.TypeProto) -> ValueInfo:
    containers = []
    while (kind := type_proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        containers.append(kind.removesuffix("_type"))
        type_proto = getattr(type_proto, kind).elem_type
    tensor = (
        type_proto.sparse_tensor_type if kind == "sparse_tensor_type" else type_proto.tensor_type
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ValueInfo(name, dtype, shape, tuple(containers))


def _dimension(proto: onnx.TensorShapeProto.Dimension) -> int | str | None:
    # Several exporters write -1 for a size that varies.
    if proto.HasField("dim_value") and proto.dim_value >= 0:
        return proto.dim_value
    return proto.dim_param or None
