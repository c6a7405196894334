"""A tile's loop for quantised weights and plain data: it decodes each vector for all its rows."""

from collections.abc import Mapping, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.code_words import Decoding
from onnx_plaidml.compiler.schedules.cpu import summing
from onnx_plaidml.compiler.schedules.cpu.register_tile import RegisterTile, Sums, row_reader
from onnx_plaidml.compiler.schedules.cpu.tiling import Footprint
from onnx_plaidml.tile import Index, Size
from onnx_plaidml.tile.sizes import estimate


class DecodingSums:
    def __init__(self, decoding: Decoding, lanes: int) -> None:
        self._decoding, self._words = decoding, decoding.words
        self._codes = decoding.packed_codes(decoding.codes, self._words, lanes)
        self._parameters = [
            decoding.packed_parameter(value, self._words, lanes) for value in decoding.parameters
        ]
        run = self._words.terms * decoding.problem.reduction.dtype.itemsize
        self.footprint = Footprint(4 * estimate(self._codes.steps), run, per_vector=3, spare=2)

    def prepare(self, k: KernelBuilder) -> Sequence[Stage]:
        return ()

    def accumulate(self, tile: RegisterTile) -> Sums:
        k, problem, words = tile.k, self._decoding.problem, self._words
        data, sums = tile.for_each_row(problem.data), tile.new_sums(problem.reduction.identity)
        outer, (whole, rest) = problem.depth[:-1], divmod(words.terms, words.block)
        axes, totals = [*outer, k.index("block", whole)], [x for row in sums for x in row]
        with summing.runs(k, axes, totals, words.block) as run:
            at = dict(zip(outer, run.outer, strict=True))
            readers = self._readers(k, data, at)
            with k.loop("block", run.length, run.limit) as block:
                self._block(tile, sums, readers, at, run.start + block, words.block)
        if rest:
            with k.loops(outer) as at:
                self._block(tile, sums, self._readers(k, data, at), at, whole, rest)
        return sums

    def _readers(
        self, k: KernelBuilder, data: Sequence[Value], at: Mapping[Index, Size]
    ) -> list[Value]:
        return [row_reader(k, v.substitute(x, at), self._decoding.axis) for x in data]

    def _block(
        self,
        tile: RegisterTile,
        sums: Sums,
        data: Sequence[Value],
        at: Mapping[Index, Size],
        block: Size,
        length: int,
    ) -> None:
        k, decoding, words, lanes = tile.k, self._decoding, self._words, tile.tiling.lanes
        at = {**at, **tile.batch, words.axes[0]: block}
        first = self._codes.step(at)
        pointers = tile.pointers(self._codes, first)
        tables = [tile.pointers(panels, panels.step(at)) for panels in self._parameters]
        parameters = [
            [v.load(table[n], 0, lanes) for table in tables] for n in range(len(pointers))
        ]

        def add(word: Size, count: int) -> None:
            tile.prefetch(self._codes, first + word)
            cells = [k.variable("word", v.load(x, word * lanes, lanes)) for x in pointers]
            with k.loop("term", count, unrolled=True) as term:
                here = {decoding.axis: block * words.block + word * words.per_word + term}
                vectors = []
                for cell, own, panel in zip(cells, parameters, tile.panels, strict=True):
                    place = at | here | {decoding.problem.column: panel * lanes}
                    weights = decoding.weights(cell, term, own, place)
                    vectors.append(k.variable("weights", weights))
                for value, row in zip(data, sums, strict=True):
                    scalar = v.substitute(value, here)
                    for total, vector in zip(row, vectors, strict=True):
                        k.assign(total, decoding.problem.reduction.step(total, (scalar, vector)))

        whole, rest = divmod(length, words.per_word)
        if whole:
            with k.loop("word", whole) as word:
                add(word, words.per_word)
        if rest:
            add(whole, rest)
