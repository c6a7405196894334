"""Which fast paths a device has earned. Each is tried once for a driver, when first of use."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from onnx_plaidml import cache, dtypes
from onnx_plaidml.compiler.fast_paths import FastPath, MatrixUnit
from onnx_plaidml.compiler.target import Options
from onnx_plaidml.dtypes import FLOAT16, FLOAT32, DType
from onnx_plaidml.engines import isolated
from onnx_plaidml.engines.opencl import makers, probe
from onnx_plaidml.errors import DeviceError, InputError
from onnx_plaidml.locks import new_lock
from onnx_plaidml.tile import Program
from onnx_plaidml.tile import tensors as t

_VARIABLE = "ONNX_PLAIDML_FAST_PATHS"
_SECONDS = 120
_WORKS = "works"
_UNTRIED = "it could not be tried"

_log = logging.getLogger(__name__)


class Verdicts:
    def __init__(
        self,
        device_id: str,
        handle: Any,
        setup: Callable[[str], isolated.Check],
        variables: Mapping[str, str],
    ) -> None:
        """In a process that has these `variables`, `setup` gives the trial of a path by name."""
        self._device_id, self._setup, self._variables = device_id, setup, variables
        self._identity = handle.platform.version, handle.name, handle.driver_version
        self._offered = makers.offered(handle)
        self._faults = {path: lack for path, lack in self._offered.items() if lack}
        self.earned: set[FastPath] = set()
        self._trying = new_lock()

    def report(self) -> dict[str, str | None]:
        """By each path's name, why it is off, or None."""
        if are_turned_off():
            return {path.name: f"{_VARIABLE} is 0" for path in self._offered}
        self._settle(list(self._offered))
        return {path.name: self._faults.get(path) for path in self._offered}

    def paths_for(self, program: Program, options: Options) -> tuple[FastPath, ...]:
        if are_turned_off():
            return ()
        contractions = list(_contractions(program))
        types = {tensor.dtype for tensor in contractions if len(tensor.reads) == 2}
        wanted = [path for path in self._offered if contractions and _serves(path, types, options)]
        self._settle(wanted)
        return tuple(path for path in wanted if path in self.earned)

    def are_earned(self, paths: Sequence[FastPath]) -> bool:
        self._settle([path for path in paths if path in self._offered])
        return self.earned.issuperset(paths)

    def _settle(self, paths: Sequence[FastPath]) -> None:
        with self._trying:
            untried = {}
            for path in paths:
                if path not in self.earned and path not in self._faults:
                    if known := cache.read(self._key(path)):
                        self._note(path, known.decode())
                    else:
                        untried[path.name] = path
            if untried:
                self._try(untried)

    def _try(self, paths: dict[str, FastPath]) -> None:
        """A crash or a failed build is remembered too, or every process would wait for it."""
        _log.info("Trying on %s: %s", self._device_id, ", ".join(paths))
        arguments, names = [self._device_id], list(paths)
        outcomes = isolated.outcomes(self._setup, arguments, names, _SECONDS, self._variables)
        try:
            with contextlib.closing(outcomes):
                for name, fault, failure in outcomes:
                    verdict = f"its trial {failure}" if failure else fault or _WORKS
                    cache.write(self._key(paths[name]), verdict.encode())
                    self._note(paths.pop(name), verdict)
        except DeviceError as error:
            for path in paths.values():
                self._note(path, f"{_UNTRIED}: {error}")

    def _note(self, path: FastPath, verdict: str) -> None:
        if not verdict.startswith(_UNTRIED):
            cache.note_standing(self._key(path), verdict.encode())
        if verdict == _WORKS:
            self.earned.add(path)
        else:
            self._faults[path] = verdict
            _log.info("%s are off on %s: %s", path.name, self._device_id, verdict)

    def _key(self, path: FastPath) -> str:
        return probe.fingerprint(repr((self._identity, path)))


def are_turned_off() -> bool:
    text = os.environ.get(_VARIABLE, "").strip()
    if text not in ("", "0", "1"):
        raise InputError(f"{_VARIABLE} is 0 or 1, not {text!r}")
    return text == "0"


def _contractions(program: Program) -> Iterator[t.Contraction]:
    for tensor in program.tensors:
        if isinstance(tensor, t.Contraction):
            yield tensor
        elif isinstance(tensor, t.Scan):
            yield from _contractions(tensor.body)


def _serves(path: FastPath, types: set[DType], options: Options) -> bool:
    """Whether products of these types may have a use for it."""
    if not isinstance(path, MatrixUnit):
        return True
    if path.operand == FLOAT16:
        is_narrow = FLOAT16 in types or (options.stores_half and FLOAT32 in types)
        return is_narrow and options.half_arithmetic
    is_allowed = path.operand != FLOAT32 or options.tf32 == (path.passes == 1)
    return is_allowed and path.accumulator in map(dtypes.widened, types)
