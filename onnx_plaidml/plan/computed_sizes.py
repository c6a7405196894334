"""Conditions and derived sizes that take a small Tile program to work out."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.tile import Program


def result_of(program: Program, sizes: Mapping[str, int]) -> Array:
    """The program has no inputs, and one output."""
    return Interpreter(sizes).run(program, [])[0]


@dataclass(frozen=True, eq=False)
class Integers:
    program: Program

    def __call__(self, sizes: Mapping[str, int]) -> list[int]:
        return list(map(int, result_of(self.program, sizes).flat))


@dataclass(frozen=True, eq=False)
class AreWhole:
    program: Program

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return all(float(number).is_integer() for number in result_of(self.program, sizes).flat)


@dataclass(frozen=True, eq=False)
class StayTheSame:
    program: Program
    contents: Array

    def holds(self, sizes: Mapping[str, int]) -> bool:
        found = result_of(self.program, sizes)
        return found.shape == self.contents.shape and found.tobytes() == self.contents.tobytes()
