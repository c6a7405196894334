"""Narrow down which of a model's nodes to look at. To fetch every tensor of many takes minutes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx

from onnx_plaidml.backend.rep import no_such
from onnx_plaidml.errors import InputError
from onnx_plaidml.toolbox import protos

_MOST_AT_ONCE = 200
_SAMPLES = 32


@dataclass(frozen=True)
class Sweep:
    results: Collection[str]
    """Those of the nodes that may be looked at."""
    report: Callable[[str], object]
    """Is told of each step."""

    @staticmethod
    def of(graph: onnx.GraphProto, span: str | None, report: Callable[[str], object]) -> "Sweep":
        """`span` is FIRST:LAST in the file's order. Each is a name, a number from 0, or empty."""
        names = list(map(protos.name_of, graph.node))
        first, last = _ends(span or ":", names)
        return Sweep({x for node in graph.node[first : last + 1] for x in node.output if x}, report)

    def within(self, nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
        return [node for node in nodes if any(name in self.results for name in node.output)]

    def narrowed(
        self,
        nodes: Sequence[onnx.NodeProto],
        read: Collection[str],
        is_bad: Callable[[Sequence[str]], Sequence[str]],
    ) -> list[onnx.NodeProto]:
        """A few nodes, among which a fault begins. `is_bad` fetches tensors, and names bad ones."""
        suspects = self.within(nodes)
        while len(suspects) > _MOST_AT_ONCE:
            self.report(f"Sampling {len(suspects):,} nodes")
            samples = suspects[-1 :: -(len(suspects) // _SAMPLES)][::-1]
            results = [[name for name in node.output if name in read] for node in samples]
            bad = set(is_bad([name for names in results for name in names]))
            first = next((names for names in results if bad.intersection(names)), None)
            if first is None:
                break
            good = [name for names in results[: results.index(first)] for name in names]
            before, cleared = ({*map(id, protos.needed(nodes, x)[0])} for x in (first, good))
            left = before - cleared
            suspects = [node for node in suspects if id(node) in left]
        return suspects

    def names_around(
        self,
        chosen: Sequence[onnx.NodeProto],
        nodes: Sequence[onnx.NodeProto],
        read: Collection[str],
    ) -> list[str]:
        """The computed tensors that the chosen nodes read or give."""
        near = {name for node in chosen for name in (*protos.reads(node), *node.output)}
        names = [name for node in nodes for name in node.output if name in read and name in near]
        self.report(f"Fetching {len(names):,} tensors")
        return names


def _ends(span: str, names: Sequence[str]) -> tuple[int, int]:
    def place(word: str, default: int) -> int | None:
        if word in names:
            return names.index(word)
        return int(word) if word.isdecimal() and len(word) < 10 else None if word else default

    # Names may hold colons too.
    cuts = [(span[:n], span[n + 1 :]) for n, sign in enumerate(span) if sign == ":"] + [
        (span, span)
    ]
    for first, last in cuts:
        start, end = place(first, 0), place(last, len(names))
        if start is not None and end is not None:
            if not start <= end or (start >= len(names) > 0):
                raise InputError(f"the range {span!r} holds none of the {len(names):,} nodes")
            return start, end
    unknown = next(word for word in cuts[0] if place(word, 0) is None)
    raise InputError(no_such("node", unknown, names))
