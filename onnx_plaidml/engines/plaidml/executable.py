"""Run a program as PlaidML functions, with loops and host statements between them."""

import collections
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.numpy import Interpreter, run_scan
from onnx_plaidml.engines.plaidml.connection import RemoteFunction
from onnx_plaidml.engines.plaidml.legalise import legalise, needs_host, storage
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.errors import FallbackWarning
from onnx_plaidml.tile import Program
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.program import replace_operands
from onnx_plaidml.tile.specialise import example_sizes, specialise

_MAX_SIZE_SETS = 8


class PlaidMLExecutable:
    """PlaidML compiles for fixed sizes, so each set of named dimensions gets its own functions."""

    def __init__(self, program: Program, device: str, progress: Progress | None = None) -> None:
        self._types = [output.dtype for output in program.outputs]
        self._schedule = functools.lru_cache(_MAX_SIZE_SETS)(
            functools.partial(_compile, program, device)
        )
        sizes = example_sizes(program)
        self._names = sorted(sizes)
        if progress:
            progress(0, 1)
        first = self._schedule_for(sizes)
        self.kernel_count, self.host_origins = first.kernel_count, set(first.host_origins)
        if progress:
            progress(1, 1)

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        schedule = self._schedule_for(sizes)
        if moved := schedule.host_origins - self.host_origins:
            self.host_origins |= moved
            nodes = ", ".join(sorted(map(str, moved)))
            message = f"at this size, PlaidML leaves part of {nodes} to the host"
            warnings.warn(message, FallbackWarning, stacklevel=1)
        results = schedule.run([storage.pack(array) for array in inputs])
        return list(map(storage.unpack, results, self._types))

    def _schedule_for(self, sizes: Mapping[str, int]) -> "_Schedule":
        return self._schedule(tuple((name, sizes[name]) for name in self._names))


def _compile(program: Program, device: str, sizes: Sequence[tuple[str, int]]) -> "_Schedule":
    return _Schedule(legalise(specialise(program, dict(sizes))), device)


class _Step(NamedTuple):
    inputs: Sequence[t.Tensor]
    outputs: Sequence[t.Tensor]
    run: Callable[[Sequence[Array], bool], Sequence[Array]]


class _Schedule:
    """A legalised program, cut into as few PlaidML functions as possible."""

    def __init__(self, program: Program, device: str) -> None:
        self._program, self._device = program, device
        self.host_origins: set[Any] = set()
        self.kernel_count = 0
        self._steps: list[_Step] = []
        for level, statements in sorted(_levels(program).items()):
            if level % 2:
                self._steps.append(self._function(statements))
            else:
                self._steps += map(self._single, statements)

    def run(self, inputs: Sequence[Array], repeating: bool = False) -> list[Array]:
        values: dict[t.Tensor, Array] = dict(zip(self._program.inputs, inputs, strict=True))

        def value(tensor: t.Tensor) -> Array:
            return tensor.array if isinstance(tensor, t.Constant) else values[tensor]

        for step in self._steps:
            results = step.run(list(map(value, step.inputs)), repeating)
            values.update(zip(step.outputs, results, strict=True))
        return list(map(value, self._program.outputs))

    def _function(self, statements: Sequence[t.Tensor]) -> _Step:
        inside, program = set(statements), self._program
        read = dict.fromkeys(operand for tensor in statements for operand in tensor.operands)
        inputs = [o for o in read if o not in inside and not isinstance(o, t.Constant)]
        outputs = [
            tensor
            for tensor in statements
            if tensor in program.outputs or not inside.issuperset(program.users[tensor])
        ]
        parameters = tuple(tile.placeholder("x", tensor.shape, tensor.dtype) for tensor in inputs)
        moved: dict[t.Tensor, t.Tensor] = dict(zip(inputs, parameters, strict=True))
        for tensor in statements:
            moved[tensor] = replace_operands(tensor, moved)
        function = Program(parameters, tuple(moved[tensor] for tensor in outputs))
        self.kernel_count += len(statements)  # at most: PlaidML fuses some
        return _Step(inputs, outputs, RemoteFunction(function, self._device).run)

    def _single(self, tensor: t.Tensor) -> _Step:
        if not isinstance(tensor, t.Scan):
            if not isinstance(tensor, t.Outcome):
                self.host_origins.add(tensor.origin)
            return _Step(tensor.operands, [tensor], functools.partial(_interpret, tensor))
        body = _Schedule(legalise(tensor.body), self._device)
        self.kernel_count += int(tensor.trips) * body.kernel_count
        if body.host_origins:
            self.host_origins.add(tensor.origin)
        return _Step(tensor.operands, [tensor], functools.partial(_repeat, tensor, body))


def _levels(program: Program) -> dict[int, list[t.Tensor]]:
    """Each statement at the earliest level that it can have: odd for PlaidML, even for the rest."""
    level_of: dict[t.Tensor, int] = {}
    levels = collections.defaultdict(list)
    for tensor in program.tensors:
        if tensor.operands:
            level = max(level_of.get(operand, 0) for operand in tensor.operands)
            alone = isinstance(tensor, t.Scan | t.Outcome) or needs_host(tensor)
            level_of[tensor] = level + level % 2 if alone else level | 1
            levels[level_of[tensor]].append(tensor)
    return levels


def _interpret(tensor: t.Tensor, operands: Sequence[Array], repeating: bool) -> list[Array]:
    return [np.asarray(Interpreter({}).evaluate(tensor, operands))]


def _repeat(
    scan: t.Scan, body: _Schedule, operands: Sequence[Array], repeating: bool
) -> list[Array]:
    def trip(inputs: list[Array]) -> list[Array]:
        return body.run(inputs, repeating=bool(inputs[0]))

    return [run_scan(scan, int, operands, trip)]
