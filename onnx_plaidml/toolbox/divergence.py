"""Find the node at which two runs of a model part."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import onnx

from onnx_plaidml import ops
from onnx_plaidml.backend.request import Request
from onnx_plaidml.graph import Graph, Node, ValueInfo, maps
from onnx_plaidml.plan.partition import needed_nodes
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.differences import Difference, difference
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import Fetch, prepared
from onnx_plaidml.toolbox.sweeps import Sweep

_FINER = 30
"""By how much the tolerance shrinks in the search for a small fault that a later node magnifies."""
_MAX_TRIALS = 8


Cause: TypeAlias = Literal["node", "inputs", "fusion", "random"]


@dataclass(frozen=True)
class Divergence:
    node: onnx.NodeProto
    tensor: str
    difference: Difference
    inputs: Mapping[str, Difference]
    cause: Cause
    """'node' if it also differs alone, on the reference's inputs; 'inputs' if it does not;
    'fusion' if it differs only while the tensors before it are not fetched;
    'random' if it draws random numbers."""


@dataclass
class Search:
    file: ModelFile
    request: Request
    ours: Fetch
    theirs: Fetch
    feeds: Mapping[str, Any]
    tolerance: float
    sweep: Sweep

    def first(self, outputs: Sequence[str], are_wrong: bool) -> Divergence | None:
        """The first node that diverges among those that lead to `outputs`."""
        nodes, read = protos.needed(self.file.proto.graph.node, outputs)
        expected: dict[str, Any] = {}
        gaps: dict[str, Difference] = {}

        def differs(names: Sequence[str]) -> list[str]:
            expected.update(self.theirs(names))
            gaps.update((n, difference(got, expected[n])) for n, got in self.ours(names).items())
            return [name for name in names if gaps[name].relative > self.tolerance]

        # An error that matters lasts, so samples tell where to look. Any other needs a full sweep.
        found = self.sweep.narrowed(nodes, read, differs) if are_wrong else self.sweep.within(nodes)
        if not (names := self.sweep.names_around(found, nodes, read)):
            return None
        differs(names)
        suspect = next((node for node in found if _worst(node, gaps, self.tolerance)), None)
        if suspect is None:
            is_whole = len(self.sweep.within(nodes)) == len(nodes)
            return self._bisect(nodes, outputs, expected, gaps) if are_wrong and is_whole else None
        if _is_random(suspect, self.file.graph):
            return _divergence(suspect, gaps, "random")
        earlier = protos.needed(nodes, protos.reads(suspect))[0]
        made = {name for node in earlier for name in node.output}
        finer = self.tolerance / _FINER
        trials = [(suspect, self.tolerance)]
        trials += [(node, finer) for node in earlier if _worst(node, gaps, finer)][:_MAX_TRIALS]
        for node, tolerance in trials:
            self.sweep.report(f"Running {protos.name_of(node)!r} alone")
            if wanted := [n for n in protos.reads(node) if n in made and n not in expected]:
                expected.update(self.theirs(wanted))
            if _worst(node, self._alone(node, expected), tolerance):
                return _divergence(node, gaps, "node")
        return _divergence(suspect, gaps, "inputs")

    def _alone(self, node: onnx.NodeProto, expected: Mapping[str, Any]) -> dict[str, Difference]:
        """The errors of one node that gets the reference's values as its inputs."""
        graph = self.file.graph
        names = [name for name in node.output if name in expected]
        sources = set(map(graph.source_of, protos.reads(node)))
        given = {
            graph.source_of(name): expected[name] for name in protos.reads(node) if name in expected
        }
        given |= {name: value for name, value in self.feeds.items() if name in sources}
        later = [each for each in graph.nodes if given.keys().isdisjoint(each.outputs)]
        # What the model holds or computes from constants stays constant, as in a whole run.
        constant = graph.initializers.keys() - self.feeds.keys()
        part = dataclasses.replace(
            graph,
            nodes=tuple(needed_nodes(later, map(graph.source_of, names))),
            inputs=tuple(_declared(k, v) for k, v in given.items() if k not in constant),
            outputs=tuple(ValueInfo(name, None, None) for name in names),
            initializers={name: graph.initializers[name] for name in constant},
        )
        results = prepared(part, self.request)[0].run({i.name: given[i.name] for i in part.inputs})
        return {name: difference(results[name], expected[name]) for name in names}

    def _bisect(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        expected: Mapping[str, Any],
        gaps: Mapping[str, Difference],
    ) -> Divergence | None:
        """Fetching every tensor undoes fusion, so fetch those of one node at a time."""
        found = None
        suspects, read = protos.needed(nodes, outputs[:1])
        while suspects:
            middle = suspects[len(suspects) // 2]
            self.sweep.report(f"Fetching one node at a time: {len(suspects):,} are left")
            names = [name for name in middle.output if name in read]
            expected = {**expected, **(self.theirs(names) if set(names) - {*expected} else {})}
            fused = {name: difference(v, expected[name]) for name, v in self.ours(names).items()}
            before = set(map(id, protos.needed(nodes, names)[0]))
            if _worst(middle, fused, self.tolerance):
                found = _divergence(middle, {**gaps, **fused}, "fusion")
                suspects = [node for node in suspects if id(node) in before and node is not middle]
            else:
                suspects = [n for n in suspects if id(n) not in before and n is not middle]
        return found


def _is_random(proto: onnx.NodeProto, graph: Graph) -> bool:
    """Whether it, or a node in its subgraphs, draws random numbers."""
    own = (node for node in graph.nodes if set(node.outputs) & {*filter(None, proto.output)})
    return any(map(_draws, own))


def _draws(node: Node) -> bool:
    return any(ops.resolve(each).random for each in (node, *node.inner_nodes()))


def _declared(name: str, value: Any) -> ValueInfo:
    if isinstance(value, dict):
        keys = maps.BY_TEXT if str in map(type, value) else maps.BY_NUMBER
        return ValueInfo(name, None, None, (keys,))
    containers = ("optional",) if value is None else ("sequence",) * isinstance(value, list)
    return ValueInfo(name, getattr(value, "dtype", None), None, containers)


def _worst(node: onnx.NodeProto, gaps: Mapping[str, Difference], tolerance: float) -> str | None:
    """The node's result with the largest error, if that is beyond the tolerance."""
    beyond = [name for name in _among(node.output, gaps) if gaps[name].relative > tolerance]
    return max(beyond, key=lambda name: gaps[name].relative, default=None)


def _among(names: Iterable[str], gaps: Mapping[str, Difference]) -> dict[str, Difference]:
    return {name: gaps[name] for name in names if name in gaps}


def _divergence(node: onnx.NodeProto, gaps: Mapping[str, Difference], cause: Cause) -> Divergence:
    tensor = _worst(node, gaps, 0)
    assert tensor is not None
    return Divergence(node, tensor, gaps[tensor], _among(protos.reads(node), gaps), cause)
