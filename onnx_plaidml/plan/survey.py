"""What lowering can tell about a graph without compiling or running any of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml import ops, tile
from onnx_plaidml.errors import Error, ModelError
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.plan.declared import fixed_sizes
from onnx_plaidml.plan.lowering import Lowering
from onnx_plaidml.plan.whole import try_to_fold, try_to_lower
from onnx_plaidml.tile.sizes import Dimensions


@dataclass(frozen=True)
class Survey:
    tensors: Mapping[str, tile.Tensor]
    """The values whose shapes follow from the inputs' shapes. Those with known contents are
    Constants."""
    failures: Mapping[Node, ModelError]
    """The nodes that are invalid for the tensors that reach them."""
    unknown: Sequence[Node]
    """The nodes that could not be lowered, for any reason."""
    off_standard: Mapping[Node, Sequence[str]]
    """How each of those that ran only by indulgence was read."""


def survey(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Survey:
    """An input whose shape is neither declared in full nor in `shapes` is unknown."""
    constants: dict[str, Any] = dict(graph.initializers)
    lowering = Lowering(constants, Dimensions())
    for name, dtype, declared, containers in graph.inputs:
        sizes = fixed_sizes(shapes.get(name, declared))
        if sizes is not None and dtype is not None and not containers and name not in constants:
            lowering.tensors[name] = tile.placeholder(name, sizes, dtype)
    failures, unknown, notes = {}, [], {}
    for node in graph.nodes:
        try:
            ops.resolve(node).check(node)
            with ops.noting() as notes[node]:
                if all(_add(stage, lowering, constants) for stage in ops.stages_of(node)):
                    continue
        except ModelError as error:
            failures[node] = error
        except Error:
            pass
        unknown.append(node)
    arrays = (name for name, value in constants.items() if hasattr(value, "shape"))
    tensors = {name: lowering.tensor(name) for name in arrays} | lowering.tensors
    tensors |= {name: tensors[s] for name, s in graph.aliases.items() if s in tensors}
    return Survey(tensors, failures, unknown, {node: each for node, each in notes.items() if each})


def _add(node: Node, lowering: Lowering, constants: dict[str, Any]) -> bool:
    if not all(name in lowering.tensors or name in constants for name in node.needs):
        return False
    are_tensors = all(n in lowering.tensors or hasattr(constants[n], "shape") for n in node.needs)
    implementation = ops.resolve(node)
    if not implementation.on_host:
        return are_tensors and try_to_lower(node, lowering)
    is_steered = are_tensors and node.subgraphs and any(node.inputs[:1])
    condition = lowering.tensor(node.inputs[0]) if is_steered else None
    if isinstance(condition, tile.Constant) and (
        branch := implementation.steering.branch(node, condition.array)
    ):
        lowering.tensors.update(zip(node.outputs, lowering.inline(node, branch, {}), strict=False))
        return True
    return try_to_fold(node, lowering, constants)
