"""A compiled module on a device. Arguments are bound once, so a warm run only enqueues."""

import collections
import contextlib
import threading
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from onnx_plaidml.cache import cache_folder
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.opencl.compiler import Launch, Module, launches_in
from onnx_plaidml.engines.opencl.memory import share_allocations
from onnx_plaidml.engines.opencl.stages import Repeat
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.engines.opencl.values import Buffer
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.tile.integers import evaluate, indexes_in


class _Bound:
    """A launch with a kernel object of its own, which holds its arguments."""

    def __init__(self, launch: Launch, program: cl.Program, group_size: int) -> None:
        self.launch = launch
        self.kernel = cl.Kernel(program, launch.name)
        device = program.devices[0]
        limit = self.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        self.group = (launch.group_size or min(group_size, limit),)
        self.items = self.group

    def bind(self, memory: Mapping[Buffer, cl.Buffer], sizes: Mapping[str, int]) -> None:
        for number, buffer in enumerate(self.launch.buffers):
            self.kernel.set_arg(number, memory[buffer])
        self.set_sizes(sizes, counters=False)
        self.items = (-(-evaluate(self.launch.items, sizes) // self.group[0]) * self.group[0],)

    def set_sizes(self, sizes: Mapping[str, int], counters: bool) -> None:
        """Set the arguments that count the trips of a Repeat, or else all the others."""
        kind = np.int64 if self.launch.has_long_indexes else np.int32
        for number, size in enumerate(self.launch.sizes, len(self.launch.buffers)):
            if bool(indexes_in(size)) == counters:
                self.kernel.set_arg(number, kind(evaluate(size, sizes)))


class OpenCLExecutable:
    host_origins: Collection[Any] = ()

    def __init__(self, module: Module, context: cl.Context, target: Target) -> None:
        self.module = module
        self._context = context
        self._lock = threading.Lock()
        self._groups = share_allocations(module)
        self._memory: dict[Buffer, cl.Buffer] = {}
        self._sizes: Mapping[str, int] | None = None
        launches = list(launches_in(module.steps))
        self.kernel_count = len(launches)
        with driver_errors("compile the model"):
            self._queue = cl.CommandQueue(context)
            program = _build(context, module.source)
            self._bound = {
                launch: _Bound(launch, program, target.group_size) for launch in launches
            }
            for buffer in dict.fromkeys(b for launch in launches for b in launch.buffers):
                if buffer.contents:
                    self._memory[buffer] = self._upload(buffer.contents())

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        with self._lock, driver_errors("run the model"):
            try:
                return self._run(inputs, sizes)
            except BaseException:
                self._queue.finish()  # the device may still be using the arrays
                raise

    def prime(self, progress: Progress | None) -> None:
        """Launch one work-group of each kernel, because some drivers compile only then."""
        distinct = {launch.name: bound for launch, bound in self._bound.items()}
        with driver_errors("compile the model"):
            self._bind(self.module.example_sizes())
            for done, bound in enumerate(distinct.values()):
                if progress:
                    progress(done, len(distinct))
                bound.set_sizes(collections.defaultdict(int), counters=True)
                cl.enqueue_nd_range_kernel(
                    self._queue, bound.kernel, bound.group, bound.group
                ).wait()

    def _run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        if sizes != self._sizes:
            self._bind(sizes)
        queue, memory = self._queue, self._memory
        # Dropping a transfer's event waits for it, so the events are kept until the end.
        transfers = [
            cl.enqueue_copy(
                queue, memory[buffer], _bytes(np.ascontiguousarray(array)), is_blocking=False
            )
            for buffer, array in zip(self.module.inputs, inputs, strict=True)
        ]
        self._enqueue(self.module.steps, {})
        outputs = [np.empty(shape, dtype) for shape, dtype in self._results]
        for array, (buffer, _) in zip(outputs, self.module.outputs, strict=True):
            transfers.append(
                cl.enqueue_copy(queue, _bytes(array), memory[buffer], is_blocking=False)
            )
        transfers[-1].wait()
        return outputs

    def _enqueue(self, steps: Sequence[Launch | Repeat], trips: dict[str, int]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                assert self._sizes is not None
                for trip in range(evaluate(step.step.extent, self._sizes)):
                    self._enqueue(step.body, trips | {step.step.name: trip})
                continue
            bound = self._bound[step]
            if trips:
                bound.set_sizes(trips, counters=True)
            cl.enqueue_nd_range_kernel(self._queue, bound.kernel, bound.items, bound.group)

    def _bind(self, sizes: Mapping[str, int]) -> None:
        self._sizes = None
        for group in self._groups:
            needed = max(evaluate(buffer.size, sizes) * buffer.dtype.itemsize for buffer in group)
            if group[0] not in self._memory or self._memory[group[0]].size < needed:
                self._memory |= dict.fromkeys(group, self._allocate(needed))
        for bound in self._bound.values():
            bound.bind(self._memory, sizes)
        self._results = [
            ([evaluate(size, sizes) for size in shape], buffer.dtype)
            for buffer, shape in self.module.outputs
        ]
        self._sizes = dict(sizes)

    def _allocate(self, size: int, contents: Array | None = None) -> cl.Buffer:
        limit = self._context.devices[0].max_mem_alloc_size
        if size > limit:
            raise DeviceError(f"a tensor needs {size:,} bytes; the device allows {limit:,} at most")
        if contents is None:
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=_bytes(contents))

    def _upload(self, array: Array) -> cl.Buffer:
        return self._allocate(array.nbytes, array)


@contextlib.contextmanager
def driver_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (cl.Error, MemoryError) as error:
        raise DeviceError(f"the OpenCL driver failed to {action}: {error}") from error


def _build(context: cl.Context, source: str) -> cl.Program:
    """PoCL and NVIDIA's driver keep their own caches on disk; pyopencl keeps one for the others."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return cl.Program(context, source).build(["-w"], cache_dir=str(cache_folder("binaries")))


def _bytes(array: Array) -> Array:
    """The buffer protocol does not know ml_dtypes' types."""
    return array.reshape(-1).view(np.uint8)
