"""What a stored result depends on. A stale hit would be a wrong result, so in doubt it misses."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from onnx_plaidml import blobs, digests, limits, ops
from onnx_plaidml.digests import digest
from onnx_plaidml.engines.protocol import Engine, Storing
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Node, ValueInfo
from onnx_plaidml.ops.registry import has_foreign_versions
from onnx_plaidml.plan.stored import release
from onnx_plaidml.plan.stored.records import Unstorable
from onnx_plaidml.tile.integers import Poly

VARIABLE = "ONNX_PLAIDML_STORED_PLANS"

digests.parts_of.register(Poly, lambda size: repr(sorted(size.terms.items())))


class Keys:
    """For one prepared model."""

    def __init__(self, engine: Engine) -> None:
        text = os.environ.get(VARIABLE, "").strip()
        if text not in ("", "0", "1"):
            raise InputError(f"{VARIABLE} is 0 or 1, not {text!r}")
        self.engine = engine if text != "0" and isinstance(engine, Storing) else None
        """None if nothing is to be stored."""
        self.declared: Sequence[ValueInfo] = ()
        """The model's inputs, which decide what a compilation leaves open."""
        self.sound = weakref.WeakValueDictionary[str, blobs.Blob]()
        """The blobs that have been checked for this model."""
        self._nodes = weakref.WeakKeyDictionary[Node, str]()

    def of_graph(self, nodes: Sequence[Node], constants: Mapping[str, Any]) -> dict[str, str]:
        """By the word for each, digests of what lowering depends on. Raises Unstorable."""
        if (version := release.fingerprint()) is None:
            raise Unstorable("the package's source has changed since it was imported")
        for blob in filter(None, map(blobs.blob_of, constants.values())):
            self.sound[blob.name] = blob
        try:
            return {
                "nodes": digest(list(map(self._of_node, nodes))),
                "weights": digest(constants),
                "limits": digest(limits.current()),
                "version": version,
                "plug-ins": digest(list(_of_plug_ins(nodes))),
            }
        except TypeError as error:
            raise Unstorable(f"it holds a value that is not data ({error})") from error

    def of_engine(self) -> dict[str, str]:
        assert self.engine is not None
        return {word: digest(part) for word, part in self.engine.identity().items()}

    def _of_node(self, node: Node) -> str:
        if (known := self._nodes.get(node)) is None:
            known = self._nodes[node] = digest(node)
        return known


def nodes_within(nodes: Iterable[Node]) -> list[Node]:
    """All that stored data may refer to, in an order that follows from the nodes alone."""
    found = []
    for node in nodes:
        found.append(node)
        if isinstance(node, ops.Stage):
            found += nodes_within([node.original])
        for graph in node.subgraphs.values():
            found += nodes_within(graph.nodes)
    return found


def _of_plug_ins(nodes: Sequence[Node]) -> Iterator[str]:
    if not has_foreign_versions():
        return
    from onnx_plaidml.ops.registry.fingerprints import Unknowable, fingerprint

    served = ((ops.resolve(node), node) for node in nodes_within(nodes))
    foreign = {id(pair[0]): pair for pair in served if not pair[0].is_built_in}
    for implementation, node in foreign.values():
        try:
            yield fingerprint(implementation)
        except Unknowable as error:
            reason = f"the plug-in for {node.operator} uses {error}, which may change unseen"
            raise Unstorable(reason) from error
