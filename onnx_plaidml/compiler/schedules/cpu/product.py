"""Matrix-shaped contractions, convolution included, as tiles of results held in registers.

The last axis gives the columns. The factor that varies along it, the weights, is packed into
panels. The axes that only the other factor has are flattened into rows, so a tile may span image
rows. Each step of the innermost loop loads a vector from each of a few panels, and multiplies
those by one scalar for each of the tile's rows. The `*_sums` modules have that loop's forms.
"""

import contextlib
import dataclasses
from typing import Any

from onnx_plaidml.compiler.ir.constants import is_constant
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common import cells, spreading
from onnx_plaidml.compiler.schedules.common.code_words import decoding_of
from onnx_plaidml.compiler.schedules.common.looping import Invariants
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.cpu.byte_sums import ByteSums, has_bytes, lies_in_quads
from onnx_plaidml.compiler.schedules.cpu.decoding_sums import DecodingSums
from onnx_plaidml.compiler.schedules.cpu.plain_sums import PlainSums
from onnx_plaidml.compiler.schedules.cpu.register_tile import Method, RegisterTile
from onnx_plaidml.compiler.schedules.cpu.rounded_sums import RoundedSums, may_round
from onnx_plaidml.compiler.schedules.cpu.tiling import choose_tiling, lanes_for, tuned_tiling
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import ceil_divide, product
from onnx_plaidml.tile.algebra import numeric_bounds
from onnx_plaidml.tile.sizes import estimate, has_cache


def schedule(problem: Product, target: Target) -> list[Kernel | Stage]:
    """The product's kernel, after what packs those of its factors that are not constant."""
    k = KernelBuilder()
    k.multiplications += problem.stage.multiplications
    packing = emit(k, problem, target)
    return [*packing, k.finish("product", problem.stage.origins)]


def needs_no_packing(problem: Product) -> bool:
    """Whether a run has nothing to do for it but its tiles."""
    if has_bytes(problem):
        data = problem.data.parts[0]
        is_plain = not data.parts and lies_in_quads(data, problem.depth[-1])
        return is_plain and is_constant(problem.weights)
    decoding = decoding_of(problem)
    return not may_round(decoding) if decoding else problem.has_constant_weights


def emit(
    k: KernelBuilder, problem: Product, target: Target, invariants: Invariants | None = None
) -> list[Kernel | Stage]:
    """Write the product's loops; gives what must run before them.

    Inside a serial kernel that is written too, and nothing is left.
    """
    columns = estimate(problem.column.extent)
    lanes = lanes_for(columns, problem.reduction.dtype, target)
    method = _method(problem, lanes, target)
    default = choose_tiling(
        estimate(product(axis.extent for axis in problem.batch)),
        estimate(problem.row_count),
        columns,
        lanes,
        method.footprint,
        dataclasses.replace(target, cores=0) if k.is_serial else target,
        is_grouped=bool(problem.batch) and problem.stage.axes[-2] == problem.batch[-1],
    )
    tiling = tuned_tiling(f"tiling {problem.shape}", default, target)
    packing = list(method.prepare(k))
    while k.is_serial and packing:
        stage = packing.pop(0)
        assert isinstance(stage, Stage)
        if not (invariants and invariants.take(stage)):
            with k.serially():
                cells.emit(k, stage, target)
    outside = () if tiling.batch_inside else problem.batch
    batch = {axis: k.parallel(axis.name, axis.extent) for axis in outside}
    tiles = k.index("tiles", ceil_divide(problem.row_count, tiling.rows))
    first_tile, tile_count = spreading.parallel_chunks(k, tiles, tiling.tiles_per_item)
    all_panels = k.index("panels", ceil_divide(problem.column.extent, tiling.width))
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
        panel = k.let("panel", first_panel + at["panel"], all_panels.extent)
        batch |= at["batch"]
        whole = RegisterTile(k, problem, tiling, batch, tile * tiling.rows, panel, at["tile"])
        if tiling.rows > 1 and _may_decode(problem):
            with k.when((1 - problem.row_count,)):
                one_row = dataclasses.replace(tiling, rows=1, tiles_per_item=1)
                dataclasses.replace(whole, tiling=one_row, first_row=0).emit(method)
            with k.otherwise():
                whole.emit(method)
        else:
            whole.emit(method)
    return packing


def _may_decode(problem: Product) -> bool:
    """Whether the kernel for a prompt is likely to get single tokens too."""
    rows = problem.row_count
    is_dense = len(problem.depth) == 1 and is_constant(problem.weights)
    return is_dense and has_cache(rows) and numeric_bounds(rows)[0] <= 1


def _method(problem: Product, lanes: int, target: Target) -> Method:
    if has_bytes(problem):
        return ByteSums(problem, lanes, target)
    if not (decoding := decoding_of(problem)):
        return PlainSums(problem, lanes)
    if may_round(decoding):
        return RoundedSums(decoding, lanes, target)
    return DecodingSums(decoding, lanes)
