"""Matrix-shaped contractions, convolution included, as tiles of results held in registers.

The last axis gives the columns. The factor that varies along it, the weights, is packed into
panels as wide as a tile. The axes that only the other factor has are flattened into rows, so a
tile may span image rows. Each step of the innermost loop loads one panel row as vectors and
multiplies it by one scalar for each of the tile's rows.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_plaidml.engines.opencl import values as v
from onnx_plaidml.engines.opencl.kernel import Kernel, KernelBuilder
from onnx_plaidml.engines.opencl.schedules import spreading
from onnx_plaidml.engines.opencl.schedules.panels import Panels, pack
from onnx_plaidml.engines.opencl.schedules.tiling import Tiling, choose_tiling
from onnx_plaidml.engines.opencl.stages import Reduction, Stage
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.engines.opencl.values import Buffer, Value
from onnx_plaidml.tile import Index, Size, ceil_divide, integers, least, product
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.sizes import estimate, ravel, unravel

_MAX_UNROLLED_DEPTH = 4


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
    tiling = tiling_for(problem, target)
    panels, packing = pack(
        problem.weights,
        problem.batch,
        problem.column,
        problem.depth,
        tiling.width,
        problem.stage.origins,
    )
    k = KernelBuilder()
    k.multiplications += problem.stage.multiplications
    batch = {axis: k.parallel(axis.name, axis.extent) for axis in problem.batch}
    tiles = ceil_divide(problem.row_count, tiling.rows)
    first_tile, tile_count = spreading.parallel_chunks(
        k, k.index("tiles", tiles), tiling.tiles_per_item
    )
    all_panels = k.index("panels", panels.count)
    first_panel, panel_count = spreading.parallel_chunks(k, all_panels, tiling.panels_per_item)
    with contextlib.ExitStack() as stack:
        loops = {
            "tile": functools.partial(k.loop, "tile", tile_count, tiling.tiles_per_item),
            "panel": functools.partial(k.loop, "panel", panel_count, tiling.panels_per_item),
        }
        order = ("tile", "panel") if tiling.panels_inside else ("panel", "tile")
        at = {name: stack.enter_context(loops[name]()) for name in order}
        tile = k.let("tile", first_tile + at["tile"], tiles)
        panel = k.let("panel", first_panel + at["panel"], panels.count)
        emit_tile(k, problem, tiling, panels, batch, tile * tiling.rows, panel)
    return [*packing, k.finish("product", problem.stage.origins)]


def tiling_for(problem: Product, target: Target) -> Tiling:
    return choose_tiling(
        estimate(product(axis.extent for axis in problem.batch)),
        estimate(problem.row_count),
        estimate(problem.column.extent),
        estimate(problem.depth_count),
        estimate(problem.depth[-1].extent),
        problem.reduction.dtype,
        target,
    )


def emit_tile(
    k: KernelBuilder,
    problem: Product,
    tiling: Tiling,
    panels: Panels,
    batch: dict[Index, Size],
    first_row: Size,
    panel: Size,
) -> None:
    """Compute and store one tile."""
    shape = [axis.extent for axis in problem.rows]

    def cell(row: Size) -> dict[Index, Size]:
        return batch | dict(zip(problem.rows, unravel(row, shape), strict=True))

    # Rows past the end repeat the last one, and are not stored.
    rows = [
        k.let("row", least(first_row + n, problem.row_count - 1), problem.row_count)
        if problem.row_count % tiling.rows != 0
        else first_row + n
        for n in range(tiling.rows)
    ]
    data = [v.substitute(problem.data, cell(row)) for row in rows]
    sums = _accumulate(k, problem, tiling, data, panels, panels.start(batch, panel))
    results = k.private(problem.reduction.dtype, tiling.rows * tiling.width)
    for n, accumulator in enumerate(a for row in sums for a in row):
        k.store(results, n * tiling.lanes, accumulator)
    columns = problem.column.extent
    first_column = panel * tiling.width
    count: Size = tiling.width
    if columns % tiling.width != 0:
        count = least(columns - first_column, tiling.width)
    row_count: Size = tiling.rows
    if problem.row_count % tiling.rows != 0:
        row_count = least(problem.row_count - first_row, tiling.rows)
    with k.loop("n", row_count, tiling.rows) as row:
        finishing = dataclasses.replace(problem.stage, reduction=None)
        stage = finishing.at(cell(k.let("row", first_row + row, problem.row_count)))
        stage = dataclasses.replace(stage, reduction=problem.reduction)
        for at, lanes in spreading.vector_runs(k, 0, count, tiling.width, tiling.lanes):
            result = v.load(results, row * tiling.width + at, lanes)
            spreading.finish_run(k, stage, result, problem.column, first_column + at, lanes)


def _accumulate(
    k: KernelBuilder,
    problem: Product,
    tiling: Tiling,
    data: Sequence[Value],
    panels: Panels,
    start: Size,
) -> list[list[v.Variable]]:
    reduction = problem.reduction
    sums = [
        [k.variable("sum", reduction.identity, tiling.lanes) for _ in range(tiling.vectors)]
        for _ in range(tiling.rows)
    ]
    *outer, inner = problem.depth
    with k.loops(outer) as positions:
        data = [_hoist_guard(k, v.substitute(value, positions), inner) for value in data]
        steps = ravel([*positions.values(), 0], [axis.extent for axis in problem.depth])
        weights = k.pointer(panels.buffer, start + steps * tiling.width)

        def step(position: Size) -> None:
            address = position * tiling.width
            vectors = [
                v.load(weights, address + n * tiling.lanes, tiling.lanes)
                for n in range(tiling.vectors)
            ]
            for value, row in zip(data, sums, strict=True):
                scalar = v.substitute(value, {inner: position})
                for vector, accumulator in zip(vectors, row, strict=True):
                    k.assign(accumulator, reduction.step(accumulator, (scalar, vector)))

        unroll = tiling.unroll if inner.extent % tiling.unroll == 0 else 1
        if isinstance(inner.extent, int) and inner.extent <= _MAX_UNROLLED_DEPTH:
            unroll = inner.extent
        with k.loop(inner.name, inner.extent // unroll) as position:
            for n in range(unroll):
                step(position * unroll + n)
    return sums


def _hoist_guard(k: KernelBuilder, value: Value, inner: Index) -> Value:
    """Test for padding once before the loop over `inner`, by pointing at zeros instead."""
    conditions: v.Conditions = ()
    load = value
    if isinstance(value, v.Guarded) and value.outside is v.literal(0, value.dtype):
        conditions, load = value.conditions, value.inside
    if not isinstance(load, v.Load) or any(inner in integers.indexes_in(c) for c in conditions):
        return value
    step = coefficient(load.address, inner)
    if not conditions or not isinstance(step, int) or not isinstance(inner.extent, int) or step < 0:
        return value
    size = step * (inner.extent - 1) + 1
    zeros = _zeros(size, load.dtype)
    return v.load(
        k.pointer(load.buffer, load.address - step * inner, conditions, zeros), step * inner
    )


@functools.lru_cache(maxsize=64)
def _zeros(size: int, dtype: np.dtype) -> Buffer:
    return Buffer(dtype, size, functools.partial(np.zeros, size, dtype))
