"""What a program takes for granted about its named dimensions, as records that can be stored."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from onnx_plaidml.tile.integers import Poly, Shape, Size, evaluate

_RELATIONS = {">=": operator.ge, "==": operator.eq}


class Condition(Protocol):
    def holds(self, sizes: dict[str, int]) -> bool:
        """It may take earlier conditions for granted, and may add derived sizes."""


class Computation(Protocol):
    """Integers that follow from the named dimensions, but by no formula."""

    def __call__(self, sizes: Mapping[str, int]) -> Sequence[int]: ...


class Guard(NamedTuple):
    """The answer to a question about a size, which a program relies on."""

    size: Poly
    relation: str
    """How the size compares with 0: '>=' or '=='."""
    answer: bool

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return _RELATIONS[self.relation](evaluate(self.size, sizes), 0) == self.answer


@dataclass(frozen=True)
class Derivation:
    """A computation gives `results`, and so defines the dimensions that are `added`."""

    compute: Computation
    results: Shape
    added: tuple[tuple[str, int, int], ...] = ()
    """For each, its name, its position among the results and its sign there."""
    lowest: int = 0

    def holds(self, sizes: dict[str, int]) -> bool:
        values = list(self.compute(sizes))
        for name, position, sign in self.added:
            sizes[name] = values[position] * sign
            if sizes[name] < self.lowest:
                return False
        return values == [evaluate(size, sizes) for size in self.results]


@dataclass(frozen=True)
class Scaled:
    """`size * (numerator / denominator)` in float32, then plus `offset` and rounded down."""

    size: Size
    numerator: Size
    denominator: Size
    offset: float = 0

    @property
    def operands(self) -> Shape:
        return self.size, self.numerator, self.denominator

    def __call__(self, sizes: Mapping[str, int]) -> list[int]:
        size, numerator, denominator = (evaluate(operand, sizes) for operand in self.operands)
        scale = np.float32(float(np.float32(numerator)) / _as_float32(denominator))
        return [math.floor(float(scale * np.float32(size)) + self.offset)]


def _as_float32(number: int) -> float:
    """A power of two is exact, also past the type's range."""
    return float(number if number.bit_count() == 1 else np.float32(number))
