"""Matrix-shaped contractions on a GPU's matrix units, convolution included.

A work-group computes a tile of results, and each of its sub-groups a block of that. While one slab
of terms is multiplied, later ones are on their way into local memory, so a step has one barrier.
"""

import itertools

from onnx_plaidml.compiler.fast_paths import MatrixUnit
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.gpu.access import LANES
from onnx_plaidml.compiler.schedules.gpu.fragments import CHUNK, Lines
from onnx_plaidml.compiler.schedules.gpu.matrix_blocking import Choice
from onnx_plaidml.compiler.schedules.gpu.matrix_sums import Sums
from onnx_plaidml.compiler.schedules.gpu.pipeline import Pipeline
from onnx_plaidml.compiler.schedules.gpu.tiles import Run, Tile, slab_loop
from onnx_plaidml.dtypes import UINT32
from onnx_plaidml.tile import Size, ceil_divide

_STEPS_IN_A_BLOCK = 128


def schedule(problem: Product, choice: Choice) -> list[Kernel | Stage]:
    work, factors, b = choice
    unit, words = work.unit, b.words(work.unit)
    tile = Tile(problem, b.shape, b.threads(unit), b.slices, b.splits)
    k, lane, group = tile.k, tile.thread % unit.lanes, tile.place // unit.lanes
    top, left = group // b.across * b.rows, group % b.across * b.columns
    cells, block = k.shared(UINT32, b.local_bytes(work) // 4), _Block(k, unit, b.rows, b.columns)
    shapes = [(b.slabs_held(work, side), b.shape[side], words // CHUNK) for side in (0, 1)]
    sources = (lambda n: tile.first_row + n), (lambda n: tile.first_column + block.column_of(n))
    offsets = 0, shapes[0][0] * b.shape[0] * words
    rows, columns = (
        Lines(tile, unit, factors[side], sources[side], shapes[side], (cells, offsets[side]))
        for side in (0, 1)
    )
    count = ceil_divide(problem.depth_count, words * unit.terms_in_a_word * b.splits)
    pipeline = Pipeline(k, unit, (rows, columns), (tile.share * count, count), b.slabs)
    period = max(1, _STEPS_IN_A_BLOCK // b.steps) if b.sums_in_blocks(work.extents) else None
    with slab_loop(k, block.matrices, count, period) as number:
        pipeline.advance(number)
        for step in range(b.steps):
            word = (tile.slice * b.steps + step) * unit.words
            block.multiply(
                rows.fragments(unit.left, lane, number, (top, word), block.down),
                columns.fragments(unit.right, lane, number, (left, word), block.across),
            )
    return tile.finish("matrices", block.runs(lane, top, left), cells)


class _Block(Sums):
    """The results that one sub-group holds."""

    def __init__(self, k: KernelBuilder, unit: MatrixUnit, rows: int, columns: int) -> None:
        super().__init__(k, unit, rows, columns)
        self._together = min(LANES // unit.sums.neighbours, self.across)

    def column_of(self, line: Size) -> Size:
        """A few matrices interleave their columns, so that a lane's results lie side by side."""
        own, width, together = self._unit.sums.neighbours, self._unit.sums.shape[1], self._together
        inside = (line % width // own * together + line // width % together) * own + line % own
        return line // (width * together) * (width * together) + inside

    def runs(self, lane: Size, top: Size, left: Size) -> list[Run]:
        layout, finished, runs = self._unit.sums, self.finish(), []
        for i, register, j in itertools.product(
            range(self.down),
            range(0, layout.registers, layout.neighbours),
            range(0, self.across, self._together),
        ):
            row, column = layout.cell(lane, register)
            matrices = finished[i * self.across + j :][: self._together]
            own = range(register, register + layout.neighbours)
            cells = tuple(v.Lanes(matrix, (n,)) for matrix in matrices for n in own)
            column = left + self.column_of(j * layout.shape[1] + column)
            sums = v.Vector(cells) if len(cells) > 1 else cells[0]
            runs.append(Run(top + i * layout.shape[0] + row, column, sums))
        return runs
