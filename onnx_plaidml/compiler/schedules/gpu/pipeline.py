"""Keep later slabs on their way into local memory while a matrix unit works on one."""

from collections.abc import Sequence

from onnx_plaidml.compiler.fast_paths import MatrixUnit
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder, Operation
from onnx_plaidml.compiler.schedules.gpu.access import below
from onnx_plaidml.compiler.schedules.gpu.fragments import Lines
from onnx_plaidml.dtypes import INT32
from onnx_plaidml.tile import Size


class Pipeline:
    """Asynchronous copies run several slabs ahead, and loads into registers one."""

    def __init__(
        self,
        k: KernelBuilder,
        unit: MatrixUnit,
        factors: Sequence[Lines],
        slabs: tuple[Size, Size],
        held: int,
    ) -> None:
        """`slabs` are the work-group's first one and their count."""
        self._k, self._unit, (self._first, self._count), self._ahead = k, unit, slabs, held - 1
        self._copied = [lines for lines in factors if lines.is_asynchronous]
        self._fetched = [lines for lines in factors if not lines.is_asynchronous]
        for number in range(self._ahead):
            self._copy(number)
        for lines in self._fetched:
            lines.fetch(self._first)

    def advance(self, number: Size) -> None:
        """Afterwards, that slab is in local memory."""
        k = self._k
        for lines in self._fetched:
            lines.publish(number)
        if self._copied:
            k.instruction(self._unit, Operation.AWAIT, v.literal(self._ahead - 1, INT32))
        k.barrier()
        self._copy(number + self._ahead)
        if self._fetched and v.open_conditions(below(number + 1, self._count)) is not None:
            with k.when(below(number + 1, self._count)):
                following = k.let("following", number + 1, self._count)
                for lines in self._fetched:
                    lines.fetch(self._first + following)

    def _copy(self, number: Size) -> None:
        """A group of copies is committed even if it is empty, since they are awaited by count."""
        if not self._copied:
            return
        if v.open_conditions(below(number, self._count)) is not None:
            with self._k.when(below(number, self._count)):
                slab = self._k.let("following", number, self._count)
                for lines in self._copied:
                    lines.copy(self._first + slab, slab)
        self._k.instruction(self._unit, Operation.COMMIT)
