"""Run candidate kernels for one problem on seeded data, to check them and to time them."""

import functools
import itertools
import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir.expressions import evaluator
from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.common.problems import Problem
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.runtime.building import programs_for
from onnx_plaidml.engines.runtime.driver import Driver, Memory
from onnx_plaidml.engines.runtime.host_arrays import as_bytes
from onnx_plaidml.tile.sizes import present

_SECONDS_PER_SAMPLE = 0.002
_MOST_RUNS_PER_SAMPLE = 100
_MOST_COPIES_OF_WEIGHTS = 32
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10}
"""As a share of the largest result, by the bytes in the narrowest float."""


class Bench:
    """The device memory that all the candidates for a problem read and write."""

    def __init__(
        self,
        problem: Problem,
        inputs: Sequence[Buffer],
        driver: Driver,
        all_weight_bytes: int,
        is_tf32: bool,
    ) -> None:
        """`all_weight_bytes` is for the whole model."""
        self.driver = driver
        # In a large model a layer's weights have left the caches before it runs again.
        self.rotated_bytes = min(all_weight_bytes, 2 * driver.cache_bytes)
        generator = np.random.default_rng(0)
        self._initial = [_random(buffer, generator) for buffer in problem.outputs]
        buffers = [b for stage in problem.stages for b in (stage.buffer, *stage.buffers_read)]
        sizes = [b.dtype.itemsize for b in buffers if dtypes.is_float(b.dtype)]
        self._tolerance = _TOLERANCES[2 if is_tf32 and 4 in sizes else min(sizes, default=4)]
        with driver.working("prepare the tuning"):
            self.inputs = [driver.upload(as_bytes(_random(b, generator))) for b in inputs]
            self.outputs = [driver.allocate(array.nbytes) for array in self._initial]

    def results(self, trial: "Trial") -> list[Array]:
        """The outputs are overwritten first, so that no candidate passes on another's work."""
        arrays, queue = [array.copy() for array in self._initial], trial.queue
        pairs = list(zip(self.outputs, arrays, strict=True))
        with self.driver.working("run a candidate"), self.driver.compiling():
            try:
                for memory, array in pairs:
                    queue.write(memory, array)
                queue.launch()
                for memory, array in pairs:
                    queue.read(array, memory)
            finally:
                queue.finish()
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

    def __init__(self, bench: Bench, module: Module) -> None:
        self._driver = driver = bench.driver
        self._runs_per_sample, value_of = 0, evaluator(module.examples)
        weights = {n: as_bytes(b.contents()) for n, b in enumerate(module.buffers) if b.contents}
        weight_bytes = max(1, sum(cells.size for cells in weights.values()))
        copies = min(max(1, bench.rotated_bytes // weight_bytes), _MOST_COPIES_OF_WEIGHTS)
        ports = [*module.inputs, *(number for number, _ in module.outputs)]
        shared = dict(zip(ports, [*bench.inputs, *bench.outputs], strict=True))
        with driver.working("build a candidate"):
            programs = programs_for(module, functools.partial(driver.build, is_cached=False))
            for number, buffer in enumerate(module.buffers):
                if number not in shared and number not in weights:
                    shared[number] = driver.allocate(value_of(buffer.bytes))
            self._shared = shared
            self._weights = itertools.cycle(
                [
                    {n: driver.upload(cells.copy()) for n, cells in weights.items()}
                    for _ in range(copies)
                ]
            )
            self.queue = driver.load(module, programs)
            self.queue.resize(value_of)
            self._bind(shared | next(self._weights))
            self.queue.prime(None)

    def _bind(self, memories: Mapping[int, Memory]) -> None:
        for number, memory in memories.items():
            self.queue.bind(number, memory)

    def seconds(self) -> float:
        """One sample of the time that a run takes."""
        if not self._runs_per_sample:
            wanted = math.ceil(_SECONDS_PER_SAMPLE / self._time(1))
            self._runs_per_sample = min(wanted, _MOST_RUNS_PER_SAMPLE)
        return self._time(self._runs_per_sample)

    def _time(self, runs: int) -> float:
        with self._driver.working("time a candidate"):
            start = time.perf_counter()
            for _ in range(runs):
                self._bind(next(self._weights))
                self.queue.launch()
            self.queue.finish()
            return (time.perf_counter() - start) / runs


def _random(buffer: Buffer, generator: np.random.Generator) -> Array:
    size = present(buffer.size)
    if dtypes.is_float(buffer.dtype):
        return generator.standard_normal(size, np.float32).astype(buffer.dtype)
    cells = generator.integers(0, 2 if buffer.dtype == dtypes.BOOL else 8, size)
    return cells.astype(dtypes.unsigned_like(buffer.dtype)).view(buffer.dtype)
