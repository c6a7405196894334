"""A tile's loop for weights with a scale for each block, where the data may be rounded to bytes.

Each block of a row gets a scale of its own too. The block's terms are then multiplied as bytes,
and only their sum is scaled.
"""

from collections.abc import Callable, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.decodings import affine, extremes
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.values import Buffer, Dot, Value, is_call
from onnx_plaidml.compiler.schedules.common import spreading
from onnx_plaidml.compiler.schedules.common.code_words import QUAD, Decoding, Words
from onnx_plaidml.compiler.schedules.common.panels import Panels
from onnx_plaidml.compiler.schedules.common.vectors import across_lanes, vectorise
from onnx_plaidml.compiler.schedules.cpu.byte_sums import Quads, footprint_of
from onnx_plaidml.compiler.schedules.cpu.register_tile import RegisterTile, Sums
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT32, INT8, INT32
from onnx_plaidml.tile import Aggregate, Function, Index, Size
from onnx_plaidml.tile.sizes import unravel

_LARGEST_CODE = 127
_LARGEST_BLOCK = 256
_LEAST_TOP = 1e-35
"""The codes of smaller blocks are smaller too, since the factor would be infinite."""
_ROUNDER, _BITS_OF_ROUNDER = 1.5 * 2**23, 0x4B400000


def may_round(decoding: Decoding) -> bool:
    problem, form = decoding.problem, affine(decoding.problem.weights)
    is_matrix = len(problem.depth) == 1 and not problem.batch
    if not (problem.reduction.may_round_data and is_matrix and form and form.scale):
        return False
    fits = decoding.block % QUAD == 0 and decoding.block <= _LARGEST_BLOCK
    is_shared = all(_is_shared(parameter, decoding) for parameter in form.parameters)
    return fits and is_shared and form.codes is decoding.codes and problem.data.dtype == FLOAT32


def _is_shared(parameter: Value, decoding: Decoding) -> bool:
    inner = parameter.parts[0] if is_call(parameter, Function.CAST) else parameter
    return isinstance(inner, v.Literal) or inner in decoding.parameters


