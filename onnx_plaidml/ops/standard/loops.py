"""Loop and Scan as Tile, for bodies whose shapes do not change between trips.

A refusal here is no error: the plan then takes the host step of `control_flow`.
"""

from collections.abc import Callable, Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import BOOL, INT64
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.ops.common.checks import axis_of, only, require, require_shape
from onnx_plaidml.ops.common.subgraph import Subgraph
from onnx_plaidml.ops.registry.inlining import Scope, form
from onnx_plaidml.tile import Shape, Size, Tensor, Trip
from onnx_plaidml.tile.loops import ENDLESS, Repeated, Traced, only_if, trace
from onnx_plaidml.tile.program import walk
from onnx_plaidml.tile.sizes import estimate
from onnx_plaidml.tile.tensors import Contraction, Scan

_MANY_TRIPS = 2**20
"""A longer loop looks in each trip whether a check has failed."""
_ROOM_BYTES = 64 * 1024 * 1024
_FEWEST_ROWS, _MOST_ROWS = 16, 2**18
"""The room for the rows of a loop that ends by its condition, long before its trip count."""


@form()
def carrying_loop(
    limit: Tensor | None, condition: Tensor | None, *carried: Tensor, body: Subgraph, scope: Scope
) -> list[Tensor]:
    """With nothing to stack, no shape depends on the trip count, so that may be data."""
    trips: Size = ENDLESS
    if limit is not None:
        require(dtypes.is_integer(limit.dtype), "the trip count is not an integer")
        limit = tile.reshape(limit, ())
        if (known := scope.sizes(limit)) is not None:
            trips, limit = _trips(known), None
        else:
            limit = tile.cast(limit, INT64)
    traced = _traced_loop(carried, body, scope)
    return _repeat(traced, trips, _unless(condition, limit, scope), scope).states


