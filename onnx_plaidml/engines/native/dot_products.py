"""Dot products of bytes, in each processor's instructions."""

import functools
from collections.abc import Callable, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import INT8, INT32, UINT8, DType
from onnx_plaidml.engines.native.instructions import Instructions, Named
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.native.spelling import with_lanes

_PAIRS_OF_INT16 = {
    4: ("sse2", "sse2.pmadd.wd"),
    8: ("avx2", "avx2.pmadd.wd"),
    16: ("avx512bw", "avx512.pmaddw.d.512"),
}
_PAIRS_OF_BYTES = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_LARGEST_INT16 = 2**15 - 1


class DotProducts:
    """The operands are the names of the total, and then of the cells."""

    def __init__(
        self,
        value: v.DotProduct,
        processor: Processor,
        spell: Instructions,
        emit: Callable[[str], str],
    ) -> None:
        self._value, self._dot, self._lanes = value, value.dot, value.lanes
        self._processor, self._spell, self._emit = processor, spell, emit
        self._words, self._halves, self._bytes = (
            with_lanes(f"i{32 // count}", count * value.lanes) for count in (1, 2, 4)
        )

    def instructions(self, operands: Sequence[str]) -> str | None:
        """None if the processor has none for these types, or for vectors of this width."""
        total, processor, dot = operands[0], self._processor, self._dot
        pairs = list(zip(operands[1::2], operands[2::2], strict=True))
        if processor.is_arm:
            fits = processor.has_dot_products and self._lanes == 4 and dot.left == dot.right == INT8
            return functools.reduce(self._on_arm, pairs, total) if fits else None
        if _PAIRS_OF_INT16.get(self._lanes, ("",))[0] not in processor.features:
            return None
        if dot.left == dot.right or dot.largest > processor.largest_byte_product:
            return functools.reduce(self._widened, pairs, total)
        if dot.right == UINT8:
            pairs = [(b, a) for a, b in pairs]
        if processor.has_dot_products:
            return functools.reduce(self._with_vnni, pairs, total)
        most = _LARGEST_INT16 // (2 * max(1, dot.largest))
        runs = (pairs[start : start + most] for start in range(0, len(pairs), most))
        return functools.reduce(self._add, map(self._through_int16, runs), total)

    def formula(self, operands: Sequence[str]) -> Value:
        total, *cells = (Named(name, INT32, self._lanes) for name in operands)
        result: Value = total
        for a, b in zip(cells[::2], cells[1::2], strict=True):
            for n in range(4):
                result += _term(a, self._dot.left, n) * _term(b, self._dot.right, n)
        return result

    def _add(self, a: str, b: str, kind: str = "") -> str:
        return self._emit(f"add {kind or self._words} {a}, {b}")

    def _call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        return self._emit(self._spell.invocation(result, f"llvm.{name}", arguments))

    def _widened(self, total: str, pair: tuple[str, str]) -> str:
        """The even bytes as int16, and then the odd ones."""
        halves = map(self._as_halves, pair, (self._dot.left, self._dot.right))
        for a, b in zip(*halves, strict=True):
            total = self._add(total, self._in_pairs(a, b))
        return total

    def _as_halves(self, cells: str, term: DType) -> tuple[str, str]:
        kind, shift = self._halves, "lshr" if term == UINT8 else "ashr"
        odd = self._emit(f"bitcast {self._words} {cells} to {kind}")
        even = self._emit(f"shl {kind} {odd}, splat (i16 8)")
        even, odd = (self._emit(f"{shift} {kind} {x}, splat (i16 8)") for x in (even, odd))
        return even, odd

    def _as_bytes(self, cells: str) -> tuple[str, str]:
        return self._bytes, self._emit(f"bitcast {self._words} {cells} to {self._bytes}")

    def _in_pairs(self, a: str, b: str) -> str:
        name = f"x86.{_PAIRS_OF_INT16[self._lanes][1]}"
        return self._call(self._words, name, (self._halves, a), (self._halves, b))

    def _through_int16(self, pairs: Sequence[tuple[str, str]]) -> str:
        name = f"x86.{_PAIRS_OF_BYTES[self._lanes]}"
        sums = (self._call(self._halves, name, *map(self._as_bytes, pair)) for pair in pairs)
        total = functools.reduce(functools.partial(self._add, kind=self._halves), sums)
        return self._in_pairs(total, "splat (i16 1)")

    def _with_vnni(self, total: str, pair: tuple[str, str]) -> str:
        name = f"x86.avx512.vpdpbusd.{32 * self._lanes}"  # AVX-VNNI has the same name
        return self._call(self._words, name, *((self._words, x) for x in (total, *pair)))

    def _on_arm(self, total: str, pair: tuple[str, str]) -> str:
        name = "aarch64.neon.sdot.v4i32.v16i8"
        return self._call(self._words, name, (self._words, total), *map(self._as_bytes, pair))


def _term(cells: Value, dtype: DType, number: int) -> Value:
    return cells >> 8 * number & 255 if dtype == UINT8 else cells << 24 - 8 * number >> 24
