"""A tile's loop for a product of bytes: each instruction multiplies four terms in every lane."""

import dataclasses
from collections.abc import Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import is_constant, stored
from onnx_plaidml.compiler.ir.decodings import actual_extremes, bytes_in, extremes
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Dot, Value
from onnx_plaidml.compiler.schedules.common.code_words import QUAD, Words
from onnx_plaidml.compiler.schedules.common.panels import Panels, pack
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.common.vectors import has_unit_stride
from onnx_plaidml.compiler.schedules.cpu.register_tile import (
    RegisterTile,
    Sums,
    joined,
    longest_run,
    row_reader,
)
from onnx_plaidml.compiler.schedules.cpu.tiling import Footprint
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, ceil_divide
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.sizes import estimate

_MAX_UNROLLED_WORDS = 4
_LONG_RUN = 64


def has_bytes(problem: Product) -> bool:
    are_bytes = bytes_in(problem.data) and bytes_in(problem.weights)
    return bool(are_bytes) and isinstance(problem.depth_count, int)


def lies_in_quads(data: Value, along: Index) -> bool:
    """Whether four terms at a time can be read where they are."""
    conditions: v.Conditions = ()
    if isinstance(data, v.Guarded) and not data.outside.indexes:
        conditions, data = data.conditions, data.inside
    is_run = isinstance(data, v.Load) and has_unit_stride(data.address, along)
    return is_run and along.extent >= QUAD and all(along not in indexes_in(c) for c in conditions)


class ByteSums:
    def __init__(self, problem: Product, lanes: int, target: Target) -> None:
        data, weights = problem.data.parts[0], problem.weights.parts[0]
        self._dot = _dot(data, weights, target)
        self._before: list[Stage] = []
        depth, positions = list(problem.depth), dict[Index, Size]()
        if depth[-1].extent % _LONG_RUN != 0:
            depth, positions = longest_run(depth, data)
        if is_in_place := lies_in_quads(v.substitute(data, positions), depth[-1]):
            data = v.substitute(data, positions)
        else:
            depth, positions = joined(problem.depth, 0)
            data = self._copied(v.substitute(data, positions), problem, depth[-1])
        self._data, self._depth, terms = data, depth, int(depth[-1].extent)
        self._padding = None
        if isinstance(data, v.Guarded):
            padding, filling = stored(data.outside, depth[-1:], problem.stage.origins)
            self._padding, self._before = padding.buffer, filling
        words = Words.of(weights, terms, terms)
        self._words = words = dataclasses.replace(words, overlaps=is_in_place)
        word = words.word(v.substitute(weights, positions), depth[-1])
        self._panels = pack(word, problem, (*depth[:-1], *words.axes), lanes)
        self.footprint = footprint_of(self._dot, words, self._panels, target)

    def prepare(self, k: KernelBuilder) -> Sequence[Stage]:
        return [*self._before, *self._panels.filling]

    def accumulate(self, tile: RegisterTile) -> Sums:
        k, (*outer, inner) = tile.k, self._depth
        data, sums = tile.for_each_row(self._data), tile.new_sums(tile.problem.reduction.identity)
        with k.loops(outer) as at:
            rows = []
            for value in data:
                value = v.substitute(value, at)
                if self._padding and not isinstance(value, v.Load | v.Guarded):
                    value = v.load(self._padding, inner)  # it is known to lie outside
                reader = row_reader(k, value, inner, self._padding)
                assert isinstance(reader, v.Load)
                rows.append(reader.buffer)
            quads = Quads(tile, self._dot, self._words, self._panels)
            quads.multiply(sums, rows, self._panels.step(at), self._words.terms)
        return sums

    def _copied(self, data: Value, problem: Product, term: Index) -> Value:
        """Each row's terms in a line of whole quads."""
        place = Index("place", ceil_divide(term.extent, QUAD) * QUAD, is_axis=False)
        inside = v.substitute(data, {term: place})
        value = v.guarded([term.extent - 1 - place], inside, v.literal(0, data.dtype))
        axes = [axis for axis in problem.stage.axes if axis in data.indexes]
        load, self._before = stored(value, [*axes, place], problem.stage.origins)
        return v.substitute(load, {place: term})


@dataclasses.dataclass(frozen=True)
class Quads:
    """Multiplies runs of bytes, one for each row of a tile, by packed weights."""

    tile: RegisterTile
    dot: Dot
    words: Words
    panels: Panels

    def multiply(self, sums: Sums, rows: Sequence[Buffer], first: Size, terms: int) -> None:
        """The weights start `first` words into their panels."""
        k, words, lanes = self.tile.k, self.words, self.panels.lanes
        pointers, per_word = self.tile.pointers(self.panels, first), words.per_word // QUAD

        def add(word: Size, count: int) -> None:
            self.tile.prefetch(self.panels, first + word)
            cells = [v.load(pointer, word * lanes, lanes) for pointer in pointers]
            starts = [words.start_of(word * per_word + n) for n in range(count)]
            for row, totals in zip(rows, sums, strict=True):
                data = [v.Quad(v.load(row, start, QUAD)) for start in starts]
                for total, cell in zip(totals, cells, strict=True):
                    pairs = (x for n in range(count) for x in (data[n], words.quad(cell, n)))
                    k.assign(total, v.DotProduct(self.dot, total, *pairs))

        whole, rest = divmod(terms, words.per_word)
        if whole:
            with k.loop("word", whole, unrolled=whole <= _MAX_UNROLLED_WORDS) as word:
                add(word, per_word)
        if rest:
            add(whole, -(-rest // QUAD))


def footprint_of(dot: Dot, words: Words, panels: Panels, target: Target) -> Footprint:
    """Where a dot product takes several instructions, their results need registers."""
    limit = target.rewrites.largest_byte_product
    per_vector = words.per_word // QUAD * (1 if dot.largest <= limit else 2)
    spare = (1 if limit == float("inf") else 3) + 2 * (words.bits < 8)
    return Footprint(4 * estimate(panels.steps), words.terms, per_vector=per_vector, spare=spare)


def _dot(data: Value, weights: Value, target: Target) -> Dot:
    """Looking through the weights pays only where large ones would rule out an instruction."""
    matters = 0 < target.rewrites.largest_byte_product < float("inf") and is_constant(weights)
    ranges = extremes(data), (actual_extremes if matters else extremes)(weights)
    left, right = (max(-low, high) for low, high in ranges)
    return Dot(data.dtype, weights.dtype, left * right)
