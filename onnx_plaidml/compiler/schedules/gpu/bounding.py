"""Keep every launch short. Windows resets a GPU whose kernel runs for two seconds.

Work that reads each cell once is bounded by the device's memory. A reduction is not: its terms may
be too many for the work items that share a cell, or for one launch.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Branch, Kernel, Let
from onnx_plaidml.compiler.ir.stages import Reduction, Repeat, Stage, Step
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.common.problems import Problem
from onnx_plaidml.compiler.schedules.gpu.access import below, count_of
from onnx_plaidml.compiler.schedules.gpu.extents import stays_within
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, ceil_divide, product
from onnx_plaidml.tile.sizes import estimate, present, ravel, unravel

_MOST_TERMS = 2**26
_FEW_CELLS = 1024
"""So few that many work items share each. One of more cells may have a single work item."""
_TERMS_IN_A_PART = 2**20
_TERMS_FOR_ANY_SCHEDULE = 2**15
_GROWTH = 16
"""How far a count of terms may outgrow the one that its schedule was chosen for."""
_MULTIPLICATIONS_PER_CORE = 2**32
_TERMS_PER_CORE = 2**28
"""For one launch. Each is about half a second at eight multiplications, or half a term, a cycle."""


def with_short_reductions(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, with each huge reduction as one that makes partial results and one that joins."""
    for step in steps:
        if isinstance(step, Repeat):
            yield step.with_body(with_short_reductions(step.body))
        elif isinstance(step, Stage) and not _keeps_few_terms(step):
            parts, joining = _in_parts(step)
            yield parts
            yield from with_short_reductions([joining])
        else:
            yield step


def bounded(kernels: Sequence[Kernel], problem: Problem, target: Target) -> list[Kernel | Repeat]:
    """A problem's kernels, with each that has too much work as several launches."""
    plain = [s for s in problem.stages if s.reduction and len(s.reduction.factors) == 1]
    terms: Size = sum(_count(stage.axes) * _terms(stage) for stage in plain)
    steps: list[Kernel | Repeat] = []
    for kernel in kernels:
        # The first kernel takes the terms. Any others join its partial results.
        weight = _MULTIPLICATIONS_PER_CORE // _TERMS_PER_CORE
        work = kernel.multiplications + (0 if steps else weight * terms)
        most = _MULTIPLICATIONS_PER_CORE * target.cores
        steps.append(kernel if stays_within(work, most) else _sliced(kernel, work // most + 1))
    return steps


def _count(axes: Sequence[Index]) -> Size:
    return product(axis.extent for axis in axes)


def _terms(stage: Stage) -> Size:
    return _count(stage.reduction.axes) if stage.reduction else 1


def _keeps_few_terms(stage: Stage) -> bool:
    """Schedules share terms out by their likely count, so a far greater one needs new kernels."""
    terms = _terms(stage)
    likely = max(estimate(terms), present(terms))
    most = _MOST_TERMS if count_of(stage.axes) <= _FEW_CELLS else 2 * _TERMS_IN_A_PART
    return stays_within(terms, min(most, max(_TERMS_FOR_ANY_SCHEDULE, _GROWTH * likely)))


def _in_parts(stage: Stage) -> tuple[Stage, Stage]:
    """The last reduced axes stay whole, the one before them is cut, and the rest become cells."""
    reduction = stage.reduction
    assert reduction
    *outer, cut = reduction.axes
    inner: list[Index] = []
    while outer and stays_within(_count([cut, *inner]), _TERMS_IN_A_PART):
        inner.insert(0, cut)
        cut = outer.pop()
    length = max(2, _TERMS_IN_A_PART // max(1, present(_count(inner))))
    part = Index("part", ceil_divide(cut.extent, length), is_axis=False)
    within = Index("within", length, is_axis=False)
    position = (0 if part.extent == 1 else part) * length + within
    factors = tuple(
        v.guarded(
            below(position, cut.extent),
            v.substitute(factor, {cut: position}),
            v.literal(reduction.aggregate.identity(factor.dtype), factor.dtype),
        )
        for factor in reduction.factors
    )
    shares = (*outer, *[part] * (part.extent != 1))
    axes = (*shares, *stage.axes)
    partials = Buffer(reduction.dtype, _count(axes))
    address = ravel(axes, [axis.extent for axis in axes])
    first = dataclasses.replace(reduction, axes=(within, *inner), factors=factors)
    second = Reduction(reduction.aggregate, shares, (v.load(partials, address),))
    value = v.replace(stage.value, {reduction.result: second.result})
    return (
        Stage(stage.origins, axes, partials, address, first.result, first),
        dataclasses.replace(stage, value=value, reduction=second),
    )


def _sliced(kernel: Kernel, launches: Size) -> Repeat:
    """Each launch takes a share of the grid."""
    launch = Index("launch", launches, is_axis=False)
    whole = Index("whole", _count(kernel.grid), is_axis=False)
    share = Index("share", ceil_divide(whole.extent, launches), is_axis=False)
    number, positions = (
        launch * share.extent + share,
        unravel(whole, [i.extent for i in kernel.grid]),
    )
    body = [Let(whole, number), *map(Let, kernel.grid, positions), *kernel.body]
    sliced = dataclasses.replace(
        kernel,
        grid=(share,),
        body=[Branch(below(number, whole.extent), body)],
        multiplications=kernel.multiplications // launches,
    )
    return Repeat(launch, [sliced], None)
