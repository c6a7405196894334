"""Put loops into segments, where their bodies allow it."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import ops
from onnx_plaidml.dtypes import Array
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.plan.partition import contents_read, needed_nodes, needed_while_lowering


def with_loops_inlined(
    graph: Graph, nodes: Sequence[Node], constants: Mapping[str, Any], refused: Collection[Node]
) -> list[Node]:
    """`nodes` are those of the graph that are not folded. The `refused` ones stay as they are."""
    if not any(node.subgraphs for node in nodes):
        return list(nodes)
    return _Site(graph, constants).rewritten(nodes, refused)


class _Site:
    def __init__(
        self, graph: Graph, constants: Mapping[str, Any], outer: "tuple[_Site, Node] | None" = None
    ) -> None:
        self._graph, self._constants, self._outer = graph, constants, outer
        self.is_nested = outer is not None
        self._outputs = [graph.source_of(info.name) for info in graph.outputs]
        self._nodes = needed_nodes(graph.nodes, self._outputs)
        self._producers = {name: node for node in self._nodes for name in node.outputs}
        self._read = {*self._outputs, *(name for node in self._nodes for name in node.needs)}
        self._inputs = {info.name for info in graph.inputs} - set(graph.initializers)

    def inside(self, node: Node, graph: Graph) -> "_Site":
        return _Site(graph, graph.initializers, (self, node))

    def inlined(self) -> Graph | None:
        nodes = self.rewritten([stage for node in self._nodes for stage in ops.stages_of(node)])
        if any(ops.resolve(node).on_host for node in nodes):
            return None
        if not needed_while_lowering(nodes).isdisjoint(self._inputs):
            return None  # a shape depends on the trip
        return dataclasses.replace(self._graph, nodes=tuple(nodes))

    def rewritten(self, nodes: Iterable[Node], refused: Collection[Node] = ()) -> list[Node]:
        result: list[Node] = []
        for node in nodes:
            stages = None if node in refused else ops.inlined_stages(node, self)
            if stages is None or any(map(self._reads_a_fixed_container, stages)):
                stages = [node]
            result += stages
            self._producers |= {name: stage for stage in stages for name in stage.outputs}
        return needed_nodes(result, self._outputs)

    def source(self, name: str) -> "tuple[_Site, Node | Array | None]":
        if isinstance(self._constants.get(name), np.ndarray):
            return self, self._constants[name]
        if name in self._producers or name in self._inputs or not self._outer:
            return self, self._producers.get(name)
        site, owner = self._outer
        return site.source(owner.captures.get(name, name))

    def is_read(self, name: str) -> bool:
        return bool(name) and name in self._read

    def varies(self, name: str) -> bool:
        return name in self._varying

    @functools.cached_property
    def _varying(self) -> set[str]:
        if not self._outer:
            return set()
        site, owner = self._outer
        names = self._inputs | {n for n in self._graph.captures if site.varies(owner.captures[n])}
        for node in self._nodes:
            if not names.isdisjoint(contents_read(node)):
                names.update(node.outputs)
        return names

    def _reads_a_fixed_container(self, stage: Node) -> bool:
        fixed = (self._constants[name] for name in stage.needs if name in self._constants)
        return not ops.resolve(stage).on_host and any(
            value is None or isinstance(value, list) for value in fixed
        )
