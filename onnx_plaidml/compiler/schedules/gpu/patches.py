"""Elementwise work, pooling and depthwise convolution on a GPU.

Neighbouring work items take neighbouring vectors along the last axis. Under a small sliding
window each takes several positions, which share most of their loads.
"""

from dataclasses import dataclass

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.schedules.common.spreading import finish_run
from onnx_plaidml.compiler.schedules.common.vectors import has_unit_stride
from onnx_plaidml.compiler.schedules.gpu.access import count_of, lanes_along, suits_vectors
from onnx_plaidml.compiler.schedules.gpu.terms import reduce_alone
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, is_static

_MOST_SHARED_TERMS = 9
"""The cells and weights of a larger window do not fit in registers."""
_LENGTHS = (7, 4, 3, 2, 1)


@dataclass(frozen=True)
class _Patch:
    length: int


def schedule(stage: Stage, target: Target) -> Kernel:
    k = KernelBuilder()
    k.multiplications += stage.multiplications
    *outer, last = stage.axes or (Index("none", 1),)
    lanes = 1
    if has_unit_stride(stage.address, last) and suits_vectors(stage.value):
        lanes = lanes_along(stage.reduction.factors if stage.reduction else [stage.value], last)
    patch = _patch_length(stage, lanes, target)
    lengths = {axis: patch if axis is outer[-1] else 1 for axis in outer}
    corner = {a: k.parallel(a.name, a.extent // length) * length for a, length in lengths.items()}
    at = k.parallel(last.name, last.extent // lanes) * lanes
    for offset in range(patch):
        cell = stage.at({a: start + offset * (lengths[a] > 1) for a, start in corner.items()})
        result = (
            reduce_alone(k, cell.reduction, last, at, lanes, target) if cell.reduction else None
        )
        finish_run(k, cell, result, last, at, lanes)
    return k.finish("window" if stage.reduction else "map", stage.origins)


def _patch_length(stage: Stage, lanes: int, target: Target) -> int:
    """How many positions along the last axis but one a work item takes."""
    if not stage.reduction or len(stage.axes) < 2:
        return 1
    terms, axis = stage.reduction.axes, stage.axes[-2]
    if not is_static(index.extent for index in terms) or count_of(terms) > _MOST_SHARED_TERMS:
        return 1
    if not any(axis in load.indexes for load in v.loads_in(*stage.reduction.factors)):
        return 1
    most = count_of(stage.axes) // lanes // target.threads
    patches = [_Patch(length) for length in _LENGTHS if axis.extent % length == 0]
    default = next(patch for patch in patches if patch.length <= max(1, min(most, 4)))
    return target.choose("patch", default, patches.__contains__, patches.copy).length
