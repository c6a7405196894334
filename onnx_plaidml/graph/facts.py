"""Note on each node what the model alone says about its inputs: fixed scalars, and text."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
import onnx

from onnx_plaidml.dtypes import STRING, Array
from onnx_plaidml.graph.model import Graph, Node

_MAKE_TEXT = {"StringConcat", "StringNormalizer", "StringSplit"}
_MAKE_NUMBERS = {
    *("Equal", "NonZero", "OptionalHasElement", "RegexFullMatch", "SequenceLength"),
    *("Shape", "Size", "TfIdfVectorizer", "ai.onnx.ml.OneHotEncoder"),
    "com.microsoft.MurmurHash3",
}


def with_facts(graph: Graph) -> Graph:
    return _annotated(graph, {}, (), untyped_is_text=False)[0]


def _annotated(
    graph: Graph,
    outer_scalars: Mapping[str, Array],
    outer_texts: Iterable[str],
    untyped_is_text: bool,
) -> tuple[Graph, list[bool]]:
    """The graph with its nodes' facts, and for each output whether it may hold text."""
    fed = {info.name for info in graph.inputs}
    scalars = dict(outer_scalars)
    scalars |= {k: v for k, v in graph.initializers.items() if v.size == 1 and k not in fed}
    texts = {*outer_texts, *(k for k, v in graph.initializers.items() if v.dtype == STRING)}
    for info in graph.inputs:
        if untyped_is_text if info.dtype is None else info.dtype == STRING:
            texts.add(info.name)
    nodes = []
    for node in graph.nodes:
        fixed = {n: scalars[name] for n, name in enumerate(node.inputs) if name in scalars}
        text_inputs = frozenset(n for n, name in enumerate(node.inputs) if name in texts)
        attributes = dict(node.attributes)
        for key, subgraph in node.subgraphs.items():
            sources = [(name, node.captures[name]) for name in subgraph.captures]
            attributes[key], are_text = _annotated(
                subgraph,
                {name: scalars[source] for name, source in sources if source in scalars},
                [name for name, source in sources if source in texts],
                untyped_is_text=bool(text_inputs),
            )
            results = are_text[1:] if node.operator == "Loop" else are_text
            texts.update(name for name, text in zip(node.outputs, results, strict=False) if text)
        node = dataclasses.replace(
            node, attributes=attributes, fixed_scalars=fixed, text_inputs=text_inputs
        )
        if node.outputs and not node.subgraphs and _makes_text(node):
            texts.add(node.outputs[0])
            texts.update(node.outputs if node.operator == "Split" else ())
        value = node.attributes.get("value") if node.operator == "Constant" else None
        if node.outputs and isinstance(value, np.ndarray) and value.size == 1:
            scalars[node.outputs[0]] = value
        nodes.append(node)
    outputs = [graph.source_of(info.name) in texts for info in graph.outputs]
    return dataclasses.replace(graph, nodes=tuple(nodes)), outputs


def _makes_text(node: Node) -> bool:
    match node.operator:
        case "Cast":
            return str(node.attributes.get("to")) in ("STRING", str(onnx.TensorProto.STRING))
        case "CastLike":
            return 1 in node.text_inputs
        case "ai.onnx.ml.CastMap":
            return node.attributes.get("cast_to") == "TO_STRING"
        case "ai.onnx.ml.LabelEncoder" if node.opset > 1:
            values = node.attributes.get("values_tensor")
            is_text = isinstance(values, np.ndarray) and values.dtype == STRING
            return is_text or "values_strings" in node.attributes
        case "ai.onnx.ml.LabelEncoder" | "ai.onnx.ml.CategoryMapper":
            return not node.text_inputs
        case name if name.startswith("ai.onnx.ml.") and name.endswith("Classifier"):
            return bool(node.attributes.get("classlabels_strings"))
        case "Constant":
            return any(
                value.dtype == STRING if isinstance(value, np.ndarray) else "string" in name
                for name, value in node.attributes.items()
            )
    return node.operator in _MAKE_TEXT or (
        bool(node.text_inputs) and node.operator not in _MAKE_NUMBERS
    )
