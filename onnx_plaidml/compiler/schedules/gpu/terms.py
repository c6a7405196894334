"""The terms that one work item of a GPU aggregates by itself."""

import itertools

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Reduction
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.reducing import reduce
from onnx_plaidml.compiler.schedules.common.vectors import vectorise
from onnx_plaidml.compiler.schedules.gpu.access import count_of
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, is_static

_MOST_UNROLLED_TERMS = 16


def reduce_alone(
    k: KernelBuilder, reduction: Reduction, axis: Index, at: Size, lanes: int, target: Target
) -> Value:
    """The result for `lanes` positions of `axis` from `at`.

    A few terms become one formula: its loads are in flight together, and other cells share them.
    """
    extents = [index.extent for index in reduction.axes]
    if not is_static(extents) or count_of(reduction.axes) > _MOST_UNROLLED_TERMS:
        return reduce(k, reduction, axis, at, lanes, target)
    factors, result = [vectorise(f, axis, at, lanes) for f in reduction.factors], reduction.identity
    for cell in itertools.product(*map(range, extents)):
        positions = dict(zip(reduction.axes, cell, strict=True))
        result = reduction.step(result, [v.substitute(factor, positions) for factor in factors])
    return result
