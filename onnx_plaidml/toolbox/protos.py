"""Walks over ONNX's protobuf messages."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx

from onnx_plaidml.graph import Node, dtype_of
from onnx_plaidml.graph.ordering import sorted_nodes
from onnx_plaidml.graph.scopes import text

_TEXT_IN_TENSORS = ("name", "doc_string", "external_data", "metadata_props")


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and all those within it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs(inner)


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes and all those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def tensors(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Every stored tensor, with the name of the value that it gives."""
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _node_tensors(function.node)
        yield from _attribute_tensors(function.attribute_proto, "")
    for training in model.training_info:
        yield from _graph_tensors(training.initialization)
        yield from _graph_tensors(training.algorithm)


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for sparse in graph.sparse_initializer:
        yield from ((sparse.values.name, sparse.values), ("", sparse.indices))
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, onnx.TensorProto]]:
    for node in nodes:
        yield from _attribute_tensors(node.attribute, next(iter(node.output), ""))


def _attribute_tensors(
    attributes: Iterable[onnx.AttributeProto], name: str
) -> Iterator[tuple[str, onnx.TensorProto]]:
    for attribute in attributes:
        yield from ((name, tensor) for tensor in _held(attribute, "t", "tensors"))
        for sparse in _held(attribute, "sparse_tensor", "sparse_tensors"):
            yield from ((name, sparse.values), ("", sparse.indices))
        for graph in _held(attribute, "g", "graphs"):
            yield from _graph_tensors(graph)


def _held(attribute: Any, one: str, many: str) -> list[Any]:
    return [getattr(attribute, one)] if attribute.HasField(one) else list(getattr(attribute, many))


def size_in_bytes(tensor: onnx.TensorProto) -> int:
    """Types of under a byte count as one."""
    return math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def clear_data(tensor: onnx.TensorProto) -> None:
    for field in tensor.DESCRIPTOR.fields:
        if field.name.endswith("_data") or field.name == "data_location":
            tensor.ClearField(field.name)


def escape_bad_text(message: Any) -> bool:
    """Respell the strings that are not UTF-8, as the loader does. Returns whether any was."""
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        fields = (message.DESCRIPTOR.fields_by_name[name] for name in _TEXT_IN_TENSORS)
        values = [(field, getattr(message, field.name)) for field in fields]
    else:
        values = message.ListFields()
    found = False
    for field, value in values:
        if field.type == field.TYPE_MESSAGE:
            for inner in value if isinstance(value, Sequence) else [value]:
                found |= escape_bad_text(inner)
        elif field.type == field.TYPE_STRING and not isinstance(value, str):
            if isinstance(value, bytes):
                setattr(message, field.name, text(value))
                found = True
            elif any(isinstance(item, bytes) for item in value):
                replace(value, map(text, value))
                found = True
    return found


def weight_names(graph: onnx.GraphProto) -> set[str]:
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def defined(graph: onnx.GraphProto) -> set[str]:
    made = {name for node in graph.node for name in node.output if name}
    return made | weight_names(graph) | {info.name for info in graph.input}


def reads(node: onnx.NodeProto) -> list[str]:
    """Every value that a node reads, also from inside its subgraphs."""
    names = list(node.input)
    for graph in subgraphs(node):
        inner = [name for each in graph.node for name in reads(each)]
        local = defined(graph)
        names += (n for n in (*inner, *(info.name for info in graph.output)) if n not in local)
    return list(dict.fromkeys(filter(None, names)))


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each node after those that it reads from."""
    stand_ins = {
        Node(name_of(n), n.domain, n.op_type, 0, tuple(reads(n)), tuple(n.output), {}): n
        for n in nodes
    }
    return [stand_ins[node] for node in sorted_nodes(list(stand_ins))]


def needed(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], given: Iterable[str] = ()
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that lead from `given` to `outputs`, in order, and the values that are read."""
    read, known, kept = set(outputs), set(given), []
    for node in reversed(in_order(nodes)):
        if any(name in read and name not in known for name in node.output):
            kept.append(node)
            read.update(reads(node))
    return kept[::-1], read


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def keep(field: Any, wanted: Iterable[bool]) -> None:
    """Delete the other items of a repeated field, without copying any."""
    for position, is_wanted in reversed(list(enumerate(wanted))):
        if not is_wanted:
            del field[position]


def replace(field: Any, items: Iterable[Any]) -> None:
    items = list(items)
    del field[:]
    field.extend(items)


def with_graph(model: onnx.ModelProto, graph: onnx.GraphProto) -> onnx.ModelProto:
    """A model like this one, around another graph."""
    rest = {f.name: v for f, v in model.ListFields() if f.name not in ("graph", "training_info")}
    return onnx.ModelProto(graph=graph, **rest)
