"""The `numpy` engine: an interpreter that defines Tile's meaning and runs anywhere."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.numpy.loops import run_scan
from onnx_plaidml.engines.numpy.statements import Interpreter
from onnx_plaidml.engines.protocol import Candidate, Device, Progress
from onnx_plaidml.tile import Program
from onnx_plaidml.tile.precision import in_float32

__all__ = ["Interpreter", "NumpyEngine", "candidates", "run_scan"]


@dataclass(frozen=True, eq=False)
class NumpyExecutable:
    program: Program
    kernel_count: int = 0
    host_origins: Collection[Any] = ()

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        return [np.array(out, order="C") for out in Interpreter(sizes).run(self.program, inputs)]


class NumpyEngine:
    device = Device("numpy", "numpy", "CPU", "the NumPy interpreter (slow, needs no driver)")
    takes_small_sizes = True
    runs_loops = True
    decodes_weights = False

    def supports(self, dtype: DType) -> bool:
        return True

    def compile(self, program: Program, progress: Progress | None = None) -> NumpyExecutable:
        return NumpyExecutable(in_float32(program))

    def problem(self) -> None:
        return None

    def open(self) -> "NumpyEngine":
        return self


def candidates() -> list[Candidate]:
    return [NumpyEngine()]
