"""How an operator sees a graph attribute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.graph import Graph, ValueInfo
from onnx_plaidml.ops.common.checks import require


@dataclass(frozen=True)
class Subgraph:
    """A graph to call with its inputs. The values that it reads from outside are already bound.

    A call returns a list of the outputs, which may share memory with other values. In a
    lowering, it takes and gives Tensors.
    """

    graph: Graph
    run: Callable[[dict[str, Any]], list[Any]]
    captured: Sequence[Any] = ()
    """In a lowering, the tensors that it reads from outside."""

    @property
    def inputs(self) -> list[ValueInfo]:
        # Up to IR version 3, initializers are listed as inputs too.
        return [info for info in self.graph.inputs if info.name not in self.graph.initializers]

    @property
    def outputs(self) -> Sequence[ValueInfo]:
        return self.graph.outputs

    def require_arity(self, inputs: int, outputs: int) -> None:
        """Refuse the graph unless it has exactly so many inputs, and at least so many outputs."""
        takes, gives = len(self.inputs), len(self.outputs)
        require(takes == inputs, f"its subgraph has {takes} input(s); expected {inputs}")
        require(gives >= outputs, f"its subgraph has {gives} output(s); expected {outputs}")

    def __call__(self, *values: Any) -> list[Any]:
        return self.run({info.name: v for info, v in zip(self.inputs, values, strict=True)})
