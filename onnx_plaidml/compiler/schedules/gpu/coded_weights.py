"""Repack quantised weights for a GPU's products, which decode them where they load them.

The layouts do not depend on the rows, so a prompt and a single token share them.
"""

import dataclasses
import functools

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import tabulated
from onnx_plaidml.compiler.ir.decodings import bytes_in, extremes
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.code_words import Decoding, decoding_of
from onnx_plaidml.compiler.schedules.common.panels import Panels
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.gpu import access
from onnx_plaidml.dtypes import INT32
from onnx_plaidml.tile import Index, Size, ceil_divide
from onnx_plaidml.tile.sizes import ravel

_BYTES_IN_A_CHUNK = 16


def repacked(problem: Product) -> Stage | None:
    """The same stage on packed weights. None if they are no constant codes."""
    if (codes := bytes_in(problem.weights)) and bytes_in(problem.data):
        low, high = extremes(codes)
        if high - low > 15:
            return _in_lines(problem, codes)
    return _in_words(decoding) if (decoding := decoding_of(problem)) else None


def _in_lines(problem: Product, codes: Value) -> Stage | None:
    """Each column's bytes lie side by side, in whole chunks, as a matrix unit takes them."""
    term, positions = access.flattened("term", problem.depth)
    length = ceil_divide(term.extent, _BYTES_IN_A_CHUNK) * _BYTES_IN_A_CHUNK
    place = Index("place", length, is_axis=False)
    inside = v.substitute(v.substitute(codes, positions), {term: place})
    padded = v.guarded([term.extent - 1 - place], inside, v.literal(0, codes.dtype))
    if not (lines := tabulated(padded, (*problem.batch, problem.column, place))):
        return None
    flat = ravel(problem.depth, [axis.extent for axis in problem.depth])
    return _with_factors(problem, problem.data, v.cast(v.substitute(lines, {place: flat}), INT32))


def _in_words(decoding: Decoding) -> Stage:
    """Neighbouring columns have neighbouring words."""
    problem, words = decoding.problem, decoding.words
    width = int(ceil_divide(problem.column.extent, access.LANES) * access.LANES)
    codes = decoding.packed_codes(decoding.codes, words, width)
    parameters = [decoding.packed_parameter(x, words, width) for x in decoding.parameters]

    def weight(term: Size) -> Value:
        within = term % words.block
        at = dict(zip(words.axes, (term // words.block, within // words.per_word), strict=True))
        at |= {axis: axis for axis in (*problem.batch, *problem.depth[:-1])}

        def read(panels: Panels) -> Value:
            start = panels.start(at, 0) + panels.step(at) * width
            return v.load(panels.buffer, start + problem.column)

        own = [*map(read, parameters)]
        value = decoding.weights(read(codes), within % words.per_word, own, {decoding.axis: term})
        narrow = bytes_in(problem.weights)  # a matrix unit must still see that they are bytes
        return v.cast(v.cast(value, narrow.dtype), INT32) if narrow else value

    if problem.rows or words.terms % words.per_word or words.block % words.per_word:
        return _with_factors(problem, problem.data, weight(decoding.axis))
    # With one row, a work item takes all the terms of each word that it loads.
    word = Index("words", words.terms // words.per_word, is_axis=False)
    terms = [word * words.per_word + n for n in range(words.per_word)]
    first, *others = ((v.substitute(problem.data, {decoding.axis: t}), weight(t)) for t in terms)
    wide = problem.reduction.dtype
    total = functools.reduce(
        problem.reduction.step, others, v.cast(first[0], wide) * v.cast(first[1], wide)
    )
    stage = _with_factors(problem, total)
    assert stage.reduction
    reduction = dataclasses.replace(stage.reduction, axes=(*problem.depth[:-1], word))
    return dataclasses.replace(stage, reduction=reduction).at({word: 0} if word.extent == 1 else {})


def _with_factors(problem: Product, *factors: Value) -> Stage:
    reduction = dataclasses.replace(problem.reduction, factors=factors)
    value = v.replace(problem.stage.value, {problem.reduction.result: reduction.result})
    return dataclasses.replace(problem.stage, value=value, reduction=reduction)
