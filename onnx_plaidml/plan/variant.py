"""One compilation of a segment, ready to run."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.engines.device_tensor import DeviceTensor, HeldArray, on_host
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.engines.protocol import Executable, KeepsTensors
from onnx_plaidml.errors import InputError, UnsupportedError
from onnx_plaidml.plan.blueprint import Blueprint
from onnx_plaidml.tile import Program

_MAX_PRELUDES = 8


class Variant:
    """A compiled program, and its prelude, which runs once for each new set of sizes."""

    def __init__(self, blueprint: Blueprint, executable: Executable | None) -> None:
        self.blueprint, self.executable = blueprint, executable
        self._keeper = executable if isinstance(executable, KeepsTensors) else None
        self._complaints = blueprint.complaints
        self._prelude, self._fed, self._results, self._shared, self._computed = blueprint.wiring
        self._prelude_values = functools.lru_cache(_MAX_PRELUDES)(
            functools.partial(_evaluated, self._prelude)
        )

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
