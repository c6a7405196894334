"""Top-k in O(n log k): each row keeps a heap of positions in its output, the worst on top.

A value of up to 32 bits rides in the high half of its position's cell, so one comparison will do.
"""

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Ranking, Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.spreading import spread
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import INT64
from onnx_plaidml.tile import Function, Size, integers
from onnx_plaidml.tile.sizes import estimate

_EMPTY = -1
_BITS_OF_INFINITY = 0x7F800000
_MAX_HEAP_DEPTH = 64


def schedule(ranking: Ranking, target: Target) -> Kernel:
    k, stage, count = KernelBuilder(), ranking.stage, ranking.place.extent
    with spread(k, stage.axes, 16 * estimate(ranking.along.extent), target, ()) as positions:
        is_narrow = stage.value.dtype.itemsize <= 4 and ranking.along.extent < 2**31
        heap = (_KeyedHeap if is_narrow else _Heap)(k, ranking, stage.at(positions))
        with k.loop("place", count) as place:
            heap.put(place, v.literal(heap.empty, INT64))
        with k.loop("position", ranking.along.extent) as position:
            candidate = heap.entry(position)
            with k.when(heap.is_better(candidate, heap.get(0))):
                heap.replace_top(candidate, count)
        if count != 1:
            with k.loop("sorted", count - 1) as done:  # the worst left goes to the back each time
                last = count - 1 - done
                moved = k.variable("moved", heap.get(last))
                heap.put(last, heap.get(0))
                heap.replace_top(moved, last)
        heap.finish()
    return k.finish("ranking", stage.origins)


class _Heap:
    empty = _EMPTY

    def __init__(self, k: KernelBuilder, ranking: Ranking, row: Stage) -> None:
        self._k, self._ranking, self._row = k, ranking, row

    def entry(self, position: Size) -> Value:
        return v.Integer(position)

    def finish(self) -> None:
        """Leave positions in the output."""

    def get(self, place: Size) -> Value:
        return v.load(self._row.buffer, self._address(place))

    def put(self, place: Size, position: Value) -> None:
        self._k.store(self._row.buffer, self._address(place), position)

    def is_better(self, first: Value, second: Value) -> Value:
        a, b = self._value_at(first), self._value_at(second)
        high, low = (a, b) if self._ranking.largest else (b, a)
        earlier_tie = v.call(Function.NOT, _exceeds(low, high)) & (first < second)
        return (first > _EMPTY) & ((second < 0) | _exceeds(high, low) | earlier_tie)

    def replace_top(self, position: Value, size: Size) -> None:
        """Drop the top of a heap of `size`, and sink `position` to where it belongs."""
        k, limit = self._k, self._ranking.place.extent
        hole = k.variable("hole", v.literal(0, INT64))
        if size != 1:
            with k.loop("level", _MAX_HEAP_DEPTH):
                child = k.variable("child", hole * 2 + 1)
                with k.when(child > v.Integer(size - 1)):
                    k.leave_loop()
                with k.when(child < v.Integer(size - 1)):
                    left = k.let("left", child, limit)
                    # Without a branch, which would be mispredicted half of the time.
                    is_right = self.is_better(self.get(left), self.get(left + 1))
                    k.assign(child, child + v.cast(is_right, INT64))
                worse = k.variable("worse", self.get(k.let("child", child, limit)))
                with k.when(v.call(Function.NOT, self.is_better(position, worse))):
                    k.leave_loop()
                self.put(k.let("hole", hole, limit), worse)
                k.assign(hole, child)
        self.put(k.let("hole", hole, limit), position)

    def _address(self, place: Size) -> Size:
        return integers.substitute(self._row.address, {self._ranking.place: place})

    def _value_at(self, position: Value) -> Value:
        along = self._ranking.along
        at = self._k.let("at", v.call(Function.MAX, position, 0), along.extent)
        return v.substitute(self._row.value, {along: at})


class _KeyedHeap(_Heap):
    empty = -(2**63)

    def entry(self, position: Size) -> Value:
        order = _as_ordered(v.substitute(self._row.value, {self._ranking.along: position}))
        order = order if self._ranking.largest else -1 - order
        return order * 2**32 + v.Integer(2**32 - 1 - position)

    def finish(self) -> None:
        with self._k.loop("place", self._ranking.place.extent) as place:
            self.put(place, v.call(Function.NOT, self.get(place)) & 2**32 - 1)

    def is_better(self, first: Value, second: Value) -> Value:
        return first > second


def _as_ordered(value: Value) -> Value:
    """An int64 in the range of int32, in the same order. NaN is largest, and -0 is 0."""
    if not dtypes.is_float(value.dtype):
        return v.cast(value, INT64) - 2**31 * (value.dtype == dtypes.UINT32)
    bits = v.cast(v.bitcast(v.cast(value, dtypes.FLOAT32), dtypes.INT32), INT64)
    size = bits & 2**31 - 1
    return v.select(size > _BITS_OF_INFINITY, 2**31 - 1, v.select(bits < 0, 0 - size, size))


def _exceeds(a: Value, b: Value) -> Value:
    if not dtypes.is_float(a.dtype):
        return a > b
    is_number = v.call(Function.EQUAL, b, b)
    return is_number & v.call(Function.NOT, v.call(Function.LESS_EQUAL, a, b))
