"""Launch a module's kernels through pyopencl, which gives each launch an event."""

import collections
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyopencl as cl

from onnx_plaidml import stopping
from onnx_plaidml.compiler.ir.expressions import Evaluator, evaluator
from onnx_plaidml.compiler.ir.module import Launch, Repetition
from onnx_plaidml.engines.opencl import pacing, pocl_needs
from onnx_plaidml.engines.opencl.process import signals_kept
from onnx_plaidml.engines.opencl.programs import Built

_MOST_TRIPS_AHEAD = 1024
"""A queue holds memory for each launch, and Ctrl-C must wait until it is empty."""
_UnderWay = tuple[tuple[Repetition, int], ...]


class Bound:
    """A launch with a kernel object of its own, which holds its arguments."""

    def __init__(self, launch: Launch, program: Built, group_size: int, counters: set[str]) -> None:
        self.launch = launch
        self.kernel = program.kernel(launch.name)
        device = program.device
        limit = self.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        self.group: int = launch.group_size or min(group_size, limit)
        self._is_pocl = pocl_needs.is_pocl(device)
        self.compiles_from = pocl_needs.LARGE_LAUNCH if self._is_pocl else math.inf
        """A launch of so many work items would start the driver's compiler again."""
        self.number_type = np.int64 if launch.has_long_indexes else np.int32
        arguments = list(enumerate(launch.sizes, len(launch.buffers)))
        self.sizes = [(number, size) for number, size in arguments if size not in counters]
        self.counters = [(number, str(size)) for number, size in arguments if size in counters]
        # For a number, pyopencl's public set_arg first fails at each other kind: 19 us, not 0.2.
        self._set_number = getattr(self.kernel, "_set_arg_buf", self.kernel.set_arg)

    def resize(self, value_of: Evaluator) -> int:
        """Set the arguments that are sizes. Returns the work items, in whole groups."""
        for number, size in self.sizes:
            self._set_number(number, self.number_type(value_of(size)))
        return -(-value_of(self.launch.items) // self.group) * self.group

    def count(self, trips: Mapping[str, int]) -> None:
        """Set the arguments that count the trips of a Repetition."""
        for number, counter in self.counters:
            self._set_number(number, self.number_type(trips[counter]))

    def enqueue(self, queue: cl.CommandQueue, items: int) -> cl.Event:
        if items < self.compiles_from:
            return cl.enqueue_nd_range_kernel(queue, self.kernel, (items,), (self.group,))
        event = self.compile_and_run(queue, items)
        self.compiles_from = math.inf
        return event

    def compile_and_run(self, queue: cl.CommandQueue, items: int) -> cl.Event:
        if self._is_pocl:
            pocl_needs.require()
        with signals_kept():
            event = cl.enqueue_nd_range_kernel(queue, self.kernel, (items,), (self.group,))
            event.wait()
        return event


class PlainLoop:
    def __init__(
        self,
        steps: Sequence[Launch | Repetition],
        bound: Mapping[Launch, Bound],
        limits: Mapping[int, cl.Buffer],
    ) -> None:
        self._steps, self._bound, self._limits = steps, bound, limits
        self._value_of = evaluator({})
        self._uses: dict[int, list[tuple[cl.Kernel, int]]] = collections.defaultdict(list)
        for launch, each in bound.items():
            for number, buffer in enumerate(launch.buffers):
                self._uses[buffer].append((each.kernel, number))
        self.items: dict[Launch, int] = {}
        self.events: list[tuple[Launch, cl.Event]] | None = None
        """If this is a list, each launch is added to it."""

    def bind(self, buffer: int, memory: cl.Buffer) -> None:
        for kernel, number in self._uses[buffer]:
            kernel.set_arg(number, memory)

    def resize(self, value_of: Evaluator) -> None:
        self._value_of = value_of
        self.items = {launch: bound.resize(value_of) for launch, bound in self._bound.items()}

    def enqueue(self, queue: cl.CommandQueue) -> None:
        self._enqueue(queue, self._steps, ())

    def _repeat(self, queue: cl.CommandQueue, loop: Repetition, outer: _UnderWay) -> None:
        trip, trips = 0, self._value_of(loop.trips)
        end = trips if loop.limit is None else pacing.first_batch(loop, trips)
        while trip < end:
            self._enqueue(queue, loop.body, (*outer, (loop, trip)))
            trip += 1
            stopping.check()
            if loop.limit is not None and trip == end:
                end = pacing.batch_end(queue, self._limits, (*outer, (loop, trip)), trips)
            elif not trip % _MOST_TRIPS_AHEAD:
                queue.finish()

    def _enqueue(
        self, queue: cl.CommandQueue, steps: Sequence[Launch | Repetition], loops: _UnderWay
    ) -> None:
        trips = {loop.counter: trip for loop, trip in loops}
        for step in steps:
            if isinstance(step, Repetition):
                self._repeat(queue, step, loops)
            elif items := self.items[step]:
                bound = self._bound[step]
                if trips:
                    bound.count(trips)
                event = bound.enqueue(queue, items)
                if self.events is not None:
                    self.events.append((step, event))
