"""Shape inference: ONNX's, made exact by lowering wherever the inputs' shapes are fixed."""

import dataclasses
from collections.abc import Mapping, Sequence

import onnx

from onnx_plaidml import dtypes
from onnx_plaidml.backend.rep import no_such
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.graph.conversion import value_info
from onnx_plaidml.plan.declared import binds
from onnx_plaidml.plan.survey import survey
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.propagation import hide_invalid, hollow, propagated


def inferred(file: ModelFile, shapes: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
    """The model with its tensors' types, and without the contents of its large weights.

    `shapes` may name inputs and inner tensors.
    """
    model = hollow(file.proto)
    graph = model.graph
    settable = protos.defined(graph) - protos.weight_names(graph)
    for name in shapes.keys() - settable:
        raise InputError(no_such("input or computed tensor", name, settable))
    _set_input_shapes(graph, shapes)
    inputs = tuple(value_info(info.name, info.type) for info in graph.input)
    known = survey(dataclasses.replace(file.graph, inputs=inputs), {})
    for error in known.failures.values() if shapes else ():
        raise InputError(f"the model does not work with these shapes. {error}")
    failed = {name for node in known.failures for name in node.outputs if name}
    hide_invalid(
        model, failed | {n for n, source in file.graph.aliases.items() if source in failed}
    )
    made = [name for node in graph.node for name in node.output]
    exact = {
        name: onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype), list(map(int, tensor.shape))
        )
        for name in made
        if (tensor := known.tensors.get(name)) is not None
    }
    _declare(graph, exact)
    for name in filter(shapes.__contains__, made):
        _declare(graph, {name: _inner_type(propagated(model).graph, name, shapes[name])})
    return propagated(model)


def annotate(target: onnx.GraphProto, source: onnx.GraphProto) -> None:
    """Copy the types from a graph of the same structure."""
    for ours, theirs in zip(protos.graphs(target), protos.graphs(source), strict=True):
        for field in ("input", "output", "value_info"):
            protos.replace(getattr(ours, field), getattr(theirs, field))


def declarations(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    make = onnx.helper.make_tensor_value_info
    weights = (make(tensor.name, tensor.data_type, tensor.dims) for tensor in graph.initializer)
    infos = (*graph.value_info, *graph.output, *graph.input, *weights)
    return {info.name: info for info in infos if info.type.WhichOneof("value")}


def types(file: ModelFile, shapes: Mapping[str, Sequence[int]]) -> dict[str, ValueInfo]:
    infos = declarations(inferred(file, shapes).graph)
    return {name: value_info(name, info.type) for name, info in infos.items()}


def type_text(info: ValueInfo | None) -> str:
    """Such as 'float32 [batch, 3, ?]'."""
    if info is None:
        return "?"
    text = "?" if info.dtype is None else dtypes.name_of(info.dtype)
    if info.shape is not None:
        # ONNX's inference names the sizes that it does not know.
        sizes = ("?" if s is None or str(s).startswith("unk__") else str(s) for s in info.shape)
        text += f" [{', '.join(sizes)}]"
    return " of ".join((*info.containers, text))


def _set_input_shapes(graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]]) -> None:
    named: dict[str, int] = {}
    is_changed = False
    for info in (info for info in graph.input if info.name in shapes):
        _, _, declared, containers = value_info(info.name, info.type)
        given = shapes[info.name]
        if containers or (declared is not None and len(declared) != len(given)):
            kind = type_text(value_info(info.name, info.type))
            raise InputError(f"input {info.name!r} is {kind}, which {list(given)} does not fit")
        for old, new in zip(declared or (), given, strict=False):
            is_changed |= isinstance(old, int) and old != new
            named.update({old: new} if binds(old) else {})
        element = info.type.tensor_type.elem_type
        info.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, given))
    for info in graph.input:
        for dimension in info.type.tensor_type.shape.dim:
            if dimension.dim_param in named:
                dimension.dim_value = named[dimension.dim_param]
    for inner in protos.graphs(graph) if is_changed else ():
        for info in (*inner.value_info, *inner.output):
            for dimension in info.type.tensor_type.shape.dim:
                dimension.Clear()


def _inner_type(graph: onnx.GraphProto, name: str, shape: Sequence[int]) -> onnx.TypeProto:
    """Where nothing gives the element type, it is that of the node's first input."""
    known = declarations(graph)
    if name in known:
        found = value_info(name, known[name].type)
        sizes = shape if found.shape is None else found.shape
        pairs = zip(sizes, shape, strict=False)
        clash = any(isinstance(old, int) and old != new for old, new in pairs)
        if clash or found.containers or len(sizes) != len(shape):
            raise InputError(f"{name!r} is {type_text(found)}, which {list(shape)} does not fit")
    source = next(node for node in graph.node if name in node.output)
    elements = (known[n].type.tensor_type.elem_type for n in (name, *source.input) if n in known)
    element = next(filter(None, elements), onnx.TensorProto.FLOAT)
    return onnx.helper.make_tensor_type_proto(element, shape)


def _declare(graph: onnx.GraphProto, new: Mapping[str, onnx.TypeProto]) -> None:
    present = (*graph.value_info, *graph.output)
    for info in present:
        if info.name in new and not info.type.HasField("optional_type"):
            info.type.CopyFrom(new[info.name])
    names = {info.name for info in present}
    graph.value_info.extend(
        onnx.helper.make_value_info(name, kind) for name, kind in new.items() if name not in names
    )