@form(sizes=["limit"])
def stacking_loop(
    limit: Shape | None,
    condition: Tensor | None,
    *carried: Tensor,
    body: Subgraph,
    scope: Scope,
    may_end_early: bool,
) -> list[Tensor]:
    """If it may end early, its stacks have spare rows, and the last result counts the real ones."""
    trips = wanted = ENDLESS if limit is None else _trips(limit)
    traced = _traced_loop(carried, body, scope)
    if may_end_early:
        row_bytes = sum(estimate(row.size) * row.dtype.itemsize for row in traced.trip.rows)
        room = min(max(_ROOM_BYTES // max(row_bytes, 1), _FEWEST_ROWS), _MOST_ROWS)
        trips = wanted if wanted <= 4 * room else room
    repeated = _repeat(traced, trips, _unless(condition, None, scope), scope)
    count = repeated.made
    if trips is not wanted:
        count = tile.assumed(count, count < trips, "it makes more trips than there is room for")
    elif not may_end_early:
        count = tile.assumed(count, tile.equal(count, trips), "it ends before its trip count")
    return [*repeated.states, *repeated.stacks, count]


@form(sizes=["count"])
def first_rows(stack: Tensor, count: Shape) -> Tensor:
    return tile.narrow(stack, 0, 0, count[0])


@form()
def unchanged(x: Tensor) -> Tensor:
    return x


@form()
def scanning_loop(
    *inputs: Tensor,
    body: Subgraph,
    scope: Scope,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Tensor]:
    states, scanned = _states_and_scanned(inputs, num_scan_inputs, body)
    given = zip(_each(scan_input_axes, scanned), scanned, strict=True)
    axes = [axis_of(axis, x.rank) for axis, x in given]
    trips, backward = scanned[0].shape[axes[0]], _backward(scan_input_directions, scanned)
    lengths = (x.shape[axis] for x, axis in zip(scanned, axes, strict=True))
    require(all(tile.same(length, trips) for length in lengths), "its inputs differ in length")

    def advance(step: Tensor, *states: Tensor) -> Trip:
        ways = zip(scanned, axes, backward, strict=True)
        slices = (tile.take(x, trips - 1 - step if back else step, a) for x, a, back in ways)
        results = body(*states, *slices)
        return Trip(results[: len(states)], results[len(states) :])

    repeated = _repeat(_traced(states, advance, scope), trips, None, scope)
    results, stacks = repeated.states, repeated.stacks
    axes, backward = _each(scan_output_axes, stacks), _backward(scan_output_directions, stacks)
    for stack, axis, back in zip(stacks, axes, backward, strict=True):
        stack = tile.narrow(stack, 0, trips - 1, trips, -1) if back else stack
        results.append(tile.move_axis(stack, 0, axis_of(axis, stack.rank)))
    return results


@form()
def scanning_loop_for_each(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    scope: Scope,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Tensor]:
    """The first version of Scan, which has a batch axis."""
    states, scanned = _states_and_scanned(inputs, num_scan_inputs, body)
    (batch, longest), backward = scanned[0].shape[:2], _backward(directions, scanned)
    fits = all(tile.same_shape(x.shape[:2], (batch, longest)) for x in scanned)
    fits &= all(tile.same_shape(x.shape[:1], (batch,)) for x in states)
    require(fits, "its inputs differ in batch size or length")
    if lengths is not None:
        require(dtypes.is_integer(lengths.dtype), "the lengths are not integers")
        require_shape("sequence_lens", lengths, [batch])
        lengths = tile.cast(lengths, INT64)
        fitting = (lengths >= 0) & (lengths <= longest)
        lengths = tile.assumed(lengths, fitting, "a length is out of range")

    def sequence(number: Tensor) -> Trip:
        length = None if lengths is None else tile.take(lengths, number, 0)
        last = (longest if length is None else length) - 1

        def advance(step: Tensor, *states: Tensor) -> Trip:
            slices = []
            for x, back in zip(scanned, backward, strict=True):
                cell, position = tile.indexes("i", x.shape[2:]), last - step if back else step
                slices.append(tile.gather(cell, x, (number[()], position[()], *cell)))
            results = body(*states, *slices)
            return Trip(results[: len(states)], results[len(states) :])

        initial = [tile.take(state, number, 0) for state in states]
        repeated = _repeat(_traced(initial, advance, scope), longest, length, scope)
        stacks = repeated.stacks
        if length is not None:
            live = tile.iota(longest) < length
            stacks = [tile.where(tile.along(live, 0, y.rank), y, 0) for y in stacks]
        return Trip((), [*repeated.states, *stacks])

    return _repeat(_traced((), sequence, scope), batch, None, scope).stacks


@form()
def branches(
    condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph, scope: Scope
) -> list[Tensor]:
    """An If inside a loop. A branch with little work is computed whether it is taken or not."""
    condition = _truth(condition)
    if (known := scope.known(condition)) is not None:
        return (then_branch if known else else_branch)()
    before, sides = scope.error_code, []
    for is_taken, branch in ((condition, then_branch), (~condition, else_branch)):
        scope.error_code = before
        results = [*branch(), scope.error_code]
        outer = {*branch.captured, before}
        if any(map(_is_costly, walk(results, skip=outer.__contains__))):
            results = only_if(is_taken, results, outer)
        sides.append(results)
    chosen = []
    for yes, no in zip(*sides, strict=True):
        agree = yes.dtype == no.dtype and tile.same_shape(yes.shape, no.shape)
        require(agree, "its branches differ in shape or type")
        chosen.append(yes if yes is no else tile.where(condition, yes, no))
    scope.error_code = chosen.pop()
    return chosen


def _is_costly(tensor: Tensor) -> bool:
    return isinstance(tensor, Scan) or (isinstance(tensor, Contraction) and len(tensor.reads) > 1)


def _traced_loop(carried: Sequence[Tensor], body: Subgraph, scope: Scope) -> Traced:
    step_info, condition_info, *_ = body.inputs

    def advance(step: Tensor, *states: Tensor) -> Trip:
        true = _as_declared(tile.constant(True), condition_info)
        verdict, *results = body(_as_declared(step, step_info), true, *states)
        verdict = _truth(verdict)
        goes_on = None if scope.known(verdict) else verdict
        return Trip(results[: len(states)], results[len(states) :], goes_on)

    return _traced(carried, advance, scope)


def _traced(initial: Sequence[Tensor], advance: Callable[..., Trip], scope: Scope) -> Traced:
    """One trip, with the error code as its last state."""
    code, outer_step = scope.error_code, scope.step

    def checked_advance(step: Tensor, *states: Tensor) -> Trip:
        scope.step, scope.error_code = step, states[-1]
        trip = advance(step, *states[:-1])
        return trip._replace(states=[*trip.states, scope.error_code])

    traced = trace([*initial, code], checked_advance)
    scope.error_code, scope.step = code, outer_step
    return traced


def _repeat(traced: Traced, trips: Size, limit: Tensor | None, scope: Scope) -> Repeated:
    """A loop that may be long stops at a failed check: on wrong values it might never end."""
    trip = traced.trip
    if trip.verdict is not None or trips > _MANY_TRIPS:
        if scope.known(scope.error_code) is None:
            limit = _unless(tile.equal(scope.error_code, 0), limit, scope)
        if scope.step is not None:  # so that it is not moved before a loop that makes no trip
            limit = _unless(scope.step >= 0, limit, scope)
        if trip.states[-1] is not traced.before[-1]:
            is_sound = tile.equal(trip.states[-1], 0)
            verdict = is_sound if trip.verdict is None else trip.verdict & is_sound
            traced = traced._replace(trip=trip._replace(verdict=verdict))
    repeated = traced.repeated(trips, limit)
    scope.error_code = repeated.states.pop()
    return repeated


def _unless(condition: Tensor | None, limit: Tensor | None, scope: Scope) -> Tensor | None:
    """The limit, which is 0 unless the condition holds."""
    if condition is None or scope.known(condition := _truth(condition)):
        return limit
    return tile.where(condition, tile.constant(ENDLESS, INT64) if limit is None else limit, 0)


def _trips(limit: Shape) -> Size:
    count = only("the trip count", limit)
    return min(max(count, 0), ENDLESS) if isinstance(count, int) else tile.greatest(count, 0)


def _truth(condition: Tensor) -> Tensor:
    return tile.cast(tile.reshape(condition, ()), BOOL)


def _as_declared(scalar: Tensor, declared: ValueInfo) -> Tensor:
    return tile.reshape(scalar, [1] * len(declared.shape or ()))


def _states_and_scanned(
    inputs: Sequence[Tensor], count: int, body: Subgraph
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    require(0 < count <= len(inputs), "num_scan_inputs is out of range")
    body.require_arity(len(inputs), len(inputs) - count)
    return inputs[:-count], inputs[-count:]


def _each(values: Sequence[int] | None, tensors: Sequence[Tensor]) -> list[int]:
    return list(values or [0] * len(tensors))


def _backward(directions: Sequence[int] | None, tensors: Sequence[Tensor]) -> list[int]:
    require(set(directions or ()) <= {0, 1}, "a direction is neither 0 nor 1")
    return _each(directions, tensors)
