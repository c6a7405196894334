"""Matrix-shaped contractions, convolution included, as tiles of results held in registers.

The last axis gives the columns. The factor that varies along it, the weights, is packed into
panels as wide as a tile. The axes that only the other factor has are flattened into rows, so a
tile may span image rows. Each step of the innermost loop loads one panel row as vectors and
multiplies it by one scalar for each of the tile's rows.
"""

import contextlib
import dataclasses
from typing import Any

from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common import cells, spreading
from onnx_plaidml.compiler.schedules.common.looping import Invariants
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.cpu.panels import pack
from onnx_plaidml.compiler.schedules.cpu.register_tile import RegisterTile
from onnx_plaidml.compiler.schedules.cpu.tiling import Tiling, choose_tiling, tuned_tiling
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import ceil_divide, product
from onnx_plaidml.tile.sizes import estimate


def schedule(problem: Product, target: Target) -> list[Kernel | Stage]:
    """The product's kernel, after a stage that packs the weights if they are not constant."""
    k = KernelBuilder()
    k.multiplications += problem.stage.multiplications
    packing = emit(k, problem, target)
    return [*packing, k.finish("product", problem.stage.origins)]


def emit(
    k: KernelBuilder, problem: Product, target: Target, invariants: Invariants | None = None
) -> list[Stage]:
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
    packing = [stage for stage in packing if not (invariants and invariants.take(stage))]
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
