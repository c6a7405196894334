"""A module's kernel objects, and the command queue that launches them."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from onnx_plaidml.compiler.ir.expressions import Evaluator
from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.opencl import native_loop
from onnx_plaidml.engines.opencl.pinned import SMALLEST_COPY, Ring, Rings
from onnx_plaidml.engines.opencl.plain_loop import Bound, PlainLoop
from onnx_plaidml.engines.opencl.programs import Built
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.engines.runtime.driver import Runs, Timed
from onnx_plaidml.engines.runtime.exiting import stop_if_exiting
from onnx_plaidml.engines.runtime.host_arrays import as_bytes


class OpenCLQueue:
    def __init__(
        self,
        context: cl.Context,
        module: Module,
        programs: Mapping[str, Built],
        rings: Rings | None,
    ) -> None:
        """`rings` is None if the device shares the host's memory."""
        self._context, self._programs, self._rings = context, programs, rings
        self._queue = cl.CommandQueue(context)
        self._value_of: Evaluator | None = None
        counters = module.counters
        self._bound = {
            launch: Bound(launch, programs[launch.name], module.group_size, counters)
            for launch in module.launches
        }
        # Arguments are kept in the kernel objects, which the two loops share.
        self._limits: dict[int, Any] = dict.fromkeys(module.limits)
        self._plain = PlainLoop(module.steps, self._bound, self._limits)
        self._fastest: PlainLoop | native_loop.NativeLoop = self._plain
        if code := native_loop.loop_code():
            self._fastest = native_loop.NativeLoop(code, module, self._bound, self._limits)
        self._loop = self._fastest
        self._ring: Ring | None = None
        self._pending: list[Any] = []
        """Dropping a transfer's event would wait for it."""
        self._times: list[Timed] | None = None

    def bind(self, buffer: int, memory: cl.Buffer) -> None:
        self._loop.bind(buffer, memory)
        if buffer in self._limits:
            self._limits[buffer] = memory

    def resize(self, value_of: Evaluator) -> None:
        self._value_of = value_of
        self._loop.resize(value_of)

    def prime(self, progress: Progress | None) -> None:
        """Launch one work-group of each kernel, because some drivers compile only then."""
        assert self._value_of
        self._plain.resize(self._value_of)
        items = self._plain.items
        distinct = {launch.name: bound for launch, bound in self._bound.items() if items[launch]}
        try:
            for done, bound in enumerate(distinct.values()):
                stop_if_exiting()
                if progress:
                    progress(done, len(distinct))
                bound.count(collections.defaultdict(int))
                bound.compile_and_run(self._queue, bound.group)
        finally:
            self._queue.finish()
            for built in dict.fromkeys(self._programs.values()):
                built.save()

    def write(self, memory: cl.Buffer, array: Array) -> None:
        if array.size:
            cells = as_bytes(np.ascontiguousarray(array))
            if ring := self._ring_for(cells):
                ring.write(self._queue, memory, cells)
            else:
                self._pending.append(cl.enqueue_copy(self._queue, memory, cells, is_blocking=False))

    def copy(self, target: cl.Buffer, source: cl.Buffer, runs: Runs) -> None:
        event = cl.enqueue_copy(
            *(self._queue, target, source),
            src_origin=(0, 0),
            dst_origin=(0, 0),
            region=(runs.size, runs.number),
            src_pitches=(runs.source_pitch,),
            dst_pitches=(runs.target_pitch,),
        )
        self._pending.append(event)

    def launch(self) -> None:
        self._loop.enqueue(self._queue)

    def read(self, array: Array, memory: cl.Buffer) -> None:
        if array.size:
            cells = as_bytes(array)
            if ring := self._ring_for(cells):
                ring.read(self._queue, cells, memory)
            else:
                self._pending.append(cl.enqueue_copy(self._queue, cells, memory, is_blocking=False))

    def refresh(self, memory: cl.Buffer) -> None:
        # Only a mapping makes the driver bring the array up to date.
        mapped, _ = cl.enqueue_map_buffer(
            self._queue, memory, cl.map_flags.READ, 0, memory.size, np.uint8, is_blocking=False
        )
        self._pending += memory, mapped.base.release(self._queue)

    def finish(self) -> None:
        ring, self._ring, events = self._ring, None, self._plain.events
        try:
            try:
                if ring and self._rings:
                    self._rings.give_back(ring)
            finally:
                self._queue.finish()
            if self._pending:  # a queue finishes without an error though its commands have failed
                self._pending[-1].wait()
            if events and self._times is not None:
                self._times += (Timed(s, e.profile.start, e.profile.end) for s, e in events)
        finally:
            self._pending.clear()
            if events:
                events.clear()

    def record(self, times: list[Timed] | None) -> None:
        timing = 0 if times is None else cl.command_queue_properties.PROFILING_ENABLE
        self._queue, self._times = cl.CommandQueue(self._context, properties=timing), times
        loop = self._fastest if times is None else self._plain
        if self._value_of:
            loop.resize(self._value_of)
        self._loop, self._plain.events = loop, None if times is None else []

    def _ring_for(self, cells: Array) -> Ring | None:
        if self._rings is None or cells.size < SMALLEST_COPY:
            return None
        self._ring = self._ring or self._rings.take()
        return self._ring
