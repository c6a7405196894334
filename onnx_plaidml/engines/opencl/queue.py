"""A module's kernel objects, and the command queue that launches them."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from onnx_plaidml.compiler.ir.expressions import Evaluator, evaluator
from onnx_plaidml.compiler.ir.module import Launch, Module, Repetition
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.opencl import pocl_needs
from onnx_plaidml.engines.opencl.process import signals_kept
from onnx_plaidml.engines.opencl.programs import Built
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.engines.runtime.driver import Timed
from onnx_plaidml.engines.runtime.exiting import stop_if_exiting
from onnx_plaidml.engines.runtime.host_arrays import as_bytes


class _Bound:
    """A launch with a kernel object of its own, which holds its arguments."""

    def __init__(self, launch: Launch, program: Built, group_size: int, counters: set[str]) -> None:
        self.launch = launch
        self.kernel = program.kernel(launch.name)
        device = program.device
        limit = self.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        self.group = (launch.group_size or min(group_size, limit),)
        self.items = self.group
        self.compiles_from = pocl_needs.LARGE_LAUNCH if pocl_needs.is_pocl(device) else math.inf
        """A launch of so many work items would start the driver's compiler again."""
        # For a number, pyopencl's public set_arg first fails at each other kind: 19 us, not 0.2.
        self._set_number = getattr(self.kernel, "_set_arg_buf", self.kernel.set_arg)
        self._kind = np.int64 if launch.has_long_indexes else np.int32
        arguments = list(enumerate(launch.sizes, len(launch.buffers)))
        self._sizes = [(number, size) for number, size in arguments if size not in counters]
        self._counters = [(number, str(size)) for number, size in arguments if size in counters]

    def resize(self, value_of: Evaluator) -> None:
        for number, size in self._sizes:
            self._set_number(number, self._kind(value_of(size)))
        self.items = (-(-value_of(self.launch.items) // self.group[0]) * self.group[0],)

    def count(self, trips: Mapping[str, int]) -> None:
        """Set the arguments that count the trips of a Repetition."""
        for number, counter in self._counters:
            self._set_number(number, self._kind(trips[counter]))


class OpenCLQueue:
    def __init__(self, context: cl.Context, module: Module, programs: Mapping[str, Built]) -> None:
        self._context, self._steps, self._programs = context, module.steps, programs
        self._queue = cl.CommandQueue(context)
        self._value_of = evaluator({})
        counters = module.counters
        self._bound = {
            launch: _Bound(launch, programs[launch.name], module.group_size, counters)
            for launch in module.launches
        }
        self._arguments: dict[int, list[tuple[cl.Kernel, int]]] = collections.defaultdict(list)
        for launch, bound in self._bound.items():
            for number, buffer in enumerate(launch.buffers):
                self._arguments[buffer].append((bound.kernel, number))
        self._pending: list[Any] = []
        """Dropping a transfer's event would wait for it."""
        self._events: list[tuple[Launch, cl.Event]] = []
        self._times: list[Timed] | None = None

    def bind(self, buffer: int, memory: cl.Buffer) -> None:
        for kernel, number in self._arguments[buffer]:
            kernel.set_arg(number, memory)

    def resize(self, value_of: Evaluator) -> None:
        self._value_of = value_of
        for bound in self._bound.values():
            bound.resize(value_of)

    def prime(self, progress: Progress | None) -> None:
        """Launch one work-group of each kernel, because some drivers compile only then."""
        distinct = {launch.name: bound for launch, bound in self._bound.items() if bound.items[0]}
        try:
            for done, bound in enumerate(distinct.values()):
                stop_if_exiting()
                if progress:
                    progress(done, len(distinct))
                bound.count(collections.defaultdict(int))
                self._compile_and_launch(bound, bound.group)
        finally:
            self._queue.finish()
            for built in dict.fromkeys(self._programs.values()):
                built.save()

    def write(self, memory: cl.Buffer, array: Array) -> None:
        if array.size:
            cells = as_bytes(np.ascontiguousarray(array))
            self._pending.append(cl.enqueue_copy(self._queue, memory, cells, is_blocking=False))

    def launch(self) -> None:
        self._enqueue(self._steps, {})

    def read(self, array: Array, memory: cl.Buffer) -> None:
        if array.size:
            cells = as_bytes(array)
            self._pending.append(cl.enqueue_copy(self._queue, cells, memory, is_blocking=False))

    def refresh(self, memory: cl.Buffer) -> None:
        # Only a mapping makes the driver bring the array up to date.
        mapped, _ = cl.enqueue_map_buffer(
            self._queue, memory, cl.map_flags.READ, 0, memory.size, np.uint8, is_blocking=False
        )
        self._pending += memory, mapped.base.release(self._queue)

    def finish(self) -> None:
        try:
            self._queue.finish()
            if self._pending:  # a queue finishes without an error though its commands have failed
                self._pending[-1].wait()
            if self._times is not None:
                self._times += (Timed(s, e.profile.start, e.profile.end) for s, e in self._events)
        finally:
            self._pending.clear()
            self._events.clear()

    def record(self, times: list[Timed] | None) -> None:
        timing = 0 if times is None else cl.command_queue_properties.PROFILING_ENABLE
        self._queue, self._times = cl.CommandQueue(self._context, properties=timing), times

    def _enqueue(self, steps: Sequence[Launch | Repetition], trips: dict[str, int]) -> None:
        for step in steps:
            if isinstance(step, Repetition):
                for trip in range(self._value_of(step.trips)):
                    self._enqueue(step.body, trips | {step.counter: trip})
                continue
            bound = self._bound[step]
            if trips:
                bound.count(trips)
            if bound.items[0] >= bound.compiles_from:
                event = self._compile_and_launch(bound, bound.items)
                bound.compiles_from = math.inf
            elif bound.items[0]:
                event = cl.enqueue_nd_range_kernel(
                    self._queue, bound.kernel, bound.items, bound.group
                )
            else:
                continue
            if self._times is not None:
                self._events.append((step, event))

    def _compile_and_launch(self, bound: _Bound, items: tuple[int]) -> cl.Event:
        if pocl_needs.is_pocl(self._context.devices[0]):
            pocl_needs.require()
        with signals_kept():
            event = cl.enqueue_nd_range_kernel(self._queue, bound.kernel, items, bound.group)
            event.wait()
        return event