class RoundedSums:
    def __init__(self, decoding: Decoding, lanes: int, target: Target) -> None:
        self._problem, self._target = decoding.problem, target
        form = affine(decoding.problem.weights)
        assert form and form.scale
        zero, scale = form.zero, form.scale
        form = form._replace(zero=v.literal(0, INT32)).with_codes_as(target.rewrites.dot_operand)
        assert isinstance(form.zero, v.Literal)
        self._words = words = Words.of(form.codes, int(decoding.axis.extent), decoding.block)
        self._codes = decoding.packed_codes(form.codes, words, lanes)
        self._scales = decoding.packed_parameter(scale, words, lanes)
        self._zero = int(form.zero.number)
        """What all the weights' zero points have in common."""
        self._zeros: Panels | None = None
        if isinstance(zero, v.Literal):
            self._zero += int(zero.number)
        else:
            zero = zero.parts[0] if is_call(zero, Function.CAST) else zero
            self._zeros = decoding.packed_parameter(zero, words, lanes)
        largest = max(map(abs, extremes(form.codes))) * _LARGEST_CODE
        self._dot = Dot(INT8, form.codes.dtype, largest)
        self.footprint = footprint_of(self._dot, words, self._codes, target)._replace(per_sum=2)

        self._blocks = int(words.axes[0].extent)
        self._length = words.terms + -words.terms % QUAD
        rows = decoding.problem.row_count
        self._data = Buffer(INT8, rows * self._length)
        self._notes = Buffer(INT32, rows * self._blocks * 3)
        """For each block: its scale, its sum times the common zero point, and its sum, negated."""

    def prepare(self, k: KernelBuilder) -> Sequence[Kernel]:
        if k.is_serial:
            with k.serially():
                self._round(k)
            return ()
        self._round(own := KernelBuilder())
        return [own.finish("round", self._problem.stage.origins)]

    def accumulate(self, tile: RegisterTile) -> Sums:
        k, words, lanes = tile.k, self._words, tile.tiling.lanes
        notes = [k.pointer(self._notes, row * self._blocks * 3) for row in tile.rows]
        quads, sums = Quads(tile, self._dot, words, self._codes), tile.new_sums(_real(0))

        def vectors(panels: Panels, block: Size) -> list[Value]:
            step = panels.step({words.axes[0]: block})
            tile.prefetch(panels, step)
            return [v.load(pointer, 0, lanes) for pointer in tile.pointers(panels, step)]

        def add(block: Size, length: int) -> None:
            starts = (row * self._length + block * words.block for row in tile.rows)
            rows = [k.pointer(self._data, start) for start in starts]
            parts = [
                [k.variable("part", v.load(own, 3 * block + 1), lanes) for _ in sums[0]]
                for own in notes
            ]
            quads.multiply(parts, rows, self._codes.step({words.axes[0]: block}), length)
            scales, zeros = vectors(self._scales, block), None
            if self._zeros:
                zeros = [v.cast(zero, FLOAT32) for zero in vectors(self._zeros, block)]
            for own, totals, row in zip(notes, sums, parts, strict=True):
                scale, minus = (v.bitcast(v.load(own, 3 * block + n), FLOAT32) for n in (0, 2))
                for n, total in enumerate(totals):
                    exact = v.cast(row[n], FLOAT32)
                    exact = v.MultiplyAdd(zeros[n], minus, exact) if zeros else exact
                    k.assign(total, v.MultiplyAdd(exact, scales[n] * scale, total))

        self._each_block(k, add)
        return sums

    def _each_block(self, k: KernelBuilder, emit: Callable[[Size, int], None]) -> None:
        whole, rest = divmod(self._words.terms, self._words.block)
        with k.loop("block", whole) as block:
            emit(block, self._words.block)
        if rest:
            emit(whole, rest)

    def _round(self, k: KernelBuilder) -> None:
        problem = self._problem
        rows = k.index("row", problem.row_count)
        with spreading.spread(k, [rows], self._length, self._target, unrolled=()) as at:
            cell = unravel(at[rows], [axis.extent for axis in problem.rows])
            data = v.substitute(problem.data, dict(zip(problem.rows, cell, strict=True)))
            self._each_block(k, lambda *block: self._round_block(k, data, at[rows], *block))

    def _round_block(
        self, k: KernelBuilder, data: Value, row: Size, block: Size, length: int
    ) -> None:
        axis: Index = self._problem.depth[0]
        start, lanes = block * self._words.block, self._target.lanes(FLOAT32, length)

        def over_the_block(aggregate: Aggregate, term: Callable[[Value, Size], Value]) -> Value:
            wide, rest = (k.variable("whole", v.literal(0, INT32), n) for n in (lanes, 1))
            for at, width in spreading.vector_runs(k, start, length, length, lanes):
                value = term(k.variable("cells", vectorise(data, axis, at, width), width), at)
                total = wide if width == lanes else rest
                value = value if width == lanes else across_lanes(aggregate, value)
                k.assign(total, v.call(aggregate.function, total, value))
            return v.call(aggregate.function, across_lanes(aggregate, wide), rest)

        def code(cells: Value, at: Size) -> Value:
            rounded = v.MultiplyAdd(cells, factor, _real(_ROUNDER))
            codes = k.variable("codes", v.bitcast(rounded, INT32) - _BITS_OF_ROUNDER)
            k.store(self._data, row * self._length + at, v.cast(codes, INT8))
            return codes

        # As integers, a NaN is above every number, so it becomes the scale and spoils the sum.
        bits = over_the_block(Aggregate.MAX, lambda x, _: v.bitcast(x, INT32) & 2**31 - 1)
        top = k.variable("top", v.call(Function.MAX, v.bitcast(bits, FLOAT32), _LEAST_TOP))
        factor = k.variable("factor", _real(_LARGEST_CODE) / top)
        minus = 0 - over_the_block(Aggregate.SUM, code)
        scale, real = top * (1 / _LARGEST_CODE), v.cast(minus, FLOAT32)
        for n, note in enumerate((scale, minus * self._zero, real)):
            bits = note if note.dtype == INT32 else v.bitcast(note, INT32)
            k.store(self._notes, (row * self._blocks + block) * 3 + n, bits)


def _real(number: float) -> Value:
    return v.literal(number, FLOAT32)
