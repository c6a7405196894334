"""Where in a buffer a stored tensor is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_plaidml.compiler.ir.recipes import Given
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.tile import Shape, Size, total
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.sizes import strides_of


@dataclass(frozen=True)
class Place:
    """Where a stored tensor's cells are."""

    buffer: Buffer
    offset: Size
    strides: Shape

    @staticmethod
    def new(tensor: t.Tensor, is_output: bool = False) -> Place:
        contents = None
        if isinstance(tensor, t.Constant) and not is_output:
            contents = Given(tensor.array)
        return Place(Buffer(tensor.dtype, tensor.size, contents), 0, strides_of(tensor.shape))

    def address(self, cell: Sequence[Size]) -> Size:
        return self.offset + total(p * stride for p, stride in zip(cell, self.strides, strict=True))

    def shifted(self, axis: int, distance: Size) -> Place:
        return Place(self.buffer, self.offset + distance * self.strides[axis], self.strides)

    def row(self, position: Size) -> Place:
        return Place(self.buffer, self.offset + position * self.strides[0], self.strides[1:])
