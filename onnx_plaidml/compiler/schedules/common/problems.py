"""Problems: the parts of a program that are scheduled, and tuned, each by itself."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import Attention, Stage
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.common.row_groups import RowGroup
from onnx_plaidml.tile import Index, product
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.sizes import estimate, may_be_small


@dataclass(frozen=True, eq=False)
class Problem:
    step: Stage | RowGroup | Attention
    outputs: tuple[Buffer, ...]
    """What it writes that something else needs."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (self.step,) if isinstance(self.step, Stage) else self.step.stages

    @property
    def inputs(self) -> list[Buffer]:
        """What it reads that is neither constant nor its own work."""
        read = set().union(*(stage.buffers_read for stage in self.stages))
        return [b for b in read - {stage.buffer for stage in self.stages} if not b.contents]

    @property
    def work(self) -> int:
        return sum(estimate(product(i.extent for i in _indexes(s))) for s in self.stages)

    @property
    def has_sizes_from_data(self) -> bool:
        return any(may_be_small(i.extent) for stage in self.stages for i in _indexes(stage))

    @functools.cached_property
    def key(self) -> str:
        """Equal for layers of one shape, whatever their model, weights and activation."""
        return hashlib.sha256(repr([*map(_outline, self.stages)]).encode()).hexdigest()[:16]

    @property
    def description(self) -> str:
        def shape(indexes: tuple[Index, ...]) -> str:
            return "x".join(str(estimate(index.extent)) for index in indexes) or "1"

        parts = (
            shape(s.axes) + (f" over {shape(s.reduction.axes)}" if s.reduction else "")
            for s in self.stages
        )
        return f"{dtypes.name_of(self.stages[-1].buffer.dtype)} {', '.join(parts)}"


def _indexes(stage: Stage) -> tuple[Index, ...]:
    return (*stage.axes, *(stage.reduction.axes if stage.reduction else ()))


def _outline(stage: Stage) -> Any:
    """The loops, and how the main reads move with each."""
    indexes = _indexes(stage)
    reads = []
    for load in v.loads_in(*(stage.reduction.factors if stage.reduction else [stage.value])):
        steps = (coefficient(load.address, index) for index in indexes)
        strides = [None if step is None else estimate(step) for step in steps]
        reads.append((load.dtype.name, bool(load.buffer.contents), strides))
    extents = [estimate(index.extent) for index in indexes]
    return stage.buffer.dtype.name, len(stage.axes), extents, reads
