"""The loops that aggregate one cell's terms, or those of a vector of cells."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.recipes import ask
from onnx_plaidml.compiler.ir.stages import Reduction
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.spreading import vector_runs
from onnx_plaidml.compiler.schedules.common.vectors import across_lanes, is_contiguous, vectorise
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Aggregate, Index, Size, ceil_divide, least, product

_MAX_UNROLLED_TERMS = 9
_TERMS_PER_PARTIAL_SUM = 1024
"""A float32 sum of a million equal terms in a row is 1% off, so long sums go in blocks."""

Totals = Sequence[v.Variable]


class _Block(NamedTuple):
    """Terms that are added to `totals` one after another: a run along the last reduced axis."""

    totals: Totals
    outer: Mapping[Index, Size]
    """The positions along the other reduced axes."""
    start: Size
    length: Size
    limit: Size
    """The greatest `length` of any block."""


def reduce(
    k: KernelBuilder, reduction: Reduction, axis: Index, at: Size, lanes: int, target: Target
) -> Value:
    """The reduction's result for `lanes` positions of `axis` from `at`."""
    return reduce_runs(k, reduction, axis, [(at, lanes)], target)[0]


def reduce_runs(
    k: KernelBuilder,
    reduction: Reduction,
    axis: Index,
    runs: Sequence[tuple[Size, int]],
    target: Target,
) -> Sequence[Value]:
    """The results for several vectors of positions of `axis`, in one pass over the terms."""
    spaced = target.has_spaced_loads
    terms = [[vectorise(x, axis, *run, spaced) for x in reduction.factors] for run in runs]
    totals = [k.variable("total", reduction.identity, lanes) for _, lanes in runs]
    axes = reduction.axes
    is_one_cell = len(runs) == runs[0][1] == 1
    if is_one_cell and (lanes := _lanes_along_terms(reduction, terms[0], target)) > 1:
        _add_vectors_of_terms(k, reduction, totals[0], terms[0], lanes)
    elif isinstance(count := product(i.extent for i in axes), int) and count <= _MAX_UNROLLED_TERMS:
        for cell in itertools.product(*(range(index.extent) for index in axes)):
            _add_terms(k, reduction, totals, terms, dict(zip(axes, cell, strict=True)))
    else:
        with (
            _blocks(k, reduction, totals, _TERMS_PER_PARTIAL_SUM) as block,
            k.loop(axes[-1].name, block.length, block.limit) as position,
        ):
            positions = {**block.outer, axes[-1]: block.start + position}
            _add_terms(k, reduction, block.totals, terms, positions)
    return totals


def _add_terms(
    k: KernelBuilder,
    reduction: Reduction,
    totals: Totals,
    terms: Sequence[Sequence[Value]],
    positions: Mapping[Index, Size],
) -> None:
    """Add one term to each total. If all lie in the padding together, one test skips them."""
    terms = [[v.substitute(factor, positions) for factor in term] for term in terms]
    padding = [
        {f.conditions for f in term if _is_padded(f, reduction) and _absorbs(f, term)}
        for term in terms
    ]
    shared = set.intersection(*padding)
    with k.when(tuple(c for conditions in sorted(shared, key=repr) for c in conditions)):
        for total, term in zip(totals, terms, strict=True):
            inside = [
                f.inside if _is_padded(f, reduction) and f.conditions in shared else f for f in term
            ]
            k.assign(total, reduction.step(total, inside))


def _absorbs(padded: Value, term: Sequence[Value]) -> bool:
    """Whether the term is zero where this factor is. Zero times an infinity is not."""
    return all(factor is padded or _is_finite(factor) for factor in term)


def _is_finite(value: Value) -> bool:
    if not dtypes.is_float(value.dtype):
        return True
    contents = value.buffer.contents if isinstance(value, v.Load) else None
    return contents is not None and ask(contents, lambda cells: bool(np.isfinite(cells).all()))


def _is_padded(factor: Value, reduction: Reduction) -> TypeGuard[v.Guarded]:
    identity = v.literal(reduction.aggregate.identity(factor.dtype), factor.dtype)
    return isinstance(factor, v.Guarded) and factor.outside is identity


def _add_vectors_of_terms(
    k: KernelBuilder, reduction: Reduction, total: v.Variable, factors: Sequence[Value], lanes: int
) -> None:
    last, length = reduction.axes[-1], _TERMS_PER_PARTIAL_SUM * lanes
    with _blocks(k, reduction, [total], length) as ((part,), outer, start, count, limit):

        def add(vector: Value) -> None:
            merged = across_lanes(reduction.aggregate, vector)
            k.assign(part, v.call(reduction.aggregate.function, merged, part))

        factors = [v.substitute(factor, outer) for factor in factors]
        side_by_side = k.variable("lanes", reduction.identity, lanes)
        for position, width in vector_runs(k, start, count, limit, lanes, last.extent):
            term = [vectorise(factor, last, position, width) for factor in factors]
            if width == lanes:
                k.assign(side_by_side, reduction.step(side_by_side, term))
            else:
                add(k.variable("rest", reduction.step(reduction.identity, term), width))
        add(side_by_side)


def _lanes_along_terms(reduction: Reduction, factors: Sequence[Value], target: Target) -> int:
    if not target.is_cpu or not reduction.axes:
        return 1
    last = reduction.axes[-1]
    varying = [value.dtype for value in v.subvalues(*factors) if last in value.indexes]
    lanes = min(target.lanes(dtype, last.extent) for dtype in (reduction.dtype, *varying))
    if lanes < 4 or not all(is_contiguous(factor, last, lanes) for factor in factors):
        return 1
    # Twice the machine's width gives two independent chains of additions.
    return (
        min(16, 2 * lanes) if isinstance(last.extent, int) and last.extent >= 4 * lanes else lanes
    )


@contextlib.contextmanager
def _blocks(
    k: KernelBuilder, reduction: Reduction, totals: Totals, length: int
) -> Iterator[_Block]:
    """Loop over all but the last reduced axis, and over blocks of that one."""
    *outer, last = reduction.axes
    count = product(index.extent for index in reduction.axes)
    is_sum = reduction.aggregate is Aggregate.SUM and dtypes.is_float(reduction.dtype)
    rounds = is_sum and not (isinstance(count, int) and count <= length)

    @contextlib.contextmanager
    def partial_sums(wholes: Totals) -> Iterator[Totals]:
        parts = [k.variable("part", reduction.identity, whole.lanes) for whole in wholes]
        yield parts
        for whole, part in zip(wholes, parts, strict=True):
            k.assign(whole, whole + part)

    with contextlib.ExitStack() as stack:
        positions: dict[Index, Size] = {}
        for index in outer:
            first: Size = 0
            trips = most = index.extent
            if rounds and not (isinstance(index.extent, int) and index.extent <= length):
                first = stack.enter_context(k.loop("block", ceil_divide(trips, length))) * length
                trips, most = least(index.extent - first, length), length
                totals = stack.enter_context(partial_sums(totals))
            positions[index] = first + stack.enter_context(k.loop(index.name, trips, most))
            totals = stack.enter_context(partial_sums(totals)) if rounds else totals
        if not rounds or (isinstance(last.extent, int) and last.extent <= length):
            yield _Block(totals, positions, 0, last.extent, last.extent)
            return
        start = stack.enter_context(k.loop("block", ceil_divide(last.extent, length))) * length
        parts = stack.enter_context(partial_sums(totals))
        yield _Block(parts, positions, start, least(last.extent - start, length), length)
