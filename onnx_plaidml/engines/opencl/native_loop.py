"""A module as the table of OpenCL calls that `native_loop.ll` carries out."""

import collections
import ctypes
import functools
import importlib.resources
import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pyopencl as cl

from onnx_plaidml import stopping
from onnx_plaidml.compiler.ir.expressions import Evaluator, Expression
from onnx_plaidml.compiler.ir.module import Launch, Module, Repetition
from onnx_plaidml.engines.opencl import loader, pacing
from onnx_plaidml.engines.opencl.plain_loop import Bound
from onnx_plaidml.errors import DeviceError

_log = logging.getLogger(__name__)

_SET, _LAUNCH, _ENTER, _END_TRIP, _STOP = range(5)
_TOO_MANY_ITEMS, _PAUSED, _STOPPED = 1, 2, 3
_ROUTINES = {_SET: "clSetKernelArg", _LAUNCH: "clEnqueueNDRangeKernel"}
_SHORTAGES = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)
_NO_LIMIT = 2**63 - 1
_HANDLE_BYTES = 8
_MOST_AT_ONCE = 2048
"""Launches and trips, after which Python gets to see a Ctrl-C."""


class _Run(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("set_argument", "enqueue", "steps", "slots"),
            *("queue", "most", "position", "items"),
        )
    )


class LoopCode:
    def __init__(self) -> None:
        from onnx_plaidml.engines.native import jit

        self.routines = [loader.address_of(name) for name in _ROUTINES.values()]
        text = importlib.resources.files(__package__).joinpath("native_loop.ll").read_text("utf-8")
        self._code = jit.Code(text, jit.host(), is_standing=True)
        address = self._code.address_of("carry_out")
        signature = ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
        self.carry_out = ctypes.CFUNCTYPE(*signature)(address)
        # Setting arguments takes less time than getting the GIL back from another thread.
        self.carry_out_with_gil = ctypes.PYFUNCTYPE(*signature)(address)


@functools.cache
def loop_code() -> LoopCode | None:
    """None if llvmlite is missing, or cannot serve this process."""
    try:
        return LoopCode()
    except (ImportError, OSError, DeviceError) as error:
        _log.info("Kernels are launched from Python, because %s", error)
        return None


def _batch_of(loop: Repetition) -> str:
    """The name of the slot for the trip at which the loop's present batch ends."""
    return f"batch under limit {loop.limit}"


