"""Scatters on a GPU. Each gives the same bits on every run, however often an index repeats.

Atomics serve where their order cannot matter: they combine 32-bit integers, or find the last update
of each slot. Otherwise the updates are sorted by slot, and those of one slot are aggregated like
a running sum, so that even a slot that gets all of them is shared out.
"""

from collections.abc import Mapping

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Repeat, Scattering, Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common import ordered
from onnx_plaidml.compiler.schedules.common.spreading import spread
from onnx_plaidml.compiler.schedules.gpu import access, merging, running
from onnx_plaidml.compiler.schedules.gpu.access import below, count_of
from onnx_plaidml.compiler.schedules.gpu.carries import Carry, Restarting, carrier_for
from onnx_plaidml.compiler.schedules.gpu.extents import MOST_IN_TURN, counting_type, stays_within
from onnx_plaidml.compiler.schedules.gpu.sorting import Entries
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import BOOL, INT32, UINT32
from onnx_plaidml.tile import Aggregate, Function, Index, Size, product
from onnx_plaidml.tile.integers import as_poly, indexes_in, substitute
from onnx_plaidml.tile.sizes import ravel, unravel

_FEW_UPDATES = 64
_ATOMIC_AGGREGATES = (Aggregate.SUM, Aggregate.MIN, Aggregate.MAX)
_ATOMICS_PER_CORE = 2**20
"""Atomics on one cell take turns. A device with more cores gets through more of them in time."""
_MOST_ATOMICS = 2**27


def schedule(step: Scattering, target: Target) -> list[Kernel | Repeat | Stage]:
    count = product(axis.extent for axis in step.ordered)
    is_quick = count_of(step.ordered) <= _FEW_UPDATES or count_of(_free(step)) >= target.threads
    if is_quick and stays_within(count, MOST_IN_TURN):
        return [ordered.schedule(step, target)]
    most = min(_MOST_ATOMICS, _ATOMICS_PER_CORE * target.cores)
    if step.aggregate is None:
        slots = product(axis.extent for axis in _rows(step)) * step.slots
        if stays_within(slots, target.largest_buffer // INT32.itemsize) and stays_within(
            count, most
        ):
            return _by_claims(step, slots, target)
    elif _has_atomic(step) and stays_within(count, most):
        return [_by_atomics(step, step.aggregate, target)]
    return _by_sorting(step, target)


def _free(step: Scattering) -> list[Index]:
    return [axis for axis in step.stage.axes if axis not in step.ordered]


def _rows(step: Scattering) -> list[Index]:
    """The free axes along which the slots differ. Along the others, updates move as slices."""
    return [axis for axis in _free(step) if axis in indexes_in(step.slot)]


def _offset(axes: list[Index] | tuple[Index, ...]) -> Size:
    return ravel(axes, [axis.extent for axis in axes])


def _has_atomic(step: Scattering) -> bool:
    return step.stage.buffer.dtype in (INT32, UINT32) and step.aggregate in _ATOMIC_AGGREGATES


def _by_atomics(step: Scattering, aggregate: Aggregate, target: Target) -> Kernel:
    k, stage = KernelBuilder(), step.stage
    with spread(k, stage.axes, 1, target) as at:
        k.atomic(stage.buffer, stage.at(at).address, v.substitute(step.update, at), aggregate)
    return k.finish("atomics", stage.origins)


def _by_claims(step: Scattering, slots: Size, target: Target) -> list[Kernel | Repeat | Stage]:
    """Each slot learns the number of its last update, and only that one writes."""
    stage, rows, claims = step.stage, _rows(step), Buffer(INT32, slots)
    each = Index("slot", slots, is_axis=False)
    clearing = Stage(stage.origins, (each,), claims, each, v.literal(0, INT32))
    address = _offset(rows) * step.slots + step.slot
    number = v.cast(v.Integer(_offset(step.ordered)), INT32)

    k = KernelBuilder()
    with spread(k, [a for a in stage.axes if a in (*rows, *step.ordered)], 1, target) as at:
        k.atomic(claims, substitute(address, at), v.substitute(number, at), Aggregate.MAX)
    claiming = k.finish("claims", stage.origins)

    k, is_last = KernelBuilder(), v.call(Function.EQUAL, v.load(claims, address), number)
    with spread(k, stage.axes, 1, target) as at, k.when(v.substitute(is_last, at)):
        cell = stage.at(at)
        k.store(cell.buffer, cell.address, cell.value)
    clearing = clearing.at({each: 0}) if slots == 1 else clearing
    return [clearing, claiming, k.finish("scatter", stage.origins)]


def _by_sorting(step: Scattering, target: Target) -> list[Kernel | Repeat | Stage]:
    origins, buffer, rows, free = step.stage.origins, step.stage.buffer, _rows(step), _free(step)
    row, row_positions = access.flattened("row", rows)
    along, update_positions = access.flattened("update", step.ordered)
    slot = v.Integer(substitute(step.slot, row_positions | update_positions))
    entries = Entries.numbered(origins, row, along, v.cast(slot, counting_type(step.slots)))
    kernels, entries = merging.sort(entries, along.extent, target)

    line, free_positions = access.flattened("line", free)
    own_row = {row: substitute(_offset(rows), free_positions)}
    key, position = (v.substitute(field, own_row) for field in entries.entry)
    chosen = unravel(as_poly(v.Lookup(position, along.extent)), [a.extent for a in step.ordered])
    cell = free_positions | dict(zip(step.ordered, chosen, strict=True))
    address, update = substitute(step.stage.address, cell), v.substitute(step.update, cell)
    is_first, is_last = (_ends_slot(key, along, direction) for direction in (-1, 1))

    def store(k: KernelBuilder, at: Mapping[Index, Size], value: Value) -> None:
        with k.when(v.substitute(is_last, at)):
            k.store(buffer, substitute(address, at), v.substitute(value, at))

    if step.aggregate is None:
        k = KernelBuilder()
        with spread(k, [along, line], 1, target) as positions:
            store(k, positions, update)
        return [*kernels, k.finish("scatter", origins)]

    inner = carrier_for(step.aggregate, buffer.dtype)
    carrier, old = Restarting(inner), inner.of(v.load(buffer, address))

    def finish(k: KernelBuilder, at: Mapping[Index, Size], carry: Carry) -> None:
        store(k, at, inner.result(inner.join(old, carry[1:])))

    term, adjoin = carrier.restarted(update, is_first), len(rows) == len(free)
    sums = running.Running(origins, line, along, carrier, term, adjoin, finish)
    return [*kernels, *running.kernels_for(sums, target)]


def _ends_slot(key: Value, along: Index, direction: int) -> Value:
    """Whether the next sorted entry in a direction, if there is one, has another slot."""
    beside = along + direction
    differs = v.call(Function.NOT, v.call(Function.EQUAL, key, v.substitute(key, {along: beside})))
    return v.guarded((beside, *below(beside, along.extent)), differs, v.literal(True, BOOL))
