"""Stages: what each kernel computes, as a formula for one cell, with no loop order yet."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Aggregate, Index, Size, integers
from onnx_plaidml.tile.algebra import recombined


@dataclass(frozen=True)
class Reduction:
    """The aggregate, over all values of `axes`, of one factor or the product of two."""

    aggregate: Aggregate
    axes: tuple[Index, ...]
    factors: tuple[Value, ...]
    is_sensitive: bool = False
    """Whether a result that a direct sum gives exactly must stay exact."""
    may_round_data: bool = False
    """As a Contraction has it."""

    @property
    def dtype(self) -> DType:
        return dtypes.widened(self.factors[0].dtype)

    @property
    def identity(self) -> Value:
        return v.literal(self.aggregate.identity(self.dtype), self.dtype)

    @property
    def result(self) -> Value:
        """Stands for the aggregate in the stage's value."""
        return v.Variable("result", self.factors[0].dtype, 1)

    def step(self, accumulator: Value, factors: Sequence[Value]) -> Value:
        """The accumulator after one more term."""
        if len(factors) == 1:
            return v.call(self.aggregate.function, factors[0], accumulator)
        if dtypes.is_float(self.dtype):
            return v.MultiplyAdd(factors[0], factors[1], accumulator)
        return factors[0] * factors[1] + accumulator


@dataclass(frozen=True)
class Stage:
    """`buffer[address] = value` for all values of `axes`, none of which has extent 1."""

    origins: tuple[Any, ...]
    axes: tuple[Index, ...]
    buffer: Buffer
    address: Size
    value: Value
    reduction: Reduction | None = None

    @property
    def values(self) -> tuple[Value, ...]:
        return (self.value, *(self.reduction.factors if self.reduction else ()))

    @functools.cached_property
    def loads(self) -> Sequence[v.Load]:
        return v.loads_in(*self.values)

    @functools.cached_property
    def tables(self) -> frozenset[Buffer]:
        """The buffers that positions are looked up in."""
        sizes = [
            self.address,
            *(size for value in v.subvalues(*self.values) for size in value.sizes),
        ]
        loads = v.loads_in(*(atom.value for size in sizes for atom in v.lookups_in(size)))
        return frozenset(load.buffer for load in loads)

    @functools.cached_property
    def buffers_read(self) -> frozenset[Buffer]:
        return self.tables.union(load.buffer for load in self.loads)

    @property
    def multiplications(self) -> Size:
        if not self.reduction or len(self.reduction.factors) < 2:
            return 0
        return integers.product(axis.extent for axis in (*self.axes, *self.reduction.axes))

    def with_values(self, change: Callable[[Value], Value]) -> Self:
        value, old = change(self.value), self.reduction
        new = old and dataclasses.replace(old, factors=tuple(map(change, old.factors)))
        if old and new and old.result is not new.result:  # 16-bit factors have become float32
            value = v.replace(value, {old.result: new.result})
        return dataclasses.replace(self, value=value, reduction=new)

    def with_loads(self, change: Callable[[v.Load], Value]) -> Self:
        """This leaves the loads from `tables` as they are."""
        changes: dict[Value, Value] = {load: change(load) for load in self.loads}
        return self.with_values(lambda value: v.replace(value, changes))

    def finishing_at(self, positions: Mapping[Index, Size]) -> Self:
        """Like `at`, for a schedule that has the reduction's result already."""
        finishing = dataclasses.replace(self, reduction=None).at(positions)
        return dataclasses.replace(finishing, reduction=self.reduction)

    def at(self, positions: Mapping[Index, Size]) -> Self:
        """The stage with indexes replaced, less the axes that are thereby fixed."""
        positions = integers.Substitution.of(positions)
        reduction = self.reduction and dataclasses.replace(
            self.reduction,
            axes=tuple(axis for axis in self.reduction.axes if axis not in positions),
            factors=tuple(v.substitute(factor, positions) for factor in self.reduction.factors),
        )
        return dataclasses.replace(
            self,
            axes=tuple(axis for axis in self.axes if axis not in positions),
            address=recombined(integers.substitute(self.address, positions)),
            value=v.substitute(self.value, positions),
            reduction=reduction,
        )


