"""Share a long reduction among several work-groups, when it has too few cells to fill a GPU."""

import dataclasses

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.gpu.access import count_of
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, product
from onnx_plaidml.tile.sizes import ravel


def most_splits(stage: Stage, target: Target) -> int:
    """The partial results must fit in one allocation."""
    assert stage.reduction
    return max(1, target.largest_buffer // (count_of(stage.axes) * stage.reduction.dtype.itemsize))


def split(k: KernelBuilder, stage: Stage, splits: int) -> tuple[Size, Stage, list[Stage]]:
    """Which share of the terms a work-group takes, where its results go, and what remains to do.

    A second stage joins the partial results in a fixed order, so that runs are repeatable.
    """
    if splits == 1:
        return 0, stage, []
    assert stage.reduction
    share, every_share = k.parallel("share", splits), Index("share", splits)
    shape = [splits, *(axis.extent for axis in stage.axes)]
    partials = Buffer(stage.reduction.dtype, product(shape))
    address = ravel([share, *stage.axes], shape)
    first = dataclasses.replace(
        stage, buffer=partials, address=address, value=stage.reduction.result
    )
    partial = v.load(partials, ravel([every_share, *stage.axes], shape))
    joining = Reduction(stage.reduction.aggregate, (every_share,), (partial,))
    value = v.replace(stage.value, {stage.reduction.result: joining.result})
    return share, first, [dataclasses.replace(stage, value=value, reduction=joining)]
