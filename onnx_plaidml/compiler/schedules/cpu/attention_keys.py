"""What the CPU's attention asks of a block of keys and values, packed or read in place."""

import abc

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.stages import Attention
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.cpu.attention_blocks import Blocks
from onnx_plaidml.tile import Size, least


class KeyBlock(abc.ABC):
    """It has room for `length` keys from `first` on, of which `count` exist."""

    def __init__(
        self, k: KernelBuilder, attention: Attention, b: Blocks, lanes: int, number: Size
    ) -> None:
        self._k, self._attention, self._b, self._lanes = k, attention, b, lanes
        keys, length = attention.key.extent, b.keys(lanes)
        self.length, self.first = length, number * length
        self.count: Size = length
        if keys % length != 0:
            self.count = k.let("keys", least(keys - self.first, length), length + 1)

    @abc.abstractmethod
    def multiply(self, queries: Buffer, scores: Buffer) -> None:
        """Store the products of one tile of rows with all the keys."""

    @abc.abstractmethod
    def mix(self, weights: Buffer, panel: Size) -> list[tuple[int, int, Value]]:
        """One panel of the weighted values, by row and column."""

    def _for_each_lane(self, keys: Value, first: Size) -> list[Value]:
        """The keys from `first` on. Those past the end repeat the last one."""
        key = self._attention.key
        places = (least(first + n, key.extent - 1) for n in range(self._lanes))
        return [v.substitute(keys, {key: self._k.let("key", p, key.extent)}) for p in places]
