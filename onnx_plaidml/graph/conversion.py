"""Convert a ModelProto to a Graph, inlining the model's functions. The proto is only read."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx_plaidml import blobs, limits
from onnx_plaidml.dtypes import Array
from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph import maps
from onnx_plaidml.graph.aliases import without_identities
from onnx_plaidml.graph.facts import with_facts
from onnx_plaidml.graph.model import Graph, Node, ValueInfo
from onnx_plaidml.graph.ordering import sorted_nodes
from onnx_plaidml.graph.scopes import Scope, UnusedNames, text
from onnx_plaidml.graph.tensors import TensorReader, dtype_of
from onnx_plaidml.parallel import in_threads

_OBSOLETE_ATTRIBUTES = frozenset({"consumed_inputs"})  # a memory hint of the first opsets
_ASSUMED_OPSET = 21
"""For a model that imports other domains only. onnxruntime takes its newest."""
_FunctionId: TypeAlias = tuple[str, str, str]


def convert(model: onnx.ModelProto, reader: TensorReader) -> Graph:
    opsets = _opsets(model.opset_import)
    if model.ir_version < 3:  # older than opset imports
        opsets.setdefault("", 1)
    elif opsets:  # a file that has none at all was cut off before them
        opsets.setdefault("", _ASSUMED_OPSET)
    context = _Context(Scope(UnusedNames(model.graph)), opsets)
    graph = _Converter(model.functions, reader).graph(model.graph, context)
    for name in graph.captures:
        readers = [node for node in graph.all_nodes() if name in node.inputs]
        readers += [node for node in graph.nodes if name in node.needs]
        raise ModelError(
            f"{readers[0] if readers else 'an output'} reads {name!r}, which nothing defines"
        )
    return with_facts(graph)


@dataclass(frozen=True)
class _Context:
    """Where a node stands."""

    scope: Scope
    opsets: Mapping[str, int]
    depth: int = 0
    calls: tuple[_FunctionId, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those of the innermost call."""

    def within(self, scope: Scope, **changes: Any) -> "_Context":
        return dataclasses.replace(self, scope=scope, depth=self.depth + 1, **changes)


