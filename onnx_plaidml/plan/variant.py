"""One compilation of a segment, and the inputs that it is right for."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.errors import InputError
from onnx_plaidml.plan.runtime import Runtime
from onnx_plaidml.tile import Program, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.program import label, replace_operands
from onnx_plaidml.tile.sizes import Dimensions


class Variant:
    """A program, split into what the device computes and a prelude on the host.

    The prelude holds whatever follows from the sizes alone, such as shape arithmetic and the
    tables of a Resize. It runs once for each new set of sizes.
    """

    def __init__(
        self,
        program: Program,
        pattern: Sequence[Size],
        dimensions: Dimensions,
        complaints: Sequence[str],
        runtime: Runtime,
    ) -> None:
        """With `complaints`, the program's last output is the error code that selects one."""
        self.program = program
        self._pattern = [size if isinstance(size, int) else repr(size) for size in pattern]
        self._completed = functools.lru_cache(64)(lambda sizes: dimensions.completed(dict(sizes)))
        self._complaints = complaints
        on_device, tables = _split(program)
        computed = [t for t in dict.fromkeys(program.outputs) if t in on_device and t.operands]
        on_host = [t for t in dict.fromkeys(program.outputs) if t not in on_device]
        self._prelude = Program((), (*tables, *on_host))
        self._prelude_values = functools.lru_cache(maxsize=4)(self._run_prelude)
        outputs = tuple(on_device[tensor] for tensor in computed)
        used = set(Program((), outputs).tensors)
        # Values are numbered: the inputs, the prelude's outputs, then the device's outputs.
        fed = (*program.inputs, *tables.values())
        self._fed = [number for number, tensor in enumerate(fed) if tensor in used]
        numbers = {t: n for n, t in enumerate((*program.inputs, *tables, *on_host, *computed))}
        self._first_fresh = len(fed) + len(on_host)
        self._results = [numbers[tensor] for tensor in program.outputs]
        device_program = Program(tuple(fed[number] for number in self._fed), outputs)
        self.executable = runtime.compile(device_program) if outputs else None

    def match(self, numbers: Sequence[int]) -> dict[str, int] | None:
        """The named dimensions for a signature's numbers, or None if this variant is not for it."""
        sizes: dict[str, int] = {}
        for expected, number in zip(self._pattern, numbers, strict=True):
            if isinstance(expected, str):
                expected = sizes.setdefault(expected, number)
            if expected != number:
                return None
        return self._completed(tuple(sizes.items()))

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        """The outputs, as arrays that nothing else refers to."""
        values = list(inputs)
        if self._prelude.outputs:
            values += self._prelude_values(tuple(sizes.items()))
        if self.executable:
            values += self.executable.run([values[number] for number in self._fed], sizes)
        outputs = []
        taken = set()
        for number in self._results:
            shared = number < self._first_fresh or number in taken
            outputs.append(np.array(values[number], order="C") if shared else values[number])
            taken.add(number)
        if self._complaints and (code := int(outputs.pop())):
            raise InputError(self._complaints[code - 1])
        return outputs

    def _run_prelude(self, sizes: tuple[tuple[str, int], ...]) -> list[Array]:
        arrays = Interpreter(dict(sizes)).run(self._prelude, [])
        return [np.asarray(array, order="C") for array in arrays]


def _split(program: Program) -> tuple[dict[t.Tensor, t.Tensor], dict[t.Tensor, t.Input]]:
    """The device's form of each tensor that depends on data, and inputs for the tables it reads."""
    on_device: dict[t.Tensor, t.Tensor] = {tensor: tensor for tensor in program.inputs}
    tables: dict[t.Tensor, t.Input] = {}
    for tensor in program.tensors:
        if any(operand in on_device for operand in tensor.operands):
            replacements = {}
            for operand in tensor.operands:
                if operand in on_device:
                    replacements[operand] = on_device[operand]
                elif not isinstance(operand, t.Constant):
                    table = tile.placeholder(f"table{len(tables)}", operand.shape, operand.dtype)
                    replacements[operand] = tables.setdefault(operand, table)
            on_device[tensor] = label(replace_operands(tensor, replacements), tensor.origin)
    return on_device, tables
