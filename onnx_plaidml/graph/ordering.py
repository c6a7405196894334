"""Put nodes in an order in which they can run."""

import heapq
from collections.abc import Sequence

from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph.model import Node


def sorted_nodes(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Each node after those that it reads from, and otherwise in the order given."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers:
                raise ModelError(f"{name!r} is defined by {nodes[producers[name]]} and by {node}")
            producers[name] = position
    readers: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for position, node in enumerate(nodes):
        for producer in {producers[name] for name in node.needs if name in producers}:
            readers[producer].append(position)
            waiting[position] += 1
    ready = [position for position, count in enumerate(waiting) if not count]
    order = []
    while ready:
        position = heapq.heappop(ready)
        order.append(nodes[position])
        for reader in readers[position]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        node, name = _on_a_cycle([n for n, count in zip(nodes, waiting, strict=True) if count])
        raise ModelError(f"the graph has a cycle: {node} needs {name!r}, which needs its result")
    return tuple(order)


def _on_a_cycle(stuck: Sequence[Node]) -> tuple[Node, str]:
    """A node and what it waits for. Other stuck nodes may only be downstream of the cycle."""
    producers = {name: node for node in stuck for name in node.outputs}
    node, awaited = stuck[0], {}
    while node not in awaited:
        awaited[node] = next(name for name in node.needs if name in producers)
        node = producers[awaited[node]]
    return node, awaited[node]
