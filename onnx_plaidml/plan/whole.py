"""Lower a whole graph to one Tile program, for showing and for saving."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx_plaidml import ops, tile
from onnx_plaidml.errors import InputError, UnsupportedError
from onnx_plaidml.graph import Graph, Node, ValueInfo
from onnx_plaidml.plan.declared import binds, is_size, require_shape
from onnx_plaidml.plan.host_step import HostStep
from onnx_plaidml.plan.lowering import Lowering
from onnx_plaidml.plan.partition import needed_nodes, needed_while_lowering
from onnx_plaidml.tile.program import walk
from onnx_plaidml.tile.sizes import Dimensions

_EXAMPLE_SIZE = 64


def whole_program(
    graph: Graph, shapes: Mapping[str, Sequence[int]], open_sizes: bool = False
) -> tile.Program:
    """With `open_sizes`, a size that neither the model nor `shapes` gives is a named dimension."""
    dimensions = Dimensions()
    declared = [info for info in graph.inputs if info.name not in graph.initializers]
    inputs = _placeholders(declared, shapes, dimensions if open_sizes else None)
    constants: dict[str, Any] = dict(graph.initializers)
    lowering = Lowering(constants, dimensions)
    lowering.tensors.update((tensor.name, tensor) for tensor in inputs)
    outputs = [graph.source_of(info.name) for info in graph.outputs]
    refused: dict[Node, None] = {}
    unknown: set[str] = set()
    for original in needed_nodes(graph.nodes, outputs):
        for node in ops.stages_of(original):
            on_host = ops.resolve(node).on_host
            if not unknown.isdisjoint(node.needs):
                unknown.update(filter(None, node.outputs))
                refused.update({original: None} if on_host else {})
            elif not (
                try_to_fold(node, lowering, constants) if on_host else try_to_lower(node, lowering)
            ):
                unknown.update(filter(None, node.outputs))
                refused[original] = None
    if refused:
        nodes = "".join(f"\n  {node}" for node in refused)
        raise UnsupportedError(
            "the model is not one Tile function. These nodes run on the host, "
            f"or need a value there that only a run provides:{nodes}"
        )
    for name in outputs:
        if not _is_tensor(name, lowering, constants):
            raise UnsupportedError(f"Tile has no sequences or optionals, but {name!r} is one")
    return tile.Program(inputs, tuple(map(lowering.tensor, outputs)))


def try_to_lower(node: Node, lowering: Lowering) -> bool:
    needed = walk(map(lowering.tensor, needed_while_lowering([node])))
    if any(isinstance(tensor, tile.Input) for tensor in needed):
        return False
    lowering.add(node)
    return True


def try_to_fold(node: Node, lowering: Lowering, constants: dict[str, Any]) -> bool:
    known = {}
    for name in node.needs:
        if name in constants:
            known[name] = constants[name]
        elif isinstance(tensor := lowering.tensor(name), tile.Constant):
            known[name] = tensor.array
    if len(known) < len(node.needs) or node.subgraphs or ops.resolve(node).random:
        return False
    constants.update(zip(node.outputs, HostStep(node, known, {}).run([]), strict=True))
    return True


def _is_tensor(name: str, lowering: Lowering, constants: Mapping[str, Any]) -> bool:
    return name in lowering.tensors or hasattr(constants[name], "shape")


def _placeholders(
    declared: Sequence[ValueInfo],
    shapes: Mapping[str, Sequence[int]],
    dimensions: Dimensions | None,
) -> tuple[tile.Input, ...]:
    for name in shapes.keys() - {info.name for info in declared}:
        raise InputError(f"the model has no input {name!r}; it has {[i.name for i in declared]}")
    named: dict[str, tile.Size] = {}
    for info in declared:
        if info.name in shapes:
            _check_shape(info, shapes[info.name])
            pairs = zip(info.shape or (), shapes[info.name], strict=False)
            named.update((size, int(given)) for size, given in pairs if binds(size))
    inputs = []
    for info in declared:
        if info.containers or info.dtype is None:
            raise UnsupportedError(f"Tile takes only tensors of known types, unlike {info.name!r}")
        if info.name in shapes:
            shape: Sequence[tile.Size] = list(map(int, shapes[info.name]))
        else:
            shape = _declared_shape(info, named, dimensions)
        inputs.append(tile.placeholder(info.name, shape, info.dtype))
    return tuple(inputs)


def _check_shape(info: ValueInfo, given: Sequence[int]) -> None:
    if not all(map(is_size, given)):
        raise InputError(f"a size is an integer, 0 or more, but input {info.name!r} has {given}")
    require_shape(info, given)


def _declared_shape(
    info: ValueInfo, named: dict[str, tile.Size], dimensions: Dimensions | None
) -> list[tile.Size]:
    missing = InputError(
        f"the model leaves the shape of input {info.name!r} open; give it with "
        f"shapes={{{info.name!r}: [...]}}, or with --shape on the command line"
    )
    if info.shape is None:
        raise missing
    shape: list[tile.Size] = []
    for size in info.shape:
        if isinstance(size, int):
            shape.append(size)
        elif size in named:
            shape.append(named[size])
        elif dimensions is None:
            raise missing
        else:
            shape.append(dimensions.new(_EXAMPLE_SIZE))
            named.update({size: shape[-1]} if binds(size) else {})
    return shape