@dataclass(frozen=True)
class OrderedStage:
    """A stage whose cells must be visited in row-major order along the axes in `ordered`.

    With a reduction, each cell gets the running aggregate along those axes.
    """

    stage: Stage
    ordered: tuple[Index, ...]


@dataclass(frozen=True)
class Scattering(OrderedStage):
    """A scatter, with its parts named, so that a schedule can do without the order."""

    update: Value
    aggregate: Aggregate | None
    """What combines an update with its cell. Without one, the last update stays."""
    slot: Size
    """Two updates meet if they agree in this, and in the axes that are not ordered."""
    slots: Size


@dataclass(frozen=True)
class Ranking:
    """For each value of the stage's other axes, the best positions `along` its value.

    The position of rank `place` goes to the stage's address.
    """

    stage: Stage
    along: Index
    place: Index
    largest: bool


@dataclass(frozen=True)
class Repeat:
    """Steps that run once for each value of `step`, which the host counts."""

    step: Index
    body: Sequence[Any]
    limit: Buffer | None
    """One int64, which the body may lower. A trip is made only while `step * stride` is below."""
    stride: int = 1

    def with_body(self, body: Iterable[Any]) -> Repeat:
        return dataclasses.replace(self, body=list(body))


@dataclass(frozen=True)
class Attention:
    """Two products with a softmax between them. The variables below stand for its results.

    Each row gives each key a `score`, and the key's weight is the `power` of its gap to the row's
    top score. The sums may therefore be taken block by block, and shrunk when the top rises.
    """

    batch: tuple[Index, ...]
    row: Index
    """The queries that share their keys and values. Any of these four may have extent 1."""
    key: Index
    channel: Index
    column: Index
    queries: Value
    keys: Value
    values: Value
    score: Value
    """In terms of PRODUCT, the sum over the channels of `queries * keys`."""
    power: Value
    """The exponential of GAP, or 0 if that is NaN or not above LEAST_GAP."""
    result: Stage
    """For the batch, the row and the column, in terms of TOP, TOTAL and MIXED."""
    own_key: Size
    """A key that the row is likely to see, whatever its mask."""

    @property
    def origins(self) -> tuple[Any, ...]:
        return self.result.origins

    @functools.cached_property
    def stages(self) -> tuple[Stage, Stage]:
        """The two products. They say what is read, written and multiplied, and cannot be run."""
        axes = (*self.batch, self.row, self.key)
        scoring = Reduction(Aggregate.SUM, (self.channel,), (self.queries, self.keys))
        mixing = Reduction(Aggregate.SUM, (self.key,), (self.power, self.values))
        return (
            dataclasses.replace(self.result, axes=axes, value=self.score, reduction=scoring),
            dataclasses.replace(self.result, reduction=mixing),
        )

    def with_values(self, change: Callable[[Value], Value]) -> Self:
        return dataclasses.replace(
            self,
            queries=change(self.queries),
            keys=change(self.keys),
            values=change(self.values),
            score=change(self.score),
            result=self.result.with_values(change),
        )


PRODUCT, GAP = (v.Variable(name, dtypes.FLOAT32, 1) for name in ("product", "gap"))
TOP, TOTAL, MIXED = (v.Variable(name, dtypes.FLOAT32, 1) for name in ("top", "total", "mixed"))
"""A row's greatest score, the sum of its weights, and the sum of its weights times the values."""
LEAST_GAP = -86.0
"""Smaller weights would soon be subnormal, which is slow."""
LEAST_TOP = -3.4028234663852886e38
"""Gaps are measured from here if the top is -inf, so that a row with no key has no weights."""

Step: TypeAlias = Stage | OrderedStage | Ranking | Repeat | Attention


def stages_in(steps: Sequence[Step]) -> Iterator[Stage]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from stages_in(step.body)
        elif isinstance(step, Attention):
            yield from step.stages
        else:
            yield step if isinstance(step, Stage) else step.stage
