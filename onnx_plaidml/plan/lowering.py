"""Lower nodes to Tile by partial evaluation: what is known now is computed now."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_plaidml import blobs, ops, tile
from onnx_plaidml.dtypes import INT32, STRING, Array, DType
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.limits import require_room
from onnx_plaidml.plan.blame import blaming
from onnx_plaidml.plan.folding import Folder
from onnx_plaidml.plan.host_step import HostStep
from onnx_plaidml.plan.open_sizes import holds_sizes
from onnx_plaidml.plan.partition import needed_nodes
from onnx_plaidml.plan.shape_values import ShapeValues
from onnx_plaidml.plan.small_sizes import with_small_sizes
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.program import label, replace_operands, rewrite, walk
from onnx_plaidml.tile.sizes import Dimensions


class Lowering:
    """Lowers nodes one after another, and holds the tensor for each value so far."""

    def __init__(
        self, constants: Mapping[str, Any], dimensions: Dimensions, folder: Folder | None = None
    ) -> None:
        """A constant is an array, or a decoding that a folder has deferred."""
        self.tensors: dict[str, t.Tensor] = {}
        self.complaints: list[str] = []
        self.error_code = tile.constant(0, INT32)
        """0, or one more than the position in `complaints` of the first check that fails.

        It is negative for an assumption."""
        self.step: t.Tensor | None = None
        """The counter of the innermost loop whose body is being lowered."""
        self.nodes: list[Node] = []
        """All that have been lowered, in subgraphs too."""
        self.varying: dict[tuple[tile.Shape, DType], Node] = {}
        """The shapes and types of results that may grow, each with the first node to have it."""
        self._constants = constants
        self._dimensions = dimensions
        self._shape_values = ShapeValues(dimensions)
        self._folder = folder or Folder(constants.values())
        self._finished: set[t.Tensor] = set()
        self._owners: list[Node] = []

    def add(self, node: Node) -> None:
        implementation = ops.resolve(node)
        inputs = list(map(self.tensor, node.needs))
        for array in _arrays(inputs):
            blobs.reading(array)
        with blaming(node):
            arguments = [
                self._argument(implementation, position, name) if name else None
                for position, name in enumerate(node.inputs)
            ]
            attributes = dict(node.attributes)
            for key, graph in node.subgraphs.items():
                inline = functools.partial(self.inline, node, graph)
                captured = [self.tensor(node.captures[name]) for name in graph.captures]
                attributes[key] = ops.Subgraph(graph, inline, captured)
            if isinstance(node, ops.Inlined):
                attributes |= self._scope_for(implementation, inputs)
            lower = functools.partial(implementation.call, node, attributes=attributes)
            results = with_small_sizes(lower, node, arguments, self._dimensions)
            named = {name: r for name, r in zip(node.outputs, results, strict=True) if name}
            for result in named.values():
                require_room(list(map(self._dimensions.example, result.shape)), result.dtype)
                if not tile.is_static(result.shape):
                    self.varying.setdefault((result.shape, result.dtype), node)
            finished = self._finish_all(list(named.values()), node)
            if isinstance(node, ops.Inlined):
                (self.error_code,) = self._finish_all([self.error_code], node)
            if made := _arrays(finished):
                self._folder.keep(made, [*_arrays(inputs), *node.attributes.values()])
            finished = tuple(map(self._folder.result, finished))
            self._folder.set_aside()
        self.tensors.update(zip(named, finished, strict=True))
        self.nodes.append(node)

    def tensor(self, name: str) -> t.Tensor:
        if name not in self.tensors:
            value = self._constants[name]
            self.tensors[name] = value if isinstance(value, t.Tensor) else tile.constant(value)
        return self.tensors[name]

    def known(self, tensor: t.Tensor) -> Array | None:
        return None if _from_data(tensor) else self._shape_values.array(tensor)

    def sizes(self, tensor: t.Tensor) -> tile.Shape | None:
        return None if _from_data(tensor) else self._shape_values.sizes(tensor)

    def supposing(self, tensor: t.Tensor, value: int) -> tile.Shape:
        from_data = _from_data(tensor)
        trial: dict[t.Tensor, t.Tensor] = {}
        for part in filter(from_data.__contains__, walk([tensor])):
            is_formula = isinstance(part, t.Elementwise | t.View | t.Reshape | t.Concat)
            if is_formula and all(map(holds_sizes, part.operands)):
                trial[part] = replace_operands(part, trial)
            elif holds_sizes(part):
                trial[part] = tile.full(part.shape, value, part.dtype)
        return self._shape_values.sizes(trial.get(tensor, tensor))

    def _scope_for(
        self, implementation: ops.Implementation, inputs: Sequence[t.Tensor]
    ) -> dict[str, Any]:
        if any(tensor.dtype == STRING for tensor in inputs):
            raise UnsupportedError("no device has strings")
        return {"scope": self} if "scope" in implementation.signature.parameters else {}

    def _argument(self, implementation: ops.Implementation, position: int, name: str) -> Any:
        parameter, tensor = implementation.input_parameter(position), self.tensor(name)
        if parameter in implementation.sizes:
            return self._shape_values.sizes(self._folder.forced(tensor))
        if parameter in implementation.numbers:
            return ops.Numbers(
                self._shape_values.numbers(self._folder.forced(tensor)), tensor.dtype
            )
        if parameter in implementation.ratios:
            return self._shape_values.ratios(self._folder.forced(tensor))
        if parameter in implementation.values:
            return self._shape_values.array(self._folder.forced(tensor))
        return tensor

    def inline(self, owner: Node, graph: Graph, inputs: Mapping[str, t.Tensor]) -> list[t.Tensor]:
        """Lower a graph attribute in a scope of its own."""
        scope = {name: self.tensor(owner.captures[name]) for name in graph.captures}
        scope |= {name: tile.constant(array) for name, array in graph.initializers.items()}
        scope.update(zip(inputs, self._finish_all(list(inputs.values()), owner), strict=True))
        outputs = [graph.source_of(info.name) for info in graph.outputs]
        outer, self.tensors = self.tensors, scope
        self._owners.append(owner)
        try:
            for node in needed_nodes(graph.nodes, outputs):
                if ops.resolve(node).on_host:
                    self._fold_host_step(node)
                else:
                    self.add(node)
        finally:
            self.tensors = outer
            self._owners.pop()
        return [scope[name] for name in outputs]

    def _fold_host_step(self, node: Node) -> None:
        needs = {name: self._folder.forced(self.tensors[name]) for name in node.needs}
        arrays = {name: x.array for name, x in needs.items() if isinstance(x, t.Constant)}
        if len(arrays) < len(needs) or node.subgraphs or ops.resolve(node).random:
            raise UnsupportedError(f"{node} runs on the host, so it cannot be part of this graph")
        results = HostStep(node, arrays, {}).run([])
        self.tensors.update(zip(node.outputs, map(tile.constant, results), strict=True))

    def _finish_all(self, tensors: Sequence[t.Tensor], node: Node) -> tuple[t.Tensor, ...]:
        return rewrite(tensors, lambda new: self._finish(new, node), self._finished.__contains__)

    def _finish(self, tensor: t.Tensor, node: Node) -> t.Tensor:
        if isinstance(tensor, t.Checked):
            self._add_check(tensor, node)
            return tensor.source
        tensor = label(self._folder.folded(tensor), node)
        if not isinstance(tensor, t.Constant):  # the steps of a folding must not stay in memory
            self._finished.add(tensor)
        return tensor

    def _add_check(self, check: t.Checked, node: Node) -> None:
        if isinstance(check.violated, t.Constant):
            if check.violated.array:
                raise ModelError(check.message)
            return
        self.complaints.append(": ".join(map(str, (*self._owners, node, check.message))))
        number = len(self.complaints) * (-1 if check.is_assumption else 1)
        code = tile.cast(check.violated, INT32) * number
        if not isinstance(self.error_code, t.Constant):
            code = tile.where(tile.equal(self.error_code, 0), code, self.error_code)
        self.error_code = label(code, node)


def _from_data(tensor: t.Tensor) -> set[t.Tensor]:
    """Of a tensor and all that it needs, those that do not follow from sizes."""
    found: set[t.Tensor] = set()
    for part in walk([tensor]):
        if isinstance(part, t.Input | t.Scan) or not found.isdisjoint(part.operands):
            found.add(part)
    return found


def _arrays(tensors: Sequence[t.Tensor]) -> list[Array]:
    return [tensor.array for tensor in tensors if isinstance(tensor, t.Constant)]
