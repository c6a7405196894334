"""What the schedules know about a device. Generating source needs nothing more."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.choices import Choices, Chooser, T
from onnx_plaidml.compiler.fast_paths import FastPath, MatrixUnit, Shuffle
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Size


@dataclass(frozen=True)
class Options:
    """What the user allows."""

    winograd: bool = True
    """Whether 3x3 convolutions may use Winograd's transform."""
    stores_half: bool = False
    """Whether the float32 operands of products may be kept as float16."""
    half_arithmetic: bool = True
    tf32: bool = False
    """Whether the float32 operands of products may be rounded to TF32."""


@dataclass(frozen=True)
class Rewrites:
    """The changes to a program that suit a device. The modules of `lower` explain them."""

    wide_floats: bool = False
    inline_functions: bool = False
    rounds_vectors: bool = False
    """Whether floor, ceil and rint are instructions, so that they need no inline forms."""
    dot_operand: DType = dtypes.INT8
    """The type of bytes that it multiplies by signed ones."""
    largest_byte_product: float = 0
    """Up to products of this size, it multiplies bytes without widening them first."""


@dataclass(frozen=True)
class Target:
    """The hardware, and then what users and the tuner have chosen."""

    is_cpu: bool
    """A CPU runs a few long work items with explicit vectors; a GPU runs very many short ones."""
    vector_width: int
    """float32 lanes in a vector."""
    registers: int
    """Vector registers that one work item can use."""
    cores: int
    group_size: int = 1
    """Work items in a work-group, where they do not cooperate."""
    cache_bytes: int = 512 * 1024
    """The cache that one core has to itself."""
    max_group_size: int = 1
    local_bytes: int = 0
    """The local memory that one work-group may use."""
    largest_buffer: int = 2**30
    """The bytes in one allocation."""
    has_half_arithmetic: bool = False
    has_long_indexes: bool = False
    """Whether 64-bit positions are free. If not, only huge tensors get them."""
    has_spaced_loads: bool = False
    """Whether its printer can load a vector from cells that lie near each other, under a mask."""
    rewrites: Rewrites = Rewrites()
    fast_paths: tuple[FastPath, ...] = ()

    options: Options = Options()
    tuned: Mapping[str, Choices] = field(default_factory=dict, compare=False)
    """What the tuner chose, by the key of each problem."""
    chooser: Chooser | None = None
    """Set while a problem is scheduled that has been tuned, or is being tuned."""

    def choose(
        self,
        name: str,
        default: T,
        is_valid: Callable[[T], bool],
        rivals: Callable[[], Iterable[T]] = tuple,
    ) -> T:
        """Parameters that the tuner may replace: a dataclass of whole numbers and flags.

        It tries the `rivals`, and small changes of each field. All valid ones must be right.
        """
        return self.chooser.pick(name, default, is_valid, rivals) if self.chooser else default

    @property
    def computes_in_half(self) -> bool:
        return self.has_half_arithmetic and self.options.half_arithmetic

    @property
    def matrix_units(self) -> list[MatrixUnit]:
        return [path for path in self.fast_paths if isinstance(path, MatrixUnit)]

    @property
    def shuffle(self) -> Shuffle | None:
        return next((path for path in self.fast_paths if isinstance(path, Shuffle)), None)

    @property
    def threads(self) -> int:
        """About how many work items keep a GPU busy."""
        return self.cores * 1024

    def lanes(self, dtype: DType, extent: Size | None = None) -> int:
        """The vector width for a type, narrowed to fit an axis of `extent` if that is fixed."""
        lanes = max(1, self.vector_width * 4 // max(4, dtypes.widened(dtype).itemsize))
        while isinstance(extent, int) and lanes > max(1, extent):
            lanes //= 2
        return lanes


def cpu_target(vector_width: int, cores: int, cache_bytes: int = 512 * 1024) -> Target:
    # AVX and AVX2 have 16 vector registers; AVX-512 and 64-bit Arm have 32.
    registers = 16 if vector_width == 8 else 32
    rewrites = Rewrites(wide_floats=True, inline_functions=True, dot_operand=dtypes.UINT8)
    return Target(
        True,
        vector_width,
        registers,
        cores,
        1,
        cache_bytes,
        has_long_indexes=True,
        rewrites=rewrites,
    )


def gpu_target(cores: int = 32, max_group_size: int = 256) -> Target:
    """A discrete card. Larger work-groups or more local memory would leave fewer in each core."""
    most = min(256, 1 << max_group_size.bit_length() - 1)
    return Target(False, 4, 16, cores, min(128, most), max_group_size=most, local_bytes=32768)


def modest(target: Target) -> Target:
    """The same GPU, asked for so little that any driver should launch its kernels."""
    most = min(32, target.max_group_size)
    return replace(
        target,
        registers=4,
        group_size=most,
        max_group_size=most,
        local_bytes=min(4096, target.local_bytes),
        has_half_arithmetic=False,
        fast_paths=(),
    )