class _Converter:
    def __init__(self, functions: Iterable[onnx.FunctionProto], reader: TensorReader) -> None:
        self._reader = reader
        self._functions = {(_domain(f.domain), text(f.name), f.overload): f for f in functions}
        self._limits = limits.current()
        self._expansions: dict[_FunctionId, int] = {}
        self._arrays: dict[int, tuple[object, Array]] = {}
        self._inlined = 0
        self._outermost_call: Node | None = None

    def graph(self, proto: onnx.GraphProto, context: _Context) -> Graph:
        scope = context.scope
        inputs = tuple(value_info(scope.define(text(i.name)), i.type) for i in proto.input)
        tensors = list(proto.initializer)
        in_threads(self._array, [t for t in tensors if math.prod(t.dims) >= blobs.SMALLEST // 4])
        weights = {t.name: self._array(t) for t in tensors}
        weights |= {t.values.name: self._array(t) for t in proto.sparse_initializer}
        initializers = {scope.define(text(name)): array for name, array in weights.items()}
        given = {*initializers, *(info.name for info in inputs)}
        nodes = [n for n in self._nodes(proto.node, context) if not _repeats(n, initializers)]
        for node in nodes:
            for name in given.intersection(filter(None, node.outputs)):
                raise ModelError(f"{node} defines {name!r}, which is an input or an initializer")
        outputs = tuple(value_info(scope.read(text(o.name)), o.type) for o in proto.output)
        if not all(info.name for info in (*inputs, *outputs)):
            raise ModelError(f"the graph {proto.name!r} has an input or output without a name")
        ordered, aliases = without_identities(sorted_nodes(nodes))
        return Graph(ordered, inputs, outputs, initializers, aliases)

    def _nodes(self, protos: Sequence[onnx.NodeProto], context: _Context) -> Iterator[Node]:
        context.scope.expect(text(name) for proto in protos for name in proto.output)
        for proto in protos:
            node = self._node(proto, context)
            function_id = node.domain, node.op_type, proto.overload
            if function_id in self._functions:
                yield from self._inline(node, function_id, context)
            elif node.domain or "" in context.opsets:
                yield node
            else:
                raise ModelError(f"the model imports no opset for {node}; is it truncated?")

    def _node(self, proto: onnx.NodeProto, context: _Context) -> Node:
        scope, domain = context.scope, _domain(proto.domain)
        name = scope.prefix + text(proto.name or next(filter(None, proto.output), ""))
        node = Node(name, domain, text(proto.op_type), context.opsets.get(domain, 1), (), (), {})
        if context.depth > (deepest := self._limits.nesting_depth):
            problem = f"{node} is nested more than {deepest} deep in functions and subgraphs"
            raise limits.exceeded(problem, "nesting_depth")
        if context.calls:
            self._count_inlined(1)
        meant = list(proto.attribute)
        if node.operator == "Constant":  # onnxsim marks its own, and onnxruntime does not look
            meant = [each for each in meant if "value" in text(each.name)]
        try:
            attributes = self._attributes(meant, context)
        except ModelError as error:
            raise type(error)(f"{node}: {error}") from error.__cause__
        inputs = _trimmed([scope.read(text(name)) for name in proto.input])
        outputs = _trimmed([scope.define(text(name)) for name in proto.output])
        return Node(name, domain, node.op_type, node.opset, inputs, outputs, attributes)

    def _inline(self, call: Node, function_id: _FunctionId, caller: _Context) -> Iterator[Node]:
        function = self._functions[function_id]
        if function_id in caller.calls:
            raise ModelError(f"{call}: the function calls itself, which ONNX forbids")
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ModelError(
                f"{call}: the function has only {len(function.input)} input(s) "
                f"and {len(function.output)} output(s)"
            )
        if not caller.calls:
            self._outermost_call = call
            self._require_room_for(self._expansion(function_id))
        inputs = dict(enumerate(call.inputs))
        arguments = {text(name): inputs.get(n, "") for n, name in enumerate(function.input)}
        context = caller.within(
            caller.scope.of_call(call.name, arguments),
            opsets={**caller.opsets, **_opsets(function.opset_import)},
            calls=(*caller.calls, function_id),
            attributes={},
        )
        attributes = {**self._attributes(function.attribute_proto, context), **call.attributes}
        yield from self._nodes(function.node, dataclasses.replace(context, attributes=attributes))
        for inner, outer in zip(function.output, call.outputs, strict=False):
            result = context.scope.read(text(inner))
            if outer and not result:
                raise ModelError(f"{call}: its output {outer!r} is an input that is left out")
            if outer:
                yield Node(call.name, "", "Identity", 1, (result,), (outer,), {})

    def _attributes(
        self, protos: Iterable[onnx.AttributeProto], context: _Context
    ) -> dict[str, Any]:
        attributes = {}
        for proto in protos:
            name, reference = text(proto.name), text(proto.ref_attr_name)
            if name in attributes:
                raise ModelError(f"it has the attribute {name!r} twice")
            # Two underscores mark a tool's private note.
            if name in _OBSOLETE_ATTRIBUTES or name.startswith("__"):
                continue
            if not reference:
                attributes[name] = self._value(_raw_value(proto), context)
            elif not context.calls:
                raise ModelError(f"the attribute {name!r} is a reference, outside any function")
            elif reference in context.attributes:
                value = attributes[name] = context.attributes[reference]
                if isinstance(value, Graph):
                    self._count_inlined(sum(1 for _ in value.all_nodes()))
        return attributes

    def _value(self, value: Any, context: _Context) -> Any:
        match value:
            case list():
                return tuple(self._value(item, context) for item in value)
            case bytes():
                return value.decode(errors="surrogateescape")
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return self._array(value)
            case onnx.GraphProto():
                return self.graph(value, context.within(context.scope.of_subgraph()))
            case onnx.TypeProto():
                return value_info("", value)
        return value

    def _array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        """All calls of a function share its tensors. A proto keeps its id while it is held."""
        if id(tensor) not in self._arrays:
            is_dense = isinstance(tensor, onnx.TensorProto)
            read: Any = self._reader.dense if is_dense else self._reader.sparse
            self._arrays[id(tensor)] = tensor, read(tensor)
        return self._arrays[id(tensor)][1]

    def _expansion(self, function_id: _FunctionId, depth: int = 0) -> int:
        """The fewest nodes that a call stands for, found without expanding it."""
        if function_id not in self._functions or depth > self._limits.nesting_depth:
            return 0
        if function_id not in self._expansions:
            self._expansions[function_id] = 0  # a function that calls itself is refused later
            self._expansions[function_id] = sum(
                1 + self._expansion((_domain(n.domain), text(n.op_type), n.overload), depth + 1)
                for n in self._functions[function_id].node
            )
        return self._expansions[function_id]

    def _count_inlined(self, nodes: int) -> None:
        self._require_room_for(nodes)
        self._inlined += nodes

    def _require_room_for(self, nodes: int) -> None:
        if self._inlined + nodes > (most := self._limits.function_nodes):
            problem = f"{self._outermost_call}: the model's functions expand to over {most:,} nodes"
            raise limits.exceeded(problem, "function_nodes")


def _repeats(node: Node, weights: Mapping[str, Array]) -> bool:
    """Whether it is a Constant that only says again what an initializer says."""
    if node.operator != "Constant" or len(node.outputs) != 1 or node.outputs[0] not in weights:
        return False
    own, other = node.attributes.get("value"), weights[node.outputs[0]]
    if not isinstance(own, np.ndarray) or own.dtype != other.dtype:
        return False
    return np.array_equal(own, other, equal_nan=other.dtype.kind == "f")


def _raw_value(proto: onnx.AttributeProto) -> Any:
    if proto.type:
        return onnx.helper.get_attribute_value(proto)
    # The first IR version had no type field.
    values = [v for f, v in proto.ListFields() if f.name not in ("name", "doc_string", "type")]
    if len(values) != 1:
        raise ModelError(f"the attribute {proto.name!r} has no type and {len(values)} values")
    return list(values[0]) if isinstance(values[0], MutableSequence) else values[0]


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Of several imports of one domain, ONNX says that the highest counts."""
    return {_domain(i.domain): i.version for i in sorted(imports, key=lambda i: i.version)}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def value_info(name: str, type_proto: onnx.TypeProto) -> ValueInfo:
    containers = []
    while (kind := type_proto.WhichOneof("value")) in (
        "sequence_type",
        "optional_type",
        "map_type",
    ):
        if kind == "map_type":
            is_text = type_proto.map_type.key_type == onnx.TensorProto.STRING
            containers.append(maps.BY_TEXT if is_text else maps.BY_NUMBER)
            type_proto = type_proto.map_type.value_type
        else:
            containers.append(kind.removesuffix("_type"))
            type_proto = getattr(type_proto, kind).elem_type
    tensor = (
        type_proto.sparse_tensor_type if kind == "sparse_tensor_type" else type_proto.tensor_type
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ValueInfo(name, dtype, shape, tuple(containers))


def _dimension(proto: onnx.TensorShapeProto.Dimension) -> int | str | None:
    # Several exporters write -1 for a size that varies.
    if proto.HasField("dim_value") and proto.dim_value >= 0:
        return proto.dim_value
    return text(proto.dim_param) or None
