"""A model as the rest of the package sees it: plain data, with no protobuf left in it."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnx_plaidml.dtypes import Array, DType


class ValueInfo(NamedTuple):
    """An input or output of a model."""

    name: str
    dtype: DType | None
    """The element type, or None if the model does not say."""
    shape: tuple[int | str | None, ...] | None
    """Per axis a size, a dimension's name or None; None as a whole if the rank is unknown."""
    containers: tuple[str, ...] = ()
    """What holds the tensors, outermost first, such as ('optional', 'sequence')."""


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    domain: str
    op_type: str
    opset: int
    inputs: tuple[str, ...]
    """An empty name is an input left out. The same goes for outputs."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    outer_aliases: Mapping[str, str] = field(default_factory=dict)
    """For names that the subgraphs read from outside, the value that an Identity renamed."""
    fixed_scalars: Mapping[int, Array] = field(default_factory=dict)
    """By position, the one-element inputs that are a Constant or a weight that no run can feed."""
    text_inputs: frozenset[int] = frozenset()
    """The positions of the inputs that may hold strings. The others hold none."""

    @property
    def subgraphs(self) -> dict[str, "Graph"]:
        return {key: value for key, value in self.attributes.items() if isinstance(value, Graph)}

    def inner_nodes(self) -> Iterator["Node"]:
        """The nodes of its subgraphs, at any depth."""
        for graph in self.subgraphs.values():
            yield from graph.all_nodes()

    @functools.cached_property
    def captures(self) -> dict[str, str]:
        """For each name that the subgraphs read from outside, the value that it means here."""
        names = (name for graph in self.subgraphs.values() for name in graph.captures)
        return {name: self.outer_aliases.get(name, name) for name in names}

    @functools.cached_property
    def needs(self) -> tuple[str, ...]:
        """Every value that the node reads, also from inside its subgraphs."""
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *self.captures.values()))))

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    def __str__(self) -> str:
        operator = self.operator if self.operator.isprintable() else repr(self.operator)
        return f"node {self.name!r} ({operator}, opset {self.opset})"


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    """Each after the nodes that it reads from."""
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    initializers: Mapping[str, Array]
    aliases: Mapping[str, str]
    """For each name that an Identity node defined, the value behind it."""

    def source_of(self, name: str) -> str:
        return self.aliases.get(name, name)

    @functools.cached_property
    def captures(self) -> tuple[str, ...]:
        """The values read here but defined in an enclosing graph."""
        defined = {info.name for info in self.inputs} | set(self.initializers)
        defined.update(name for node in self.nodes for name in node.outputs)
        read = [name for node in self.nodes for name in node.needs]
        read += [self.source_of(info.name) for info in self.outputs]
        return tuple(name for name in dict.fromkeys(read) if name not in defined)

    def all_nodes(self) -> Iterator[Node]:
        """The nodes of this graph and of its subgraphs."""
        for node in self.nodes:
            yield node
            yield from node.inner_nodes()
