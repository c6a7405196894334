"""Lay out a product's weights in the order in which its innermost loop reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.recipes import InPanels
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.products import constant_cells
from onnx_plaidml.tile import Index, Size, ceil_divide, product
from onnx_plaidml.tile.sizes import ravel


@dataclass(frozen=True)
class Panels:
    """Weights as [batch, panel, depth, column in the panel]; zeros fill the last panel."""

    buffer: Buffer
    batch: tuple[Index, ...]
    count: Size
    panel_size: Size

    def start(self, batch: Mapping[Index, Size], panel: Size) -> Size:
        shape = [*(axis.extent for axis in self.batch), self.count]
        return ravel([*(batch[axis] for axis in self.batch), panel], shape) * self.panel_size


def pack(
    weights: Value,
    batch: tuple[Index, ...],
    column: Index,
    depth: Sequence[Index],
    width: int,
    origins: tuple[Any, ...],
) -> tuple[Panels, list[Stage]]:
    """The panels, and the stage that fills them in each run unless the weights are constant."""
    count = ceil_divide(column.extent, width)
    panel_size = product(axis.extent for axis in depth) * width
    size = product(axis.extent for axis in batch) * count * panel_size
    dtype = dtypes.widened(weights.dtype)
    if cells := constant_cells(weights, (*batch, *depth, column)):
        contents = InPanels(cells, len(batch), width, dtype)
        return Panels(Buffer(dtype, size, contents), batch, count, panel_size), []
    panel, inside = Index("panel", count, is_axis=False), Index("inside", width)
    position = panel * width + inside
    value = v.substitute(weights, {column: position})
    if column.extent % width != 0:
        value = v.guarded([column.extent - 1 - position], value, v.literal(0, weights.dtype))
    axes = (*batch, panel, *depth, inside)
    buffer = Buffer(dtype, size)
    stage = Stage(origins, axes, buffer, ravel(axes, [axis.extent for axis in axes]), value)
    stage = stage.at({axis: 0 for axis in axes if axis.extent == 1})
    return Panels(buffer, batch, count, panel_size), [stage]
