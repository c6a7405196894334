"""What the schedules know about a device. Generating source needs nothing more."""

from dataclasses import dataclass

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Size


@dataclass(frozen=True)
class Target:
    is_cpu: bool
    """A CPU runs a few long work items with explicit vectors; a GPU runs very many short ones."""
    vector_width: int
    """float32 lanes in a vector."""
    registers: int
    """Vector registers that one work item can use."""
    cores: int
    group_size: int = 1
    """Work items in a work-group."""
    cache_bytes: int = 512 * 1024
    """The cache that one core has to itself."""
    winograd: bool = True
    """Whether 3x3 convolutions may use Winograd's transform."""

    def lanes(self, dtype: DType, extent: Size | None = None) -> int:
        """The vector width for a type, narrowed to fit an axis of `extent` if that is fixed."""
        lanes = max(1, self.vector_width * 4 // max(4, dtypes.widened(dtype).itemsize))
        while isinstance(extent, int) and lanes > max(1, extent):
            lanes //= 2
        return lanes


def cpu_target(vector_width: int, cores: int, cache_bytes: int = 512 * 1024) -> Target:
    # AVX and AVX2 have 16 vector registers; AVX-512 and 64-bit Arm have 32.
    return Target(True, vector_width, 16 if vector_width == 8 else 32, cores, 1, cache_bytes)


def gpu_target(cores: int = 32, max_group_size: int = 64) -> Target:
    return Target(False, 4, 12, cores, min(64, max_group_size))
