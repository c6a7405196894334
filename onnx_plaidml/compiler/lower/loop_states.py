"""What a Scan keeps from trip to trip: its states, and the limit that its verdict lowers."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import Stage, Step
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.lower.places import Place
from onnx_plaidml.tile import Index, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.sizes import strides_of


class Home(NamedTuple):
    """Where a loop keeps a state: in one place, in two rows by turns, or in a row for each trip."""

    place: Place
    rows: int | None

    def at(self, trip: Size) -> Place:
        if self.rows == 1:
            return self.place
        return self.place.row(trip % self.rows if self.rows else trip)


def home_of(scan: t.Scan, number: int, outcome: Place | None) -> Home:
    if number >= len(scan.initial):  # a stack has no row for the time before the first trip
        unwanted = Home(Place.new(scan.body.outputs[number], is_output=True), 1)
        return Home(outcome.shifted(0, -1), None) if outcome else unwanted
    body, state = scan.body, scan.body.inputs[1 + number]
    if scan.recorded[number] and outcome:
        return Home(outcome, None)
    result = body.outputs[number]
    # A loop that fills a tensor piece by piece must not copy all of it in each trip.
    if (
        isinstance(result, t.Scatter)
        and result.operands.count(state) == 1
        and result.base is state
        and body.users[state] == [result]
        and state not in body.outputs
    ):
        return Home(outcome or Place.new(state), 1)
    return Home(Place(Buffer(state.dtype, 2 * state.size), 0, strides_of((2, *state.shape))), 2)


def with_verdict(
    body: list[Step], verdict: Buffer, limit: Buffer, step: Index, origins: tuple[Any, ...]
) -> list[Step]:
    """The body, which then makes this trip the last if the verdict is false."""
    goes_on = v.load(verdict, 0)
    last = body[-1]
    if isinstance(last, Stage) and last.buffer is verdict and not last.reduction:
        body, goes_on = body[:-1], last.value
    value = v.select(goes_on, v.load(limit, 0), v.Integer(step + 1))
    return [*body, Stage(origins, (), limit, 0, value)]
