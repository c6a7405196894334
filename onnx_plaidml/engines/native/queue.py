"""A module as the table of steps that `pool.ll` runs, and the slots that hold its arguments."""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from onnx_plaidml import stopping
from onnx_plaidml.compiler.ir.expressions import Evaluator, Expression
from onnx_plaidml.compiler.ir.module import Launch, Module, Repetition
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.native import pool
from onnx_plaidml.engines.native.block import Block
from onnx_plaidml.engines.native.jit import Code
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.engines.runtime.driver import Runs, Timed
from onnx_plaidml.engines.runtime.exiting import is_exiting, stop_if_exiting

_BETWEEN_TRIPS = -1
"""A counter's value outside its loop."""
_LONG = 2**62
_ENTRIES = "loops entered"


class _Run(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("steps", "count", "slots", "threads", "pauses", "own_team"),
            *("position", "team", "team_bit", "is_under_way", "started", "ended"),
        )
    )


class NativeQueue:
    """Every command is carried out at once."""

    def __init__(self, module: Module, programs: Mapping[str, Code], threads: int) -> None:
        self._programs, self._first_size = programs, len(module.buffers)
        self._addresses = {name: code.address_of(name) for name, code in programs.items()}
        self._numbers: dict[Expression, int] = {}
        self._steps: list[Sequence[int]] = []
        self._launches: dict[int, Launch] = {}
        self._picks: list[Array] = []
        self._add(module.steps)
        self._table = np.array(self._steps, np.int64)
        self._slots = (ctypes.c_int64 * (self._first_size + len(self._numbers)))()
        counters = {*module.counters, _ENTRIES}
        self._counters = [n for size, n in self._numbers.items() if size in counters]
        self._sizes = [(n, size) for size, n in self._numbers.items() if size not in counters]
        self._item_slots = {self._steps[n][2] for n in self._launches}
        self._own_team = Block.zeros(3 * pool.LINE_BYTES)
        self._run = _Run(self._table.ctypes.data, len(self._table), ctypes.addressof(self._slots))
        self._run.own_team, self._threads = self._own_team.address, threads
        self._address = ctypes.addressof(self._run)
        self._pool: pool.Pool | None = None
        self._times: list[Timed] | None = None
        self._is_running = False
        self._rewind()

    def bind(self, buffer: int, memory: Block) -> None:
        self._slots[buffer] = memory.address

    def resize(self, value_of: Evaluator) -> None:
        slots = self._slots
        for number, size in self._sizes:
            slots[number] = value_of(size)
        # A model that is all small kernels starts no thread.
        most_items = max(map(slots.__getitem__, self._item_slots), default=1)
        self._run.threads = max(1, min(self._threads, most_items))
        self._pool = None

    def prime(self, progress: Progress | None) -> None:
        self._join_pool()

    def write(self, memory: Block, array: Array) -> None:
        np.ndarray(array.shape, array.dtype, memory.cells)[...] = array

    def copy(self, target: Block, source: Block, runs: Runs) -> None:
        def rows(memory: Block, pitch: int) -> Array:
            return np.ndarray((runs.number, runs.size), np.uint8, memory.cells, 0, (pitch, 1))

        rows(target, runs.target_pitch)[...] = rows(source, runs.source_pitch)

    def launch(self) -> None:
        helpers = self._pool
        if helpers is not pool.current() or helpers is None:
            helpers = self._join_pool()
        scratch = pool.caller.scratch.address
        self._is_running = True
        try:
            while helpers.lead(helpers.address, self._address, scratch):
                self._note_pause()
            self._is_running = False
        finally:
            if self._is_running:
                self.finish()

    def read(self, array: Array, memory: Block) -> None:
        array[...] = np.ndarray(array.shape, array.dtype, memory.cells)

    def refresh(self, memory: Block) -> None:
        pass

    def finish(self) -> None:
        if self._is_running:  # Ctrl-C has cut a run short
            if (helpers := pool.current()) is self._pool:
                helpers.abandon(helpers.address, self._address)
            self._rewind()

    def record(self, times: list[Timed] | None) -> None:
        self._times, self._run.pauses = times, times is not None

    def _join_pool(self) -> pool.Pool:
        helpers = pool.current()
        helpers.grow(self._run.threads)
        if self._is_running:  # in a thread of the process that forked this one
            self._rewind()
        self._pool = helpers
        return helpers

    def _note_pause(self) -> None:
        run = self._run
        if self._times is not None and not run.is_under_way:
            self._times.append(Timed(self._launches[run.position - 1], run.started, run.ended))
        if is_exiting():
            self.finish()
            stop_if_exiting()
        stopping.check()

    def _rewind(self) -> None:
        run = self._run
        run.position = run.team = run.team_bit = run.is_under_way = 0
        self._own_team.cells.fill(0)
        for number in self._counters:
            self._slots[number] = _BETWEEN_TRIPS
        self._is_running = False

    def _add(self, steps: Sequence[Launch | Repetition]) -> None:
        for step in steps:
            position = len(self._steps)
            if isinstance(step, Launch):
                self._picks.append(np.int64([*step.buffers, *map(self._slot, step.sizes)]))  # type: ignore[arg-type]
                picks = self._picks[-1].ctypes.data
                cycles = self._slot(_LONG if step.cycles is None else step.cycles)
                self._steps.append(
                    (self._addresses[step.name], picks, self._slot(step.items), cycles)
                )
                self._launches[position] = step
            else:
                # A loop is entered at its end, by a jump whose counter never reaches its limit.
                self._steps.append(())
                if step.limit is not None:
                    self._steps.append((1, step.stride, self._slot(step.counter), step.limit))
                self._add(step.body)
                counting = self._slot(step.counter), self._slot(step.trips)
                endless = self._slot(_ENTRIES), self._slot(2**63 - 1)
                self._steps[position] = 0, len(self._steps), *endless
                self._steps.append((0, position + 1, *counting))

    def _slot(self, size: Expression) -> int:
        return self._numbers.setdefault(size, self._first_size + len(self._numbers))
