"""Cut a graph into host steps and as few segments as possible.

Each node gets the earliest level that it can have: even for host steps, odd for segments. A node
starts a later segment than its input only if lowering needs contents that the device computes.
"""

import collections
from collections.abc import Collection, Iterable, Sequence

from onnx_plaidml import ops
from onnx_plaidml.graph import Node


def needed_nodes(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    """The nodes that the outputs depend on, in order."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.needs)
    return kept[::-1]


def partition(nodes: Sequence[Node], constants: Collection[str]) -> list[list[Node]]:
    """Groups of nodes in running order: each is one host step, or one segment."""
    level_of: dict[str, int] = {}
    from_sizes = set(constants)
    levels: dict[int, list[Node]] = collections.defaultdict(list)
    for node in nodes:
        implementation = ops.resolve(node)
        level = max((level_of.get(name, 0) for name in node.needs), default=0)
        # The device has no strings, and one would take its whole segment to the host.
        if implementation.on_host or node.text_inputs:
            level += level % 2
        else:
            for name in _contents_needed(node):
                if name not in from_sizes:
                    level = max(level, level_of.get(name, 0) + 1)
            level |= 1
            if not node.subgraphs and from_sizes.issuperset(contents_read(node)):
                from_sizes.update(node.outputs)
        levels[level].append(node)
        level_of.update(dict.fromkeys(node.outputs, level))
    groups: list[list[Node]] = []
    for level, members in sorted(levels.items()):
        groups += [members] if level % 2 else [[node] for node in members]
    return groups


def needed_while_lowering(segment: Sequence[Node]) -> set[str]:
    """The values, from inside or outside a segment, whose contents its lowering depends on."""
    needed: set[str] = set()
    for node in reversed(segment):
        needed.update(_contents_needed(node))
        if not needed.isdisjoint(node.outputs):
            needed.update(contents_read(node))
    return needed


def _contents_needed(node: Node) -> list[str]:
    implementation = ops.resolve(node)
    parameters = {*implementation.sizes, *implementation.numbers, *implementation.values}
    needed = implementation.inputs_among(node, parameters)
    for graph in node.subgraphs.values():
        inside = needed_while_lowering(graph.nodes)
        needed += [node.captures[name] for name in graph.captures if name in inside]
    return needed


def contents_read(node: Node) -> list[str]:
    implementation = ops.resolve(node)
    return [*node.captures.values()] + [
        name
        for position, name in enumerate(node.inputs)
        if name and implementation.input_parameter(position) not in implementation.shapes
    ]
