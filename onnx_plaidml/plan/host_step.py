"""A node that runs on the host. Its subgraphs are plans of their own, and run on the device."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_plaidml import ops
from onnx_plaidml.graph import Node
from onnx_plaidml.plan.blame import blaming

if TYPE_CHECKING:
    from onnx_plaidml.plan.plan import Plan


class HostStep:
    def __init__(
        self, node: Node, constants: Mapping[str, Any], subplans: Mapping[str, "Plan"]
    ) -> None:
        self.node = node
        self.inputs = [name for name in node.needs if name not in constants]
        self.outputs = node.outputs
        self._constants = {name: constants[name] for name in node.needs if name in constants}
        self._subplans = subplans
        self._implementation = ops.resolve(node)

    def run(self, values: Sequence[Any]) -> list[Any]:
        known = self._constants | dict(zip(self.inputs, values, strict=True))
        attributes = dict(self.node.attributes)
        outer = {name: known[source] for name, source in self.node.captures.items()}
        for key, plan in self._subplans.items():
            run = functools.partial(_run_subplan, plan, outer)
            attributes[key] = ops.Subgraph(plan.graph.inputs, plan.graph.outputs, run)
        arguments = [known[name] if name else None for name in self.node.inputs]
        with blaming(self.node):
            results = self._implementation.call(self.node, arguments, attributes)
        return [np.asarray(r) if isinstance(r, np.generic) else r for r in results]


def _run_subplan(plan: "Plan", outer: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
    fed = {info.name: value for info, value in zip(plan.graph.inputs, inputs, strict=False)}
    return plan.run({name: outer[name] for name in plan.graph.captures} | fed)
