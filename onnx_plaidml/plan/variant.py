"""One compilation of a segment, and the inputs that it is right for."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import limits
from onnx_plaidml.engines.device_tensor import DeviceTensor, HeldArray, on_host
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.engines.protocol import KeepsTensors
from onnx_plaidml.errors import InputError, UnsupportedError
from onnx_plaidml.plan.blame import blaming
from onnx_plaidml.plan.lowering import Lowering
from onnx_plaidml.plan.prelude import split, without_repeats
from onnx_plaidml.plan.runtime import Runtime
from onnx_plaidml.tile import Program, Size
from onnx_plaidml.tile.integers import evaluate
from onnx_plaidml.tile.sizes import Dimensions

_MAX_PRELUDES = 8


class Variant:
    """A compiled program, and its prelude, which runs once for each new set of sizes."""

    def __init__(
        self,
        program: Program,
        pattern: Sequence[Size],
        dimensions: Dimensions,
        lowering: Lowering,
        runtime: Runtime,
    ) -> None:
        """If the lowering has complaints, the program's last output selects one."""
        self.program = program
        self._pattern = [size if isinstance(size, int) else repr(size) for size in pattern]
        self._dimensions = dimensions
        self._complaints, self._varying = lowering.complaints, lowering.varying
        program = without_repeats(program)
        on_device, tables = split(program, runtime.engine.supports)
        computed = [t for t in dict.fromkeys(program.outputs) if t in on_device and t.operands]
        from_sizes = [t for t in dict.fromkeys(program.outputs) if t not in on_device]
        self._prelude = Program((), (*tables, *from_sizes))
        self._prelude_values = functools.lru_cache(_MAX_PRELUDES)(
            functools.partial(_evaluated, self._prelude)
        )
        outputs = tuple(on_device[tensor] for tensor in computed)
        used = set(Program((), outputs).tensors)
        # Values are numbered: the inputs, the prelude's outputs, then the device's outputs.
        fed = (*program.inputs, *tables.values())
        self._fed = [number for number, tensor in enumerate(fed) if tensor in used]
        numbers = {t: n for n, t in enumerate((*program.inputs, *tables, *from_sizes, *computed))}
        first_fresh = len(fed) + len(from_sizes)
        self._results = [numbers[tensor] for tensor in program.outputs]
        first = {
            tensor: position for position, tensor in reversed(list(enumerate(program.outputs)))
        }
        self._shared = [
            position
            for position, tensor in enumerate(program.outputs)
            if numbers[tensor] < first_fresh or first[tensor] != position
        ]
        self._computed = [first[tensor] for tensor in computed]
        device_program = Program(tuple(fed[number] for number in self._fed), outputs)
        self.executable = runtime.compile(device_program) if outputs else None
        self._keeper = self.executable if isinstance(self.executable, KeepsTensors) else None

    def match(self, numbers: Sequence[int]) -> dict[str, int] | None:
        """The named dimensions for a signature's numbers, or None if this variant is not for it."""
        sizes: dict[str, int] = {}
        for expected, number in zip(self._pattern, numbers, strict=True):
            if isinstance(expected, str):
                expected = sizes.setdefault(expected, number)
            if expected != number:
                return None
        return self._dimensions.completed(sizes)

    def require_room(self, sizes: Mapping[str, int]) -> None:
        """Refuse sizes at which a node's result is too large."""
        value_of = functools.cache(lambda size: evaluate(size, sizes))
        for (shape, dtype), node in self._varying.items():
            with blaming(node):
                limits.require_room(list(map(value_of, shape)), dtype)

    def run(
        self, inputs: Sequence[Any], sizes: Mapping[str, int], keep: Sequence[bool]
    ) -> list[Any]:
        """The outputs, as device tensors or as arrays that nothing else refers to.

        Those that `keep` marks stay on the device if they are computed there.
        """
        values = list(inputs)
        if self._prelude.outputs:
            values += self._prelude_values(tuple(sizes.items()))
        fed = list(map(values.__getitem__, self._fed))
        if self._keeper:
            kept = list(map([*keep, False].__getitem__, self._computed))  # never a complaint
            values += self._keeper.run_on_device(fed, sizes, kept)
        elif self.executable:
            values += self.executable.run(list(map(on_host, fed)), sizes)
        outputs = list(map(values.__getitem__, self._results))
        for position in self._shared:
            if not isinstance(outputs[position], DeviceTensor):
                outputs[position] = np.array(outputs[position], order="C")
        if self._complaints and (code := int(on_host(outputs.pop()))):
            raise (InputError if code > 0 else UnsupportedError)(self._complaints[abs(code) - 1])
        return outputs


def _evaluated(prelude: Program, sizes: tuple[tuple[str, int], ...]) -> list[HeldArray]:
    arrays = Interpreter(dict(sizes)).run(prelude, [])
    return [HeldArray(np.asarray(array, order="C")) for array in arrays]
