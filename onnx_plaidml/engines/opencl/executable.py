"""A compiled module on a device. Arguments are bound once, so a warm run only enqueues."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from onnx_plaidml.compiler.ir.stages import Repeat
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.device_tensor import DeviceTensor
from onnx_plaidml.engines.opencl.compiler import Launch, Module, launches_in
from onnx_plaidml.engines.opencl.exiting import stop_if_exiting
from onnx_plaidml.engines.opencl.memory import Footprint
from onnx_plaidml.engines.opencl.ports import Allocation, Inlet, Outlet
from onnx_plaidml.engines.opencl.process import signals_kept
from onnx_plaidml.engines.opencl.programs import Built, parts_of
from onnx_plaidml.engines.opencl.storage import Storage, driver_errors
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.tile import Size
from onnx_plaidml.tile.integers import evaluate, indexes_in

Recorded: TypeAlias = tuple[Launch, cl.Event, Mapping[str, int]]
"""A launch, its event, and the named dimensions of its run."""


class _Bound:
    """A launch with a kernel object of its own, which holds its arguments."""

    def __init__(self, launch: Launch, program: Built, group_size: int) -> None:
        self.launch = launch
        self.kernel = program.kernel(launch.name)
        device = program.device
        limit = self.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        self.group = (launch.group_size or min(group_size, limit),)
        self.items = self.group
        # For a number, pyopencl's public set_arg first fails at each other kind: 19 us, not 0.2.
        self._set_number = getattr(self.kernel, "_set_arg_buf", self.kernel.set_arg)
        self._kind = np.int64 if launch.has_long_indexes else np.int32
        arguments = list(enumerate(launch.sizes, len(launch.buffers)))
        self._sizes = [(number, size) for number, size in arguments if not indexes_in(size)]
        self._counters = [(number, size) for number, size in arguments if indexes_in(size)]

    def resize(self, value_of: Callable[[Size], int]) -> None:
        for number, size in self._sizes:
            self._set_number(number, self._kind(value_of(size)))
        self.items = (-(-value_of(self.launch.items) // self.group[0]) * self.group[0],)

    def count(self, trips: Mapping[str, int]) -> None:
        """Set the arguments that count the trips of a Repeat."""
        for number, size in self._counters:
            self._set_number(number, self._kind(evaluate(size, trips)))


class OpenCLExecutable:
    host_origins: Collection[Any] = ()

    def __init__(
        self,
        module: Module,
        build: Callable[[str], Built],
        storage: Storage,
        target: Target,
        progress: Progress | None = None,
    ) -> None:
        self.module = module
        self._footprint = Footprint(module, storage.largest, storage.capacity)
        examples = module.example_sizes()
        self._footprint.sizes(_evaluator(examples))  # refuses before the long build
        self._programs: dict[str, Built] = {}
        for source, names in parts_of(module.source):
            stop_if_exiting()
            self._programs.update(dict.fromkeys(names, build(source)))
        self._context = storage.context
        self._queue = cl.CommandQueue(storage.context)
        self._lock = threading.Lock()
        self._sizes: Mapping[str, int] | None = None
        self._recorded: list[Recorded] | None = None
        launches = list(launches_in(module.steps))
        self.kernel_count = len(launches)
        self._bound = {
            launch: _Bound(launch, self._programs[launch.name], target.group_size)
            for launch in launches
        }
        arguments: dict[Buffer, list[tuple[cl.Kernel, int]]] = collections.defaultdict(list)
        for launch, bound in self._bound.items():
            for number, buffer in enumerate(launch.buffers):
                arguments[buffer].append((bound.kernel, number))
        constants = {buffer: buffer.contents for buffer in arguments if buffer.contents}
        self._weights = storage.all_weights(constants.values())
        for buffer, weights in zip(constants, self._weights, strict=True):
            for kernel, number in arguments[buffer]:
                kernel.set_arg(number, weights.memory)
        self._inlets = [Inlet(storage, arguments[buffer]) for buffer in module.inputs]
        self._outlets = [Outlet(storage, arguments[b], b.dtype) for b, _ in module.outputs]
        self._scratch = [
            Allocation(storage, [place for buffer in group for place in arguments[buffer]])
            for group in self._footprint.groups
        ]
        try:
            self._prime(examples, progress)
        except Exception as error:
            self._explain_shortage(error, examples)
            raise

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Any]:
        return self.run_on_device(inputs, sizes, [False] * len(self._outlets))

    def run_on_device(
        self, inputs: Sequence[Array | DeviceTensor], sizes: Mapping[str, int], keep: Sequence[bool]
    ) -> list[Any]:
        queue = self._queue
        results: list[Any] = []
        in_use: list[Any] = []
        with driver_errors("run the model"), self._lock:
            try:
                if sizes != self._sizes:
                    self._resize(sizes)
                lent: list[Array] = []
                for inlet, value in zip(self._inlets, inputs, strict=True):
                    in_use.append(inlet.feed(queue, value, lent))
                wanted = []
                for outlet, kept in zip(self._outlets, keep, strict=True):
                    if not kept:
                        wanted.append((outlet, *outlet.open()))
                    results.append(outlet.keep() if kept else wanted[-1][1])
                self._enqueue(self.module.steps, {})
                for outlet, array, memory in wanted:
                    in_use.append(outlet.collect(queue, array, memory))
                queue.finish()
            except BaseException as error:
                self._release()
                self._explain_shortage(error, sizes)
                raise
        return results

    @contextlib.contextmanager
    def recording(self, recorded: list[Recorded]) -> Iterator[None]:
        """Meanwhile, runs add each launch to `recorded`, with an event that has its times."""
        plain = self._queue
        timing = cl.command_queue_properties.PROFILING_ENABLE
        with self._lock:
            self._queue, self._recorded = (
                cl.CommandQueue(self._context, properties=timing),
                recorded,
            )
        try:
            yield
        finally:
            with self._lock:
                self._queue, self._recorded = plain, None

    def _prime(self, sizes: Mapping[str, int], progress: Progress | None) -> None:
        """Launch one work-group of each kernel, because some drivers compile only then."""
        self._resize(sizes)
        buffers = [*self.module.inputs, *(buffer for buffer, _ in self.module.outputs)]
        for port, buffer in zip([*self._inlets, *self._outlets], buffers, strict=True):
            port.reserve(evaluate(buffer.size, sizes) * buffer.dtype.itemsize)
        distinct = {launch.name: bound for launch, bound in self._bound.items() if bound.items[0]}
        try:
            for done, bound in enumerate(distinct.values()):
                stop_if_exiting()
                if progress:
                    progress(done, len(distinct))
                bound.count(collections.defaultdict(int))
                with signals_kept():
                    cl.enqueue_nd_range_kernel(self._queue, bound.kernel, bound.group, bound.group)
                    self._queue.finish()
        finally:
            self._queue.finish()
            for built in dict.fromkeys(self._programs.values()):
                built.save()

    def _release(self) -> None:
        """After a failure. Buffers too large for a GPU would fail the next, smaller run too."""
        try:
            self._queue.finish()
        finally:
            self._sizes = None
            for allocation in (*self._scratch, *self._inlets, *self._outlets):
                allocation.release()

    def _explain_shortage(self, error: BaseException, sizes: Mapping[str, int]) -> None:
        if isinstance(error, MemoryError | cl.MemoryError):
            need = self._footprint.greatest_need(_evaluator(sizes))
            raise DeviceError(f"{need}, and the device is out of memory: {error}") from None

    def _enqueue(self, steps: Sequence[Launch | Repeat], trips: dict[str, int]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                assert self._sizes is not None
                for trip in range(evaluate(step.step.extent, self._sizes)):
                    self._enqueue(step.body, trips | {step.step.name: trip})
                continue
            bound = self._bound[step]
            if trips:
                bound.count(trips)
            if bound.items[0]:
                event = cl.enqueue_nd_range_kernel(
                    self._queue, bound.kernel, bound.items, bound.group
                )
                if self._recorded is not None:
                    self._recorded.append((step, event, self._sizes or {}))

    def _resize(self, sizes: Mapping[str, int]) -> None:
        value_of = _evaluator(sizes)
        self._sizes = None
        for allocation, size in zip(self._scratch, self._footprint.sizes(value_of), strict=True):
            allocation.reserve(size)
        for bound in self._bound.values():
            bound.resize(value_of)
        for outlet, (_, shape) in zip(self._outlets, self.module.outputs, strict=True):
            outlet.resize(tuple(map(value_of, shape)))
        self._sizes = dict(sizes)


def _evaluator(sizes: Mapping[str, int]) -> Callable[[Size], int]:
    @functools.cache  # a model's layers use the same few formulas
    def value_of(size: Size) -> int:
        try:
            return evaluate(size, sizes)
        except ZeroDivisionError:  # a position in an empty tensor, which nothing reads
            return 0

    return value_of
