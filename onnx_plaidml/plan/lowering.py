"""Lower nodes to Tile by partial evaluation: what is known now is computed now."""

from collections.abc import Mapping
from typing import Any

from onnx_plaidml import ops, tile
from onnx_plaidml.dtypes import INT32, Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph import Node
from onnx_plaidml.plan.blame import blaming
from onnx_plaidml.plan.shape_values import ShapeValues
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.program import label, rewrite
from onnx_plaidml.tile.sizes import Dimensions


class _NeedsSizes(Exception):
    """A statement depends on a named dimension, so it is not a constant."""


class _NoSizes(dict[str, int]):
    def __missing__(self, name: str) -> int:
        raise _NeedsSizes


class Lowering:
    """Lowers nodes one after another, and holds the tensor for each value so far."""

    def __init__(self, constants: Mapping[str, Array], dimensions: Dimensions) -> None:
        self.tensors: dict[str, t.Tensor] = {}
        self.complaints: list[str] = []
        self.error_code = tile.constant(0, INT32)
        """0, or one more than the position in `complaints` of the first check that fails."""
        self._constants = constants
        self._shape_values = ShapeValues(dimensions)
        self._folder = Interpreter(_NoSizes())
        self._finished: set[t.Tensor] = set()

    def add(self, node: Node) -> None:
        implementation = ops.resolve(node)
        with blaming(node):
            arguments = [
                self._argument(implementation, position, name) if name else None
                for position, name in enumerate(node.inputs)
            ]
            results = implementation.call(node, arguments, node.attributes)
            named = {name: r for name, r in zip(node.outputs, results, strict=True) if name}
            finished = rewrite(
                list(named.values()),
                lambda new: self._finish(new, node),
                self._finished.__contains__,
            )
        self.tensors.update(zip(named, finished, strict=True))

    def tensor(self, name: str) -> t.Tensor:
        if name not in self.tensors:
            self.tensors[name] = tile.constant(self._constants[name])
        return self.tensors[name]

    def _argument(self, implementation: ops.Implementation, position: int, name: str) -> Any:
        parameter, tensor = implementation.input_parameter(position), self.tensor(name)
        if parameter in implementation.sizes:
            return self._shape_values.sizes(tensor)
        if parameter in implementation.numbers:
            return ops.Numbers(self._shape_values.numbers(tensor), tensor.dtype)
        if parameter in implementation.values:
            return self._shape_values.array(tensor)
        return tensor

    def _finish(self, tensor: t.Tensor, node: Node) -> t.Tensor:
        if isinstance(tensor, t.Checked):
            self._add_check(tensor, node)
            return tensor.source
        tensor = label(self._folded(tensor), node)
        self._finished.add(tensor)
        return tensor

    def _folded(self, tensor: t.Tensor) -> t.Tensor:
        arrays = [operand.array for operand in tensor.operands if isinstance(operand, t.Constant)]
        if isinstance(tensor, t.Input | t.Constant) or len(arrays) < len(tensor.operands):
            return tensor
        try:
            return tile.constant(self._folder.evaluate(tensor, arrays))
        except _NeedsSizes:
            return tensor

    def _add_check(self, check: t.Checked, node: Node) -> None:
        if isinstance(check.violated, t.Constant):
            if check.violated.array:
                raise ModelError(check.message)
            return
        self.complaints.append(f"{node}: {check.message}")
        code = tile.cast(check.violated, INT32) * len(self.complaints)
        if len(self.complaints) > 1:
            code = tile.where(self.error_code > 0, self.error_code, code)
        self.error_code = label(code, node)
