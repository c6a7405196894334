"""Replace a model's weights, and keep the numbers that decide its structure."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from onnx_plaidml import limits, ops
from onnx_plaidml.dtypes import FLOAT32, Array, DType
from onnx_plaidml.errors import Error
from onnx_plaidml.graph import Graph, Node, dtype_of
from onnx_plaidml.plan.partition import needed_while_lowering
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.files import ModelFile

_MOST_STRUCTURAL_CELLS = 64
_POSITIVE_INPUTS: dict[str, tuple[int, ...]] = {
    "BatchNormalization": (4,),
    "DequantizeLinear": (1,),
    "QuantizeLinear": (1,),
    "QLinearConv": (1, 4, 6),
    "QLinearMatMul": (1, 4, 6),
    "Div": (1,),
    "Sqrt": (0,),
}
_INTEGER_WEIGHTS: dict[str, tuple[int, ...]] = {"DequantizeLinear": (0,), "QLinearConv": (8,)}
_LEARNT_ATTRIBUTES = {
    *("coefficients", "intercepts", "support_vectors", "rho", "prob_a", "prob_b"),
    *("scale", "offset", "imputed_value_floats"),
    *("nodes_values", "nodes_splits", "nodes_hitrates", "base_values"),
    *("class_weights", "target_weights", "leaf_weights"),
}
"""The weights of ai.onnx.ml's operators. Their other attributes are modes, keys and labels."""


def strip(file: ModelFile, seed: int | None) -> tuple[list[int], list[int]]:
    """Put zeros into `file.proto`, or random values if there is a seed.

    Returns the number of cells in each tensor that is replaced, and in each that is kept.
    """
    graph = file.graph
    _listed_floats_to_tensors(file.proto)
    structural = set(_structural(graph))
    positive, biases = _read_as(graph, _POSITIVE_INPUTS), _read_as(graph, _INTEGER_WEIGHTS)
    # Inlining puts a call's name before the names within a function.
    structural |= {name.rpartition("/")[2] for name in structural if file.proto.functions}
    generator = np.random.default_rng(seed)
    replaced, kept = [], []
    settings = {}
    for attribute in _ml_attributes(file.proto):
        cells = len(attribute.floats)
        if attribute.name.removesuffix("_as_tensor") not in _LEARNT_ATTRIBUTES:
            settings[id(attribute.t)] = attribute.t  # held, so that its id stays
        elif cells > 1:
            new = np.zeros(cells) if seed is None else _random([cells], FLOAT32, False, generator)
            attribute.floats[:] = new.tolist()
            replaced.append(cells)
        elif cells:
            kept.append(cells)
    for name, tensor in protos.tensors(file.proto):
        dtype, cells = dtype_of(tensor.data_type), math.prod(tensor.dims)
        is_quantised = "int" in dtype.name and (dtype.itemsize == 1 or name in biases)
        is_weight = "float" in dtype.name or dtype.kind == "c" or is_quantised
        decides_sizes = name in structural and cells <= _MOST_STRUCTURAL_CELLS
        if not is_weight or cells <= 1 or decides_sizes or id(tensor) in settings:
            kept.append(cells)
            continue
        limits.require_room(tensor.dims, dtype)
        if seed is None:
            array = np.zeros(tensor.dims, dtype)
        else:
            array = _random(tensor.dims, dtype, name in positive, generator)
        protos.clear_data(tensor)
        is_packed = dtype.itemsize == 1 and "8" not in dtype.name
        tensor.raw_data = (
            onnx.numpy_helper.from_array(array).raw_data if is_packed else _bytes(array)
        )
        replaced.append(cells)
    return replaced, kept


def _nodes_in(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return protos.all_nodes(node for body in (model.graph, *model.functions) for node in body.node)


def _ml_attributes(model: onnx.ModelProto) -> list[onnx.AttributeProto]:
    return [a for node in _nodes_in(model) if node.domain == "ai.onnx.ml" for a in node.attribute]


def _listed_floats_to_tensors(model: onnx.ModelProto) -> None:
    constants = (node for node in _nodes_in(model) if node.op_type == "Constant")
    for attribute in (a for node in constants for a in node.attribute):
        if attribute.name == "value_floats" and not attribute.ref_attr_name:
            tensor = onnx.numpy_helper.from_array(np.array(attribute.floats, np.float32))
            attribute.CopyFrom(onnx.helper.make_attribute("value", tensor))


def _bytes(array: Array) -> bytes:
    return (array if np.little_endian else array.byteswap()).tobytes()


def _random(
    shape: Sequence[int], dtype: DType, is_positive: bool, generator: np.random.Generator
) -> Array:
    """Values that neither blow up nor die out from layer to layer."""
    if "int" in dtype.name:
        end = 2 if dtype.name.endswith("int2") else 8
        return generator.integers(0, end, shape, np.int8).astype(dtype)
    array = generator.random(tuple(shape), np.float32)
    if is_positive:
        array += 0.5
    else:
        terms = max(shape) if len(shape) == 2 else math.prod(shape[1:])
        array -= 0.5
        array *= math.sqrt(12 / terms) if len(shape) > 1 else 1
    return array.astype(dtype, copy=False)


def _structural(graph: Graph) -> Iterator[str]:
    yield from needed_while_lowering(list(filter(_can_run, graph.nodes)))
    for node in graph.nodes:
        for inner in node.subgraphs.values():
            yield from (node.captures.get(name, name) for name in _structural(inner))


def _can_run(node: Node) -> bool:
    try:
        for each in (node, *node.inner_nodes()):
            ops.resolve(each).check(each)
    except Error:
        return False
    return True


def _read_as(graph: Graph, positions: dict[str, tuple[int, ...]]) -> set[str]:
    return {
        name
        for node in graph.all_nodes()
        for position, name in enumerate(node.inputs)
        if position in positions.get(node.operator, ())
    }
