"""A node that runs on the host. Its subgraphs are plans of their own, and run on the device."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from onnx_plaidml import ops
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.registry.schemas import check_input_kinds
from onnx_plaidml.ops.registry.streams import RandomStream
from onnx_plaidml.plan.blame import blaming


class Subplan(Protocol):
    def evaluate(self, inputs: Mapping[str, Any], given_up: frozenset[str]) -> list[Any]: ...


class HostStep:
    def __init__(
        self,
        node: Node,
        constants: Mapping[str, Any],
        planners: Mapping[str, Callable[[], Subplan]],
        stream: RandomStream | None = None,
        observe: Callable[[Mapping[str, Any], Mapping[str, Any]], None] | None = None,
    ) -> None:
        """A subgraph is planned when it first runs: a branch not taken need not make sense.

        `observe` is shown the inputs and the outputs of the first run, by name.
        """
        self._observe = observe
        self.node = node
        self.inputs = [name for name in node.needs if name not in constants]
        self.outputs = node.outputs
        self._constants = {name: constants[name] for name in node.needs if name in constants}
        self._subplans = {key: functools.cache(planner) for key, planner in planners.items()}
        self._implementation = ops.resolve(node)
        self._stream = stream or ops.random_stream()
        self._memo: dict[Any, Any] = {}

    def run(self, values: Sequence[Any], given_up: frozenset[str] = frozenset()) -> list[Any]:
        node = self.node
        known = self._constants | dict(zip(self.inputs, values, strict=True))
        attributes = dict(node.attributes)
        for key, graph in node.subgraphs.items():
            outer = {name: known[node.captures[name]] for name in graph.captures}
            spare = frozenset[str]()
            if given_up and self._implementation.steering.runs_one_graph_once:
                spare = frozenset(name for name in outer if node.captures[name] in given_up)
            run = functools.partial(self._run_subplan, key, outer, spare)
            attributes[key] = ops.Subgraph(graph, run)
        arguments = [known[name] if name else None for name in node.inputs]
        with blaming(node), np.errstate(all="ignore"):
            # Exporters carry sequences through loops at opsets that do not allow it yet.
            if not self._subplans:
                check_input_kinds(node, arguments)
            results = self._implementation.call(
                node, arguments, attributes, self._stream, self._memo
            )
        if observe := self._observe:
            self._observe = None
            observe(known, dict(zip(node.outputs, results, strict=True)))
        return [np.asarray(r) if isinstance(r, np.generic) else r for r in results]

    def _run_subplan(
        self, key: str, outer: Mapping[str, Any], spare: frozenset[str], inputs: Mapping[str, Any]
    ) -> list[Any]:
        return self._subplans[key]().evaluate({**outer, **inputs}, spare)