class NativeLoop:
    """The table has a range of steps that binds each buffer, one that resizes, and the run."""

    def __init__(
        self,
        code: LoopCode,
        module: Module,
        bound: Mapping[Launch, Bound],
        limits: Mapping[int, cl.Buffer],
    ) -> None:
        self._code, self._bound, self._first_size = code, bound, len(module.buffers)
        self._numbers: dict[Expression, int] = {}
        self._steps: list[Sequence[int]] = []
        self._launches: dict[int, Bound] = {}
        uses = collections.defaultdict(list)
        for launch, each in bound.items():
            for number, buffer in enumerate(launch.buffers):
                uses[buffer].append((_SET, buffer, each.kernel.int_ptr, number, _HANDLE_BYTES))
        self._binding = [self._added(uses[buffer]) for buffer in range(len(module.buffers))]
        self._resizing = self._added([s for b in bound.values() for s in self._sets(b, b.sizes)])
        self._start = len(self._steps)
        self._paced: dict[int, tuple[int, Sequence[Repetition]]] = {}
        """By the step that stops after a batch: the start of the body, and the loops under way."""
        self._limits = limits
        self._add(module.steps, ())
        self._table = np.array(self._steps, np.int64)
        self._slots = (ctypes.c_int64 * (self._first_size + len(self._numbers)))()
        counters = module.counters | {_batch_of(loops[-1]) for _, loops in self._paced.values()}
        narrow = {size for each in bound if not each.has_long_indexes for size in each.sizes}
        self._sizes = [
            (number, size, np.int32 if size in narrow else np.int64)
            for size, number in self._numbers.items()
            if size not in counters
        ]
        self._run = _Run(*code.routines, self._table.ctypes.data, ctypes.addressof(self._slots))
        self._run.most = _MOST_AT_ONCE
        self._address = ctypes.addressof(self._run)

    def bind(self, buffer: int, memory: cl.Buffer) -> None:
        self._slots[buffer] = memory.int_ptr
        if status := self._code.carry_out_with_gil(self._address, *self._binding[buffer]):
            raise self._error(status)

    def resize(self, value_of: Evaluator) -> None:
        slots = self._slots
        for number, size, kind in self._sizes:
            slots[number] = int(kind(value_of(size)))  # NumPy refuses to cut a value short
        if status := self._code.carry_out_with_gil(self._address, *self._resizing):
            raise self._error(status)

    def enqueue(self, queue: cl.CommandQueue) -> None:
        run, position, marker = self._run, self._start, None
        run.queue = queue.int_ptr
        for _, loops in self._paced.values():
            self._rewind(loops[-1])
        while status := self._code.carry_out(self._address, position, len(self._steps)):
            position = run.position
            if status == _PAUSED:
                # A queue holds memory for each launch, and Ctrl-C must wait until it is empty.
                earlier, marker = marker, cl.enqueue_marker(queue)
                queue.flush()
                if earlier is not None:
                    earlier.wait()
                stopping.check()
            elif status == _STOPPED:
                position = self._after_batch(queue, position)
                stopping.check()
            elif status == _TOO_MANY_ITEMS or (status in _SHORTAGES and position in self._launches):
                # pyopencl answers a shortage by collecting garbage and trying again.
                bound = self._launches[position]
                bound.enqueue(queue, run.items)
                self._table[position] = self._launch(bound)
                position += 1
            else:
                raise self._error(status)

    def _after_batch(self, queue: cl.CommandQueue, position: int) -> int:
        """The step to go on with."""
        body, loops = self._paced[position]
        counters = [self._slots[self._slot(loop.counter)] for loop in loops]
        trips = self._slots[self._slot(loops[-1].trips)]
        end = pacing.batch_end(queue, self._limits, list(zip(loops, counters, strict=True)), trips)
        if end <= counters[-1]:
            self._rewind(loops[-1])
            return position + 1
        self._slots[self._slot(_batch_of(loops[-1]))] = end
        return body

    def _rewind(self, loop: Repetition) -> None:
        trips = self._slots[self._slot(loop.trips)]
        self._slots[self._slot(_batch_of(loop))] = pacing.first_batch(loop, trips)

    def _error(self, status: int) -> cl.Error:
        routine = _ROUTINES[self._steps[self._run.position][0]]
        return cl.RuntimeError(f"{routine} failed: {cl.status_code.to_string(status, '%d')}")

    def _add(self, steps: Sequence[Launch | Repetition], outer: Sequence[Repetition]) -> None:
        for step in steps:
            if isinstance(step, Launch):
                bound = self._bound[step]
                self._steps += self._sets(bound, bound.counters)
                self._launches[len(self._steps)] = bound
                self._steps.append(self._launch(bound))
            else:
                entry, counter = len(self._steps), self._slot(step.counter)
                self._steps.append(())
                self._add(step.body, (*outer, step))
                self._steps[entry] = _ENTER, counter, len(self._steps), 0, 0
                end = self._slot(step.trips)
                if step.limit is not None:
                    end = self._slot(_batch_of(step))
                self._steps.append((_END_TRIP, counter, entry + 1, end, 0))
                if step.limit is not None:
                    self._paced[len(self._steps)] = entry + 1, (*outer, step)
                    self._steps.append((_STOP, 0, 0, 0, 0))

    def _added(self, steps: Sequence[Sequence[int]]) -> tuple[int, int]:
        self._steps += steps
        return len(self._steps) - len(steps), len(self._steps)

    def _sets(
        self, bound: Bound, arguments: Sequence[tuple[int, Expression]]
    ) -> list[Sequence[int]]:
        kernel, width = bound.kernel.int_ptr, np.dtype(bound.number_type).itemsize
        return [(_SET, self._slot(size), kernel, number, width) for number, size in arguments]

    def _launch(self, bound: Bound) -> Sequence[int]:
        too_many = int(min(bound.compiles_from, _NO_LIMIT))
        return _LAUNCH, self._slot(bound.launch.items), bound.kernel.int_ptr, bound.group, too_many

    def _slot(self, size: Expression) -> int:
        return self._numbers.setdefault(size, self._first_size + len(self._numbers))
