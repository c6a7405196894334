"""What an operator declares about itself, so that no other code needs to know it by name."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from onnx_plaidml.dtypes import Array
from onnx_plaidml.graph import Graph, Node

T = TypeVar("T")
PerNode: TypeAlias = T | Callable[[Node], T]
"""One answer for all of an operator's nodes, or a function that gives it for each."""


def for_node(trait: PerNode[T], node: Node) -> T:
    return trait(node) if callable(trait) else trait


class Steering:
    """How values pass through a host step's subgraphs. What it never reads stays on the device.

    These answers suit any operator: it reads everything, and nothing is known to pass through.
    """

    runs_one_graph_once = False
    """If so, that subgraph may take over what it reads from outside, if that is given up."""

    def read_inputs(self, node: Node) -> Sequence[str]:
        """The inputs that the step needs as arrays. It only hands the others to a subgraph."""
        return node.inputs

    def handed_on(self, node: Node, graph: Graph) -> range:
        """The positions of the subgraph's outputs that the step passes on unread."""
        return range(0)

    def links(self, node: Node, graph: Graph) -> Iterable[tuple[str, str]]:
        """Pairs of a name and a value that it may stand for, across the subgraph's border."""
        return ()

    def branch(self, node: Node, condition: Array) -> Graph | None:
        """The subgraph that can take the node's place if its first input is `condition`."""
        return None
