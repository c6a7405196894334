"""Instructions that only some GPUs have, as data. The `opencl` engine spells each in two ways.

A sub-group is `lanes` consecutive work items, which carry out such an instruction together.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from onnx_plaidml.dtypes import FLOAT16, FLOAT32, INT8, INT32, DType
from onnx_plaidml.tile import Size


class Digit(NamedTuple):
    """A digit of a lane's or a register's number, and how far each of its steps moves."""

    base: int
    down: int = 0
    along: int = 0


@dataclass(frozen=True)
class Layout:
    """Which cell of a matrix is in each register of each lane. The lowest digits come first.

    Lanes that differ only in a digit that moves nowhere hold copies.
    """

    lane: tuple[Digit, ...]
    register: tuple[Digit, ...]

    @functools.cached_property
    def registers(self) -> int:
        return math.prod(digit.base for digit in self.register)

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        last = self.cell(math.prod(digit.base for digit in self.lane) - 1, self.registers - 1)
        return int(last[0]) + 1, int(last[1]) + 1

    @property
    def neighbours(self) -> int:
        """How many registers in a row hold cells that lie side by side."""
        return self.register[0].base if self.register[0][1:] == (0, 1) else 1

    def cell(self, lane: Size, register: Size) -> tuple[Size, Size]:
        (a, b), (c, d) = _moved(self.lane, lane), _moved(self.register, register)
        return a + c, b + d


def _moved(digits: Sequence[Digit], number: Size) -> tuple[Size, Size]:
    down: Size = 0
    along: Size = 0
    for digit in digits:
        number, steps = number // digit.base, number % digit.base
        down, along = down + steps * digit.down, along + steps * digit.along
    return down, along


@dataclass(frozen=True)
class MatrixUnit:
    """`sums += left * transposed(right)`. The factors are counted in words of 32 bits."""

    name: str
    operand: DType
    """A float32 operand is cut to TF32, which has 10 bits after the point."""
    accumulator: DType
    left: Layout
    right: Layout
    sums: Layout
    cycles: int
    """About how long one core takes for the instruction."""
    loads_matrices: bool = False
    """Whether the factors can be loaded as four matrices of 8 lines by 4 words."""
    copies_asynchronously: bool = False
    passes: int = 1
    """With 3, float32 factors are split in two, and the smallest of the products is left out."""
    lanes: int = 32
    chains: bool = False
    """Whether a lane's sums can be its left factor in the next product, as attention needs."""

    @property
    def terms_in_a_word(self) -> int:
        return 4 // self.operand.itemsize

    @property
    def words(self) -> int:
        return self.left.shape[1]


@dataclass(frozen=True)
class Shuffle:
    """Each lane gets a word from the lane whose number differs from its own in given bits."""

    name: str
    lanes: int


FastPath: TypeAlias = MatrixUnit | Shuffle

# "Matrix Fragments for mma.m16n8k16", and for m16n8k8 and m16n8k32, in NVIDIA's PTX manual.
_QUADS = Digit(4, along=1), Digit(8, down=1)
NVIDIA_FLOAT16 = MatrixUnit(
    "NVIDIA float16 matrices",
    FLOAT16,
    FLOAT32,
    left=Layout(_QUADS, (Digit(2, down=8), Digit(2, along=4))),
    right=Layout(_QUADS, (Digit(2, along=4),)),
    sums=Layout((Digit(4, along=2), Digit(8, down=1)), (Digit(2, along=1), Digit(2, down=8))),
    cycles=2,
    loads_matrices=True,
    copies_asynchronously=True,
    chains=True,
)
NVIDIA_INT8 = dataclasses.replace(
    NVIDIA_FLOAT16, name="NVIDIA int8 matrices", operand=INT8, accumulator=INT32, chains=False
)
NVIDIA_TF32 = dataclasses.replace(NVIDIA_FLOAT16, name="NVIDIA TF32 matrices", operand=FLOAT32)
NVIDIA_FLOAT32 = dataclasses.replace(NVIDIA_TF32, name="NVIDIA float32 matrices", passes=3)

# RDNA 3's V_WMMA_F32_16X16X16_F16, in a wave of 32.
_LINES = Layout((Digit(16, down=1), Digit(2)), (Digit(8, along=1),))
AMD_FLOAT16 = MatrixUnit(
    "AMD float16 matrices",
    FLOAT16,
    FLOAT32,
    left=_LINES,
    right=_LINES,
    sums=Layout((Digit(16, along=1), Digit(2, down=1)), (Digit(8, down=2),)),
    cycles=8,
)

NVIDIA_SHUFFLE = Shuffle("NVIDIA sub-groups", 32)
AMD_SHUFFLE = Shuffle("AMD sub-groups", 32)
INTEL_SHUFFLE = Shuffle("Intel sub-groups", 16)
KHRONOS_SHUFFLE = Shuffle("Khronos sub-groups", 16)
