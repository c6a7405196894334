"""Nodes that usually need the host, but that a segment can take in a form of their own.

Shapes or data may turn out not to allow that. The plan then goes back to the usual form.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from onnx_plaidml.dtypes import Array
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.ops.registry import FORMS, F, Implementation, Inlined, Stage
from onnx_plaidml.tile import Shape, Tensor


class Site(Protocol):
    """The graph that a node is in."""

    @property
    def is_nested(self) -> bool:
        """Whether it is inside a loop that is being inlined."""

    def inside(self, node: Node, graph: Graph) -> "Site":
        """The site of one of a node's subgraphs."""

    def inlined(self) -> Graph | None:
        """This subgraph with nodes that all lower to Tile, if it has such a form."""

    def source(self, name: str) -> "tuple[Site, Node | Array | None]":
        """The node that gives a value or the weight that it is, and where that is defined."""

    def is_read(self, name: str) -> bool: ...

    def varies(self, name: str) -> bool:
        """Whether the contents of a value may change from trip to trip."""


class Scope(Protocol):
    """The lowering that is under way. A form gets it as the attribute `scope`."""

    error_code: Tensor
    """Not 0 once a check has failed. A loop carries it from trip to trip."""
    step: Tensor | None
    """Of the innermost loop."""

    def known(self, tensor: Tensor) -> Array | None:
        """The contents, if they follow from sizes."""

    def sizes(self, tensor: Tensor) -> Shape | None:
        """The same for integers, which stay expressions."""

    def supposing(self, tensor: Tensor, value: int) -> Shape:
        """These integers, if each number that they take from data had this value."""


Inliner: TypeAlias = Callable[[Node, Site], Sequence[Node] | None]
_INLINERS: dict[str, Inliner] = {}


def inliner(operator: str) -> Callable[[Inliner], Inliner]:
    """Register a function that gives the stages which stand for a node, or None."""

    def decorate(function: Inliner) -> Inliner:
        _INLINERS[operator] = function
        return function

    return decorate


def has_inliner(operator: str) -> bool:
    return operator in _INLINERS


def inlined_stages(node: Node, site: Site) -> Sequence[Node] | None:
    return _INLINERS[node.operator](node, site) if has_inliner(node.operator) else None


def is_one(name: str, site: Site, most_axes: int = 1) -> bool:
    """Whether a value is plainly the constant 1, or true."""
    site, source = site.source(name)
    if isinstance(source, Node) and source.operator == "Cast":
        return is_one(source.inputs[0], site, most_axes)
    if isinstance(source, Node) and source.operator == "Constant":
        source = source.attributes.get("value")
    is_small = isinstance(source, np.ndarray) and source.size == 1 and source.ndim <= most_axes
    return is_small and np.asarray(source).item() == 1


def form(**traits: Any) -> Callable[[F], F]:
    """Register a function that `stage` can name."""

    def decorate(function: F) -> F:
        FORMS[function.__name__] = Implementation(function, 1, any_size=True, **traits)
        return function

    return decorate


def stage(
    node: Node,
    function: Callable[..., Any],
    inputs: Sequence[str],
    outputs: Sequence[str],
    **attributes: Any,
) -> Inlined:
    """A part of a node's work, under that node's name."""
    fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(Node)}
    fields |= {"inputs": tuple(inputs), "outputs": tuple(outputs), "attributes": attributes}
    original = node.original if isinstance(node, Stage) else node
    return Inlined(**fields, original=original, form=function.__name__)
