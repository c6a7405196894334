"""Running aggregates on a GPU.

A team of work items takes a chunk of a row, and each member a stretch of that. The members total
their stretches, learn in local memory what comes before each, and go through them again. A row of
several chunks first gets their totals, and the running aggregate of those by the same method.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import OrderedStage
from onnx_plaidml.compiler.schedules.common import ordered
from onnx_plaidml.compiler.schedules.gpu import access, records
from onnx_plaidml.compiler.schedules.gpu.access import below, count_of, power_above
from onnx_plaidml.compiler.schedules.gpu.carries import Carrier, Carry, carrier_for
from onnx_plaidml.compiler.schedules.gpu.extents import MOST_IN_TURN, stays_within
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Index, Size, ceil_divide, least

_SHORT_ROW = 32
_STRETCH = 8
_LONG_STRETCH = 32
"""For small teams, and where it saves launches."""
_CELLS_PER_LINE = 32


@dataclass(frozen=True)
class Running:
    """For each `row`, the running aggregate of `term` along `along`."""

    origins: tuple[Any, ...]
    row: Index
    along: Index
    carrier: Carrier
    term: Carry
    terms_adjoin: bool
    """Whether neighbours in memory are the terms of one row, or else those of several rows."""
    finish: Callable[[KernelBuilder, Mapping[Index, Size], Carry], None]
    """Stores the aggregate up to a position, with the term there."""


class _Shape(NamedTuple):
    members: int
    teams: int
    """A work-group has so many teams of so many members. Both are powers of two."""
    stretch: Size
    chunks: Size


def schedule(step: OrderedStage, target: Target) -> list[Kernel]:
    stage, (along,) = step.stage, step.ordered
    free, adjoin = [axis for axis in stage.axes if axis != along], stage.axes[-1] == along
    has_rows_to_spare = not adjoin and count_of(free) >= target.threads
    is_short = count_of([along]) <= _SHORT_ROW
    if (is_short or has_rows_to_spare) and stays_within(along.extent, MOST_IN_TURN):
        return [ordered.schedule(step, target)]
    row, positions = access.flattened("row", free)
    stage = stage.at(positions)
    reduction = stage.reduction
    assert reduction
    carrier = carrier_for(reduction.aggregate, reduction.dtype)

    def finish(k: KernelBuilder, at: Mapping[Index, Size], carry: Carry) -> None:
        cell = stage.finishing_at(at)
        value = v.replace(cell.value, {reduction.result: carrier.result(carry)})
        k.store(cell.buffer, cell.address, value)

    term = carrier.of(reduction.factors[0])
    return kernels_for(Running(stage.origins, row, along, carrier, term, adjoin, finish), target)


def kernels_for(running: Running, target: Target) -> list[Kernel]:
    shape = _choose_shape(running, target)
    if shape.chunks == 1:
        return [_Team(running, shape).finishing(running.carrier.empty)]
    row, chunk = running.row, Index("chunk", shape.chunks, is_axis=False)
    totals, ends = (records.buffers(running.term, row.extent * chunk.extent) for _ in range(2))

    def address(at_row: Size, at_chunk: Size) -> Size:
        if running.terms_adjoin:
            return at_row * chunk.extent + at_chunk
        return at_chunk * row.extent + at_row

    def store_end(k: KernelBuilder, at: Mapping[Index, Size], carry: Carry) -> None:
        records.store(k, ends, address(at[row], at[chunk]), carry)

    first, last = _Team(running, shape), _Team(running, shape)
    total = records.load(totals, address(row, chunk))
    of_totals = dataclasses.replace(running, along=chunk, term=total, finish=store_end)
    previous = records.load(ends, address(last.row, last.chunk - 1))
    before = [
        v.guarded([last.chunk - 1], *pair)
        for pair in zip(previous, running.carrier.empty, strict=True)
    ]
    return [
        first.totalling(totals, address(first.row, first.chunk)),
        *kernels_for(of_totals, target),
        last.finishing(before),
    ]


def _choose_shape(running: Running, target: Target) -> _Shape:
    rows, length = count_of([running.row]), count_of([running.along])
    room = max(1, target.local_bytes // (2 * records.bytes_in(running.term)))
    most = min(target.max_group_size, power_above(room + 1) // 2)
    members = min(most, power_above(length / _STRETCH))
    if not running.terms_adjoin:
        beside = min(most, _CELLS_PER_LINE, power_above(rows))
        members = min(members, most // beside, power_above(target.threads / rows))
    teams = min(most // members, power_above(rows))
    extent = running.along.extent
    if length <= members * _LONG_STRETCH and stays_within(extent, members * MOST_IN_TURN // 2):
        return _Shape(members, teams, ceil_divide(extent, members), 1)
    stretch = _STRETCH if members >= _CELLS_PER_LINE else _LONG_STRETCH
    return _Shape(members, teams, stretch, ceil_divide(extent, members * stretch))


class _Team:
    """Builds one kernel, in which a team takes one chunk."""

    def __init__(self, running: Running, shape: _Shape) -> None:
        self._k = k = KernelBuilder()
        self._running, self._shape, rows = running, shape, running.row.extent
        self.chunk = k.parallel("chunk", shape.chunks)
        first = k.parallel("rows", ceil_divide(rows, shape.teams)) * shape.teams
        self._thread = thread = k.work_group(shape.members * shape.teams)
        self._spacing = 1 if running.terms_adjoin else shape.teams
        self._member = thread // self._spacing % shape.members
        number = thread // shape.members if running.terms_adjoin else thread % shape.teams
        # A team past the end has no terms, but must reach the barriers.
        self.row = k.let("row", least(first + number, rows - 1), rows)
        self._is_real = below(first + number, rows)

    def totalling(self, totals: Sequence[v.Buffer], address: Size) -> Kernel:
        k = self._k
        total = self._totals(with_own=True)
        with k.when((*self._is_real, *below(self._shape.members - 2, self._member))):
            records.store(k, totals, address, total)
        return k.finish("totals", self._running.origins)

    def finishing(self, before_chunk: Carry) -> Kernel:
        k, running = self._k, self._running
        if self._shape.members == 1:
            carry = records.variables(k, "running", before_chunk)
        else:
            carry = self._totals(with_own=False)
            if self._shape.chunks != 1:
                records.assign(k, carry, running.carrier.join(before_chunk, carry))
        with self._adding_stretch(carry) as at:
            running.finish(k, at, carry)
        return k.finish("running", running.origins)

    def _totals(self, with_own: bool) -> list[v.Variable]:
        """The aggregate of the earlier members' stretches, and perhaps of this member's."""
        k, carrier, shape = self._k, self._running.carrier, self._shape
        total = records.variables(k, "total", carrier.empty)
        with self._adding_stretch(total):
            pass
        if shape.members == 1:
            return total
        threads, rounds = shape.members * shape.teams, shape.members.bit_length() - 1
        cells = records.shared(k, total, 2 * threads)

        def published(turn: int, distance: int) -> Carry:
            """The total of an earlier member. Two sides take turns, which saves a barrier."""
            mine = turn % 2 * threads + self._thread
            records.store(k, cells, mine, total)
            k.barrier()
            return records.load(cells, mine - distance * self._spacing)

        for turn in range(rounds):
            earlier = published(turn, 1 << turn)
            with k.when((self._member - (1 << turn),)):
                records.assign(k, total, carrier.join(earlier, total))
        if not with_own:
            earlier = published(rounds, 1)
            records.assign(k, total, carrier.empty)
            with k.when((self._member - 1,)):
                records.assign(k, total, earlier)
        return total

    @contextlib.contextmanager
    def _adding_stretch(self, carry: Sequence[v.Variable]) -> Iterator[dict[Index, Size]]:
        """A loop that adds each of the member's terms, and then gives its position."""
        k, running, stretch = self._k, self._running, self._shape.stretch
        start = (self.chunk * self._shape.members + self._member) * stretch
        extent, is_short = running.along.extent, isinstance(stretch, int) and stretch <= _STRETCH
        with (
            k.loop("step", stretch, unrolled=is_short) as step,
            k.when((*self._is_real, *below(start + step, extent))),
        ):
            at = {running.row: self.row, running.along: k.let("position", start + step, extent)}
            term = records.variables(k, "term", records.at(running.term, at))
            records.assign(k, carry, running.carrier.join(carry, term))
            yield at
