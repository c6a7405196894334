"""Processors other than the one that the tests run on."""

import pytest

from onnx_plaidml.engines import choice
from onnx_plaidml.engines.native.processor import Processor

_SSE2 = frozenset({"sse", "sse2"})
_AVX = _SSE2 | {"sse4.2", "avx"}
_AVX2 = _AVX | {"avx2", "fma", "f16c"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
X86_LEVELS = {"SSE2": _SSE2, "AVX": _AVX, "AVX2": _AVX2, "AVX-512": _AVX512}
VNNI = {"AVX-VNNI": _AVX2 | {"avxvnni"}, "AVX-512 VNNI": _AVX512 | {"avx512vnni"}}

LINUX_ON_ARM = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset())
ARM_WITH_DOT_PRODUCTS = Processor(LINUX_ON_ARM.triple, "neoverse-n1", frozenset({"dotprod"}))
FOREIGN = {
    "Linux on Arm": LINUX_ON_ARM,
    "macOS on Arm": Processor("arm64-apple-darwin", "apple-m1", frozenset()),
    "macOS on x86": Processor("x86_64-apple-darwin", "skylake", _AVX2),
    "Windows on x86": Processor("x86_64-pc-windows-msvc-elf", "znver3", _AVX2),
    "Windows on Arm": Processor("aarch64-pc-windows-msvc", "generic", frozenset()),
}


def engine_at(level):
    """An engine whose code uses no more of this processor than that level of x86."""
    from onnx_plaidml.engines.native import jit
    from onnx_plaidml.engines.native.engine import NativeEngine

    host, features = jit.host(), X86_LEVELS[level]
    if not (host.is_x86 and features <= host.features):
        pytest.skip(f"this processor lacks {level}")
    device = choice.open_engine(None, "native").device
    return NativeEngine(device, Processor(host.triple, "x86-64", features))
