"""A tile's loop for weights that are plain numbers: one multiply-add for each term and vector."""

from collections.abc import Sequence

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common.panels import pack
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.cpu import summing
from onnx_plaidml.compiler.schedules.cpu.register_tile import (
    RegisterTile,
    Sums,
    longest_run,
    row_reader,
)
from onnx_plaidml.compiler.schedules.cpu.tiling import Footprint
from onnx_plaidml.tile.sizes import estimate, ravel

_MAX_UNROLLED_DEPTH = 4


class PlainSums:
    def __init__(self, problem: Product, lanes: int) -> None:
        self._problem, dtype = problem, problem.reduction.dtype
        self._panels = pack(problem.weights, problem, problem.depth, lanes)
        depth, run = (estimate(n) for n in (problem.depth_count, problem.depth[-1].extent))
        # Integers have no multiply-add, so a product needs a register of its own.
        spare = 1 if dtypes.is_float(dtype) else 2
        self.footprint = Footprint(depth * dtype.itemsize, run * dtype.itemsize, spare=spare)

    def prepare(self, k: KernelBuilder) -> Sequence[Stage]:
        return self._panels.filling

    def accumulate(self, tile: RegisterTile) -> Sums:
        k, tiling, problem, lanes = tile.k, tile.tiling, self._problem, tile.tiling.lanes
        depth, positions = longest_run(problem.depth, problem.data)
        data = tile.for_each_row(v.substitute(problem.data, positions))
        sums, (*outer, inner) = tile.new_sums(problem.reduction.identity), depth
        with summing.runs(k, depth, [total for row in sums for total in row]) as run:
            positions = dict(zip(outer, run.outer, strict=True))
            data = [row_reader(k, v.substitute(value, positions), inner) for value in data]
            done = ravel([*run.outer, 0], [axis.extent for axis in depth])
            weights = tile.pointers(self._panels, done)
            divides = inner.extent % tiling.unroll == 0 and run.limit % tiling.unroll == 0
            unroll = tiling.unroll if divides else 1
            if isinstance(inner.extent, int) and inner.extent <= _MAX_UNROLLED_DEPTH:
                unroll = inner.extent
            with k.loop(inner.name, run.length // unroll, run.limit // unroll) as passes:
                for n in range(unroll):
                    position = run.start + passes * unroll + n
                    tile.prefetch(self._panels, done + position, n)
                    vectors = [v.load(pointer, position * lanes, lanes) for pointer in weights]
                    for value, row in zip(data, sums, strict=True):
                        scalar = v.substitute(value, {inner: position})
                        for total, vector in zip(row, vectors, strict=True):
                            k.assign(total, problem.reduction.step(total, (scalar, vector)))
        return sums
