"""See through Identity nodes, which pass on any kind of value and need no step of their own."""

import dataclasses
from collections.abc import Mapping, Sequence

from onnx_plaidml.graph.model import Node


def without_identities(nodes: Sequence[Node]) -> tuple[tuple[Node, ...], Mapping[str, str]]:
    """The sorted nodes less Identity, and the source of each name that an Identity defined."""
    sources: dict[str, str] = {}
    kept = []
    for node in nodes:
        inputs = tuple(sources.get(name, name) for name in node.inputs)
        if node.operator == "Identity" and len(inputs) == len(node.outputs) == 1:
            sources[node.outputs[0]] = inputs[0]
            continue
        outer = {name: sources[name] for name in node.captures if name in sources}
        if outer or inputs != node.inputs:
            node = dataclasses.replace(node, inputs=inputs, outer_aliases=outer)
        kept.append(node)
    return tuple(kept), sources
