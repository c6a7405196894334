"""The loops that aggregate one cell's terms, or those of a vector of cells."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from onnx_plaidml import dtypes
from onnx_plaidml.engines.opencl import values as v
from onnx_plaidml.engines.opencl.kernel import KernelBuilder
from onnx_plaidml.engines.opencl.schedules.spreading import vector_runs
from onnx_plaidml.engines.opencl.stages import Reduction
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.engines.opencl.values import Value
from onnx_plaidml.engines.opencl.vectors import across_lanes, is_contiguous, vectorise
from onnx_plaidml.tile import Aggregate, Index, Size, ceil_divide, least

_MAX_UNROLLED_TERMS = 27
_TERMS_PER_PARTIAL_SUM = 1024
"""A float32 sum of a million equal terms in a row is 1% off, so long sums go in blocks."""


def reduce(
    k: KernelBuilder,
    reduction: Reduction,
    axis: Index,
    at: Size,
    lanes: int,
    target: Target,
    may_unroll: bool = True,
) -> Value:
    """The reduction's result for `lanes` positions of `axis` from `at`."""
    factors = [vectorise(factor, axis, at, lanes) for factor in reduction.factors]
    axes = reduction.axes
    inner_lanes = _lanes_along_terms(reduction, factors, target) if lanes == 1 else 1
    extents = [index.extent for index in axes if isinstance(index.extent, int)]
    is_short = len(extents) == len(axes) and math.prod(extents) <= _MAX_UNROLLED_TERMS
    if not axes or (may_unroll and is_short and inner_lanes == 1):
        result = reduction.identity
        for cell in itertools.product(*map(range, extents)):
            term = [v.substitute(factor, dict(zip(axes, cell, strict=True))) for factor in factors]
            is_first = result is reduction.identity and len(term) == 1
            result = term[0] if is_first else reduction.step(result, term)
        return result
    total = k.variable("total", reduction.identity, lanes)
    with _blocks(k, reduction, total, inner_lanes) as (partial, positions, start, count, limit):
        factors = [v.substitute(factor, positions) for factor in factors]
        for position, width in vector_runs(k, start, count, limit, inner_lanes):
            term = [vectorise(factor, axes[-1], position, width) for factor in factors]
            accumulator = partial[width > 1]
            k.assign(accumulator, reduction.step(accumulator, term))
    return total


def _lanes_along_terms(reduction: Reduction, factors: Sequence[Value], target: Target) -> int:
    if not target.is_cpu or not reduction.axes:
        return 1
    last = reduction.axes[-1]
    varying = [value.dtype for value in v.subvalues(*factors) if last in value.indexes]
    lanes = min(target.lanes(dtype, last.extent) for dtype in (reduction.dtype, *varying))
    if lanes < 4 or not all(is_contiguous(factor, last, lanes) for factor in factors):
        return 1
    # Twice the machine's width gives two independent chains of additions.
    is_long = not isinstance(last.extent, int) or last.extent % (2 * lanes) == 0
    return min(16, 2 * lanes) if is_long and isinstance(last.extent, int) else lanes


@contextlib.contextmanager
def _blocks(
    k: KernelBuilder, reduction: Reduction, total: v.Variable, inner_lanes: int
) -> Iterator[tuple[Sequence[v.Variable], Mapping[Index, Size], Size, Size, Size]]:
    """Loop over all but the last reduced axis, and over blocks of that one.

    Gives the accumulators for single terms and for vectors of terms, the other axes' positions,
    and the block's start, length and greatest length.
    """
    *outer, last = reduction.axes
    function = reduction.aggregate.function
    rounds = reduction.aggregate is Aggregate.SUM and dtypes.is_float(reduction.dtype)
    block = _TERMS_PER_PARTIAL_SUM * inner_lanes
    is_long = rounds and not (isinstance(last.extent, int) and last.extent <= block)

    @contextlib.contextmanager
    def partial_sum(into: v.Variable) -> Iterator[v.Variable]:
        part = k.variable("part", reduction.identity, into.lanes) if rounds else into
        yield part
        if rounds:
            k.assign(into, v.call(function, into, part))

    with contextlib.ExitStack() as stack:
        positions: dict[Index, Size] = {}
        for index in outer:
            positions[index] = stack.enter_context(k.loop(index.name, index.extent))
            total = stack.enter_context(partial_sum(total))
        start: Size = 0
        count = limit = last.extent
        if is_long:
            start = stack.enter_context(k.loop("block", ceil_divide(last.extent, block))) * block
            count, limit = least(last.extent - start, block), block
            total = stack.enter_context(partial_sum(total))
        vector = k.variable("lanes", reduction.identity, inner_lanes) if inner_lanes > 1 else total
        yield (total, vector), positions, start, count, limit
        if inner_lanes > 1:
            k.assign(total, v.call(function, total, across_lanes(reduction.aggregate, vector)))
