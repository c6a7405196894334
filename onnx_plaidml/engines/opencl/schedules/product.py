"""Matrix-shaped contractions, convolution included, as tiles of results held in registers.

The last axis gives the columns. The factor that varies along it, the weights, is packed into
panels as wide as a tile. The axes that only the other factor has are flattened into rows, so a
tile may span image rows. Each step of the innermost loop loads one panel row as vectors and
multiplies it by one scalar for each of the tile's rows.
"""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.engines.opencl import values as v
from onnx_plaidml.engines.opencl.kernel import Kernel, KernelBuilder
from onnx_plaidml.engines.opencl.schedules import cells, spreading
from onnx_plaidml.engines.opencl.schedules.panels import constant_cells, pack
from onnx_plaidml.engines.opencl.schedules.register_tile import RegisterTile
from onnx_plaidml.engines.opencl.schedules.tiling import Tiling, choose_tiling, tuned_tiling
from onnx_plaidml.engines.opencl.stages import Reduction, Stage
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.engines.opencl.values import Value
from onnx_plaidml.tile import Index, Size, ceil_divide, product
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.sizes import estimate


@dataclass(frozen=True)
class Product:
    """`result[batch, rows, column] += data[batch, rows] * weights[batch, column]`."""

    stage: Stage
    batch: tuple[Index, ...]
    rows: tuple[Index, ...]
    column: Index
    depth: tuple[Index, ...]
    data: Value
    weights: Value

    @property
    def reduction(self) -> Reduction:
        assert self.stage.reduction
        return self.stage.reduction

    @property
    def row_count(self) -> Size:
        return product(axis.extent for axis in self.rows)

    @property
    def depth_count(self) -> Size:
        return product(axis.extent for axis in self.depth)

    @property
    def shape(self) -> str:
        """Batch, rows, columns and depth, as a decision's name has them."""
        groups = (self.batch, self.rows, (self.column,), self.depth)
        return "x".join(str(estimate(product(axis.extent for axis in axes))) for axes in groups)

    @property
    def has_constant_weights(self) -> bool:
        return constant_cells(self.weights, (*self.batch, *self.depth, self.column)) is not None


def recognise(stage: Stage) -> Product | None:
    if not stage.reduction or len(stage.reduction.factors) != 2 or not stage.axes:
        return None
    *outer, column = stage.axes
    data, weights = sorted(stage.reduction.factors, key=lambda factor: column in factor.indexes)
    if column in data.indexes or column not in weights.indexes or not stage.reduction.axes:
        return None
    rows = tuple(axis for axis in outer if axis not in weights.indexes)
    if not rows and not (isinstance(weights, v.Load) and weights.buffer.contents):
        return None  # each weight is used once, so packing it in every run would not pay
    batch = tuple(axis for axis in outer if axis in weights.indexes)
    depth = sorted(stage.reduction.axes, key=lambda axis: -_stride(data, axis))
    return Product(stage, batch, rows, column, tuple(depth), data, weights)


def _stride(factor: Value, axis: Index) -> float:
    inside = factor.inside if isinstance(factor, v.Guarded) else factor
    step = coefficient(inside.address, axis) if isinstance(inside, v.Load) else None
    return float("inf") if step is None else abs(estimate(step))


def schedule(problem: Product, target: Target) -> list[Kernel | Stage]:
    """The product's kernel, after a stage that packs the weights if they are not constant."""
    k = KernelBuilder()
    k.multiplications += problem.stage.multiplications
    packing = emit(k, problem, target)
    return [*packing, k.finish("product", problem.stage.origins)]


def emit(k: KernelBuilder, problem: Product, target: Target) -> list[Stage]:
    """Write the product's loops; gives the stages that must run before them.

    Inside a serial kernel those stages are written too, and none is left.
    """
    tiling = tiling_for(problem, target, k.is_serial)
    panels, packing = pack(
        problem.weights,
        problem.batch,
        problem.column,
        problem.depth,
        tiling.width,
        problem.stage.origins,
    )
    while k.is_serial and packing:
        with k.serially():
            cells.emit(k, packing.pop(), target)
    outside = () if tiling.batch_inside else problem.batch
    batch = {axis: k.parallel(axis.name, axis.extent) for axis in outside}
    tiles = k.index("tiles", ceil_divide(problem.row_count, tiling.rows))
    first_tile, tile_count = spreading.parallel_chunks(k, tiles, tiling.tiles_per_item)
    all_panels = k.index("panels", panels.count)
    first_panel, panel_count = spreading.parallel_chunks(k, all_panels, tiling.panels_per_item)
    loops: dict[str, contextlib.AbstractContextManager[Any]] = {
        "tile": k.loop("tile", tile_count, tiling.tiles_per_item),
        "batch": k.loops(problem.batch[len(outside) :]),
        "panel": k.loop("panel", panel_count, tiling.panels_per_item),
    }
    with contextlib.ExitStack() as stack:
        order = loops if tiling.panels_inside else reversed(loops)
        at = {name: stack.enter_context(loops[name]) for name in order}
        tile = k.let("tile", first_tile + at["tile"], tiles.extent)
        panel = k.let("panel", first_panel + at["panel"], panels.count)
        batch |= at["batch"]
        RegisterTile(k, problem, tiling, panels, batch, tile * tiling.rows, panel).emit(at["tile"])
    return packing


def tiling_for(problem: Product, target: Target, is_serial: bool = False) -> Tiling:
    default = choose_tiling(
        estimate(product(axis.extent for axis in problem.batch)),
        estimate(problem.row_count),
        estimate(problem.column.extent),
        estimate(problem.depth_count),
        estimate(problem.depth[-1].extent),
        problem.reduction.dtype,
        dataclasses.replace(target, cores=0) if is_serial else target,
        is_grouped=bool(problem.batch) and problem.stage.axes[-2] == problem.batch[-1],
    )
    return tuned_tiling(f"tiling {problem.shape}", default, target)
