"""What the compiler gives an engine. It is plain data, with no link to a model or a device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_plaidml.compiler.ir.expressions import Evaluator, Expression
from onnx_plaidml.compiler.ir.recipes import Recipe
from onnx_plaidml.dtypes import DType


class Origin(NamedTuple):
    """The names of a node that a kernel computes."""

    name: str
    operator: str
    description: str
    """As an error message has it."""

    @staticmethod
    def of(node: Any) -> Origin:
        return Origin(getattr(node, "name", ""), getattr(node, "operator", ""), str(node))


class GlobalBuffer(NamedTuple):
    """A buffer in device memory. Launches refer to it by its position in the module."""

    dtype: DType
    bytes: Expression
    likely_bytes: int
    contents: Recipe | None


class Cache(NamedTuple):
    """The positions of an input that is given up, and of the output that shares its buffer."""

    input: int
    output: int
    axis: int | None
    """The axis that grows, if any. The buffer has spare rows along it."""


class Guard(NamedTuple):
    """An answer about sizes that the kernels rely on."""

    size: Expression
    relation: str
    """How the size compares with 0: '>=' or '=='."""
    answer: bool

    def holds(self, value_of: Evaluator) -> bool:
        value = value_of(self.size)
        return (value >= 0 if self.relation == ">=" else value == 0) == self.answer


@dataclass(frozen=True, eq=False)
class Launch:
    name: str
    """The kernel's."""
    schedule: str
    origins: tuple[Origin, ...]
    items: Expression
    buffers: tuple[int, ...]
    sizes: tuple[Expression, ...]
    """The integer arguments, which follow the buffers. A counter is one all by itself."""
    has_long_indexes: bool
    multiplications: Expression
    group_size: int | None
    """None if any size will do."""
    cycles: Expression | None = None
    """A rough time on one core, so that a short launch need not be shared out."""


@dataclass(frozen=True)
class Repetition:
    """Steps that run `trips` times."""

    counter: str
    trips: Expression
    body: Sequence[Launch | Repetition]
    limit: int | None = None
    """A buffer with one int64, which the body may lower. Once the counter times `stride` has
    reached it, the body's kernels do nothing, so the host need not notice at once."""
    stride: int = 1


@dataclass(frozen=True)
class Module:
    header: str
    """The definitions that any of the kernels may need."""
    kernels: Mapping[str, str]
    """Each one's source, by name."""
    buffers: Sequence[GlobalBuffer]
    steps: Sequence[Launch | Repetition]
    inputs: Sequence[int]
    outputs: Sequence[tuple[int, tuple[Expression, ...]]]
    """Buffers, with their shapes."""
    examples: Mapping[str, int]
    """Named dimensions that the module is right for."""
    group_size: int
    """For the launches that leave it open. Their work items are rounded up to whole groups."""
    guards: tuple[Guard, ...] = ()
    """What generating took for granted, beyond what the program itself does."""
    caches: tuple[Cache, ...] = ()

    @property
    def source(self) -> str:
        return self.source_of(list(self.kernels))

    def source_of(self, names: Sequence[str]) -> str:
        """A program of some of the kernels."""
        return "\n".join([self.header, *map(self.kernels.__getitem__, names)])

    @property
    def launches(self) -> list[Launch]:
        return list(launches_in(self.steps))

    @property
    def counters(self) -> set[str]:
        return {loop.counter for loop in _loops_in(self.steps)}

    @property
    def limits(self) -> set[int]:
        """The buffers that the host reads to see whether a loop has ended."""
        return {loop.limit for loop in _loops_in(self.steps) if loop.limit is not None}


def launches_in(steps: Sequence[Launch | Repetition]) -> Iterator[Launch]:
    for step in steps:
        yield from launches_in(step.body) if isinstance(step, Repetition) else (step,)


def _loops_in(steps: Sequence[Launch | Repetition]) -> Iterator[Repetition]:
    for step in steps:
        if isinstance(step, Repetition):
            yield from (step, *_loops_in(step.body))
