"""Lay out a product's weights in the order in which its innermost loop reads them.

A panel is one vector wide, so the layout is the same for every shape of tile, and compilations
for different numbers of rows can share it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import constant_cells, stored
from onnx_plaidml.compiler.ir.recipes import InPanels
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.tile import Index, Size, ceil_divide, product
from onnx_plaidml.tile.sizes import ravel


@dataclass(frozen=True)
class Panels:
    """Weights as [batch, panel, depth, lane]; zeros fill the last panel."""

    buffer: Buffer
    batch: tuple[Index, ...]
    count: Size
    depth: tuple[Index, ...]
    lanes: int
    filling: Sequence[Stage] = ()
    """The stage that fills them in each run, unless the weights are constant."""

    @property
    def steps(self) -> Size:
        return product(axis.extent for axis in self.depth)

    def step(self, cell: Mapping[Index, Size]) -> Size:
        """How many vectors of a panel lie before a cell. Missing positions are 0."""
        return ravel([cell.get(a, 0) for a in self.depth], [a.extent for a in self.depth])

    def start(self, batch: Mapping[Index, Size], panel: Size) -> Size:
        shape = [*(axis.extent for axis in self.batch), self.count]
        first = ravel([*(batch[axis] for axis in self.batch), panel], shape)
        return first * self.steps * self.lanes


def pack(weights: Value, problem: Product, depth: Sequence[Index], lanes: int) -> Panels:
    """`weights` is anything that varies only with the batch, the column and the `depth`."""
    batch, column, depth = problem.batch, problem.column, tuple(depth)
    count, dtype = ceil_divide(column.extent, lanes), dtypes.widened(weights.dtype)
    panel, lane = Index("panel", count, is_axis=False), Index("inside", lanes)
    axes = (*batch, panel, *depth, lane)
    if cells := constant_cells(weights, (*batch, *depth, column)):
        size = product(axis.extent for axis in axes)
        buffer = Buffer(dtype, size, InPanels(cells, len(batch), lanes, dtype))
        return Panels(buffer, batch, count, depth, lanes)
    position = panel * lanes + lane
    value = v.substitute(weights, {column: position})
    if column.extent % lanes != 0:
        value = v.guarded([column.extent - 1 - position], value, v.literal(0, weights.dtype))
    load, filling = stored(value, axes, problem.stage.origins, dtype=dtype)
    return Panels(load.buffer, batch, count, depth, lanes, filling)
