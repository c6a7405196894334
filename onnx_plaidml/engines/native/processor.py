"""The processor that code is for, and what the schedules make of it."""

import dataclasses
import math
from dataclasses import dataclass

from onnx_plaidml.compiler.target import Target, cpu_target
from onnx_plaidml.dtypes import INT8, UINT8

_CORES_PLANNED_FOR = 4
"""Kernels must not depend on the thread count. The schedules make several work items for each of
these cores even in a small layer, and far more in a large one."""


@dataclass(frozen=True)
class Processor:
    """In LLVM's terms. Cached code is keyed by all of this."""

    triple: str
    name: str
    features: frozenset[str]
    cache_bytes: int = 512 * 1024
    """The cache that one core has to itself."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or "f16c" in self.features

    @property
    def has_dot_products(self) -> bool:
        """Whether one instruction multiplies four pairs of bytes, and adds them to an int32."""
        if self.is_arm:
            return "dotprod" in self.features
        is_wide = {"avx512vnni", "avx512vl"} <= self.features
        return is_wide or ("avxvnni" in self.features and self.vector_width == 8)

    @property
    def largest_byte_product(self) -> float:
        """Older x86 processors add two products at a time in 16 bits, and saturate."""
        if self.has_dot_products:
            return math.inf
        return 2**14 - 1 if self.features & {"ssse3", "avx"} else 0

    @property
    def vector_width(self) -> int:
        return 16 if "avx512bw" in self.features else 8 if "avx" in self.features else 4

    @property
    def description(self) -> str:
        sets = {"avx512bw": "AVX-512", "avx2": "AVX2", "avx": "AVX"}
        widest = (name for feature, name in sets.items() if feature in self.features)
        return f"{self.name}, {next(widest, 'SSE2' if self.is_x86 else 'Neon')}"

    @property
    def target(self) -> Target:
        target = cpu_target(self.vector_width, _CORES_PLANNED_FOR, self.cache_bytes)
        rewrites = dataclasses.replace(
            target.rewrites,
            rounds_vectors=self.is_arm or "avx" in self.features,
            dot_operand=INT8 if self.is_arm else UINT8,
            largest_byte_product=self.largest_byte_product,
        )
        target = dataclasses.replace(target, rewrites=rewrites, has_spaced_loads=True)
        if self.is_arm:
            return target
        registers = 32 if self.vector_width == 16 else 16
        # Without a fused multiply-add, each product needs a register of its own.
        return dataclasses.replace(target, registers=registers - ("fma" not in self.features))
