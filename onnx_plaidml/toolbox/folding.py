"""Fold a model's constants and drop its dead nodes, leaving standard ONNX."""

import dataclasses
import re
from collections.abc import Mapping

import numpy as np
import onnx

from onnx_plaidml import tile
from onnx_plaidml.dtypes import STRING, Array
from onnx_plaidml.graph import Node
from onnx_plaidml.graph.conversion import convert
from onnx_plaidml.graph.tensors import TensorReader
from onnx_plaidml.plan.survey import survey
from onnx_plaidml.toolbox import protos

_FREE_GROWTH_BYTES = 2**16
_FIRST_IR_WITH_CONSTANT_WEIGHTS = 4
_SURROGATE = re.compile("[\ud800-\udfff]")
_KEPT = {"DequantizeLinear"}  # runtimes recognise quantised layers by it


def optimize(model: onnx.ModelProto, reader: TensorReader) -> None:
    """A weight that is also an input can be overridden, so it is no constant."""
    convert(model, reader)  # refuses a broken graph, which one level at a time does not show
    if model.ir_version < _FIRST_IR_WITH_CONSTANT_WEIGHTS:  # where every weight had to be one
        model.ir_version = _FIRST_IR_WITH_CONSTANT_WEIGHTS
        if not model.opset_import:
            model.opset_import.add(version=1)
        weights = protos.weight_names(model.graph)
        protos.keep(model.graph.input, [info.name not in weights for info in model.graph.input])
    _optimize(model, model.graph, {}, reader, is_main=True)


def _optimize(
    model: onnx.ModelProto,
    graph: onnx.GraphProto,
    outer: Mapping[str, Array],
    reader: TensorReader,
    is_main: bool = False,
) -> None:
    _drop_dead(graph)
    local = protos.defined(graph)
    outer = {name: array for name, array in outer.items() if name not in local}
    values = _constants(model, graph, outer, reader, is_main)
    stored = {name: values[name] for name in protos.weight_names(graph) if name in values} | outer
    folded: dict[str, Array] = {}
    kept = []
    for node in graph.node:
        results = {name: values.get(name) for name in node.output if name}
        arrays = {name: array for name, array in results.items() if array is not None}
        freed = sum(stored[name].nbytes for name in protos.reads(node) if name in stored)
        growth = sum(array.nbytes for array in arrays.values()) - freed
        is_worth_it = node.op_type == "Constant" or growth <= _FREE_GROWTH_BYTES
        kept.append(len(arrays) < len(results) or not is_worth_it or node.op_type in _KEPT)
        if not kept[-1]:
            folded |= arrays
            stored |= arrays
    protos.keep(graph.node, kept)
    for node in graph.node:
        for inner in protos.subgraphs(node):
            _optimize(model, inner, stored, reader)
    read = _drop_dead(graph)
    outputs = {info.name for info in graph.output}
    for name in filter(read.__contains__, folded):
        tensor = onnx.numpy_helper.from_array(np.asarray(folded[name]), name)
        if name in outputs and not is_main:
            graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], value=tensor))
        else:
            graph.initializer.append(tensor)


def _constants(
    model: onnx.ModelProto,
    graph: onnx.GraphProto,
    outer: Mapping[str, Array],
    reader: TensorReader,
    is_main: bool,
) -> dict[str, Array]:
    """The values that are the same in every run. Nothing enforces a subgraph's declared shapes."""
    fed = {info.name for info in graph.input}
    weights = {t.name: reader.dense(t) for t in graph.initializer if t.name not in fed}
    read = {name for node in graph.node for name in protos.reads(node)}
    made = {name for node in graph.node for name in node.output}
    typed = [i for i in graph.input if is_main and i.name not in protos.weight_names(graph)]
    untyped = read - made - {info.name for info in typed}
    inputs = [*typed, *(onnx.ValueInfoProto(name=name) for name in untyped)]
    alone = protos.with_graph(model, onnx.GraphProto(node=graph.node, input=inputs))
    converted = convert(alone, reader)
    nodes = tuple(node for node in converted.nodes if not _makes_optional(node))
    foldable = dataclasses.replace(converted, nodes=nodes, initializers={**outer, **weights})
    known = survey(foldable, {}).tensors
    arrays = {name: t.array for name, t in known.items() if isinstance(t, tile.Constant)}
    return {name: array for name, array in arrays.items() if _can_be_stored(array)}


def _makes_optional(node: Node) -> bool:
    """In a run an optional is just its tensor, but in a model it is of another type."""
    inner = (each for graph in node.subgraphs.values() for each in graph.nodes)
    return node.operator == "Optional" or any(map(_makes_optional, inner))


def _can_be_stored(array: Array) -> bool:
    """A string may hold any bytes, but onnx's `from_array` takes only UTF-8."""
    return array.dtype != STRING or not any(map(_SURROGATE.search, array.flat))


def _drop_dead(graph: onnx.GraphProto) -> set[str]:
    """Returns the values that are still read."""
    nodes, read = protos.needed(graph.node, [info.name for info in graph.output])
    protos.replace(graph.node, nodes)
    used = read | {info.name for info in graph.input}
    protos.keep(graph.initializer, [tensor.name in used for tensor in graph.initializer])
    protos.keep(graph.sparse_initializer, [t.values.name in used for t in graph.sparse_initializer])
    made = {name for node in graph.node for name in node.output}
    protos.keep(graph.value_info, [info.name in made for info in graph.value_info])
    return read
