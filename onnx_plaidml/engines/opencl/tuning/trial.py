"""Run candidate kernels for one problem on seeded data, to check them and to time them."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence

import numpy as np
import pyopencl as cl

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.common.problems import Problem
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.opencl.compiler import Launch
from onnx_plaidml.engines.opencl.process import signals_kept
from onnx_plaidml.engines.opencl.programs import Built
from onnx_plaidml.engines.opencl.storage import as_bytes, driver_errors
from onnx_plaidml.tile.sizes import present

_SECONDS_PER_SAMPLE = 0.002
_MOST_RUNS_PER_SAMPLE = 100
_MOST_COPIES_OF_WEIGHTS = 32
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10}
"""As a share of the largest result, by the bytes in the narrowest float."""


class Bench:
    """The device memory that all the candidates for a problem read and write."""

    def __init__(
        self, problem: Problem, context: cl.Context, group_size: int, all_weight_bytes: int
    ) -> None:
        """`all_weight_bytes` is for the whole model."""
        self.context, self.group_size = context, group_size
        # In a large model a layer's weights have left the caches before it runs again.
        self.rotated_bytes = min(all_weight_bytes, 2 * context.devices[0].global_mem_cache_size)
        generator = np.random.default_rng(0)
        self._initial = {b: _random(b, generator) for b in (*problem.inputs, *problem.outputs)}
        self._outputs = problem.outputs
        buffers = [b for stage in problem.stages for b in (stage.buffer, *stage.buffers_read)]
        sizes = [b.dtype.itemsize for b in buffers if dtypes.is_float(b.dtype)]
        self._tolerance = _TOLERANCES[min(sizes, default=4)]
        with driver_errors("prepare the tuning"):
            self.queue = cl.CommandQueue(context)
            self.memory = {buffer: self.upload(array) for buffer, array in self._initial.items()}

    def upload(self, array: Array) -> cl.Buffer:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=as_bytes(array))

    def results(self, trial: "Trial") -> list[Array]:
        """The outputs are overwritten first, so that no candidate passes on another's work."""
        arrays = [self._initial[buffer].copy() for buffer in self._outputs]
        pairs = [(self.memory[b], as_bytes(a)) for b, a in zip(self._outputs, arrays, strict=True)]
        with driver_errors("run a candidate"), signals_kept():  # a first launch may compile
            for memory, cells in pairs:
                cl.enqueue_copy(self.queue, memory, cells)
            trial.enqueue()
            for memory, cells in pairs:
                cl.enqueue_copy(self.queue, cells, memory)
        return arrays

    def agrees(self, trial: "Trial", expected: Sequence[Array]) -> bool:
        return all(map(self._is_close, self.results(trial), expected))

    def _is_close(self, got: Array, want: Array) -> bool:
        if not dtypes.is_float(want.dtype):
            return got.tobytes() == want.tobytes()
        got, want = got.astype(np.float64), want.astype(np.float64)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        return np.allclose(got, want, 0, self._tolerance * largest, equal_nan=True)


class Trial:
    """One candidate's kernels, built and bound."""

    def __init__(self, bench: Bench, source: str, launches: Sequence[Launch]) -> None:
        self._bench, self._runs_per_sample = bench, 0
        buffers = {buffer for launch in launches for buffer in launch.buffers}
        weights = {buffer: buffer.contents() for buffer in buffers if buffer.contents}
        weight_bytes = max(1, sum(array.nbytes for array in weights.values()))
        copies = min(max(1, bench.rotated_bytes // weight_bytes), _MOST_COPIES_OF_WEIGHTS)
        with driver_errors("build a candidate"):
            self._program = Built(bench.context, source, is_cached=False)
            memory = bench.memory | {
                b: cl.Buffer(
                    bench.context, cl.mem_flags.READ_WRITE, present(b.size) * b.dtype.itemsize
                )
                for b in buffers - weights.keys() - bench.memory.keys()
            }
            self._memories = [
                memory | {buffer: bench.upload(array) for buffer, array in weights.items()}
                for _ in range(copies)
            ]
            self._runs = itertools.cycle(
                [[self._bind(each, m) for each in launches] for m in self._memories]
            )

    def enqueue(self) -> None:
        for kernel, items, group in next(self._runs):
            cl.enqueue_nd_range_kernel(self._bench.queue, kernel, (items,), (group,))

    def seconds(self) -> float:
        """One sample of the time that a run takes."""
        if not self._runs_per_sample:
            wanted = math.ceil(_SECONDS_PER_SAMPLE / self._time(1))
            self._runs_per_sample = min(wanted, _MOST_RUNS_PER_SAMPLE)
        return self._time(self._runs_per_sample)

    def _time(self, runs: int) -> float:
        with driver_errors("time a candidate"):
            start = time.perf_counter()
            for _ in range(runs):
                self.enqueue()
            self._bench.queue.finish()
            return (time.perf_counter() - start) / runs

    def _bind(
        self, launch: Launch, memory: Mapping[Buffer, cl.Buffer]
    ) -> tuple[cl.Kernel, int, int]:
        kernel = self._program.kernel(launch.name)
        whole = np.int64 if launch.has_long_indexes else np.int32
        sizes = (whole(present(size)) for size in launch.sizes)
        for number, argument in enumerate([*(memory[b] for b in launch.buffers), *sizes]):
            kernel.set_arg(number, argument)
        group = launch.group_size or self._bench.group_size
        return kernel, math.ceil(present(launch.items) / group) * group, group


def _random(buffer: Buffer, generator: np.random.Generator) -> Array:
    size = present(buffer.size)
    if dtypes.is_float(buffer.dtype):
        return generator.standard_normal(size, np.float32).astype(buffer.dtype)
    cells = generator.integers(0, 2 if buffer.dtype == dtypes.BOOL else 8, size)
    return cells.astype(dtypes.unsigned_like(buffer.dtype)).view(buffer.dtype)
