"""Build a Scan from a function that makes one trip."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from onnx_plaidml.dtypes import BOOL, INT64
from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile import build, codes, idioms
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import Size, settle
from onnx_plaidml.tile.program import Program, replace_operands, walk
from onnx_plaidml.tile.sizes import same_shape

ENDLESS = 2**62
"""The trips of a loop that only its limit or its verdict ends."""


class Trip(NamedTuple):
    states: Sequence[t.Tensor]
    rows: Sequence[t.Tensor] = ()
    """To be stacked."""
    verdict: t.Tensor | None = None
    """A bool scalar. If it is false, this trip is the last."""


class Repeated(NamedTuple):
    states: list[t.Tensor]
    histories: list[t.Tensor]
    """For each row, its value in trip `n` at `n + 1`. A state's history starts with the first."""
    made: t.Tensor
    """How many trips were made."""

    @property
    def stacks(self) -> list[t.Tensor]:
        """The rows of all trips. Those of trips that were not made may hold anything."""
        return [idioms.narrow(x, 0, 1, x.shape[0] - 1) for x in self.histories]


def scan(
    trips: Size, initial: t.Tensor, advance: Callable[[t.Tensor, t.Tensor], t.Tensor]
) -> t.Tensor:
    """All `trips + 1` states, stacked, of repeating `state = advance(step, state)`.

    `step` is an int64 scalar. What `advance` derives from neither argument is computed once.
    """
    shape = settle(trips) + 1, *initial.shape
    if shape[0] == 1 or 0 in shape:
        return build.reshape(initial, shape) if shape[0] == 1 else build.zeros(shape, initial.dtype)

    def trip(step: t.Tensor, state: t.Tensor) -> Trip:
        after = [advance(step, state)]
        return Trip(after, after)

    return repeat(trips, [initial], trip).histories[0]


def repeat(trips: Size, initial: Sequence[t.Tensor], advance: Callable[..., Trip]) -> Repeated:
    """Repeat `advance(step, *states)`. What does not change between trips is computed once."""
    return trace(initial, advance).repeated(trips)


class Traced(NamedTuple):
    """One trip, in terms of placeholders."""

    step: t.Input
    initial: Sequence[t.Tensor]
    before: Sequence[t.Tensor]
    trip: Trip

    def repeated(self, trips: Size, limit: t.Tensor | None = None) -> Repeated:
        """At most `trips` trips, and at most `limit`, which is an int64 scalar."""
        return _repeated(self, settle(trips), limit)


def trace(initial: Sequence[t.Tensor], advance: Callable[..., Trip]) -> Traced:
    step = build.placeholder("step", (), INT64)
    before = [
        x if 0 in x.shape else build.placeholder(f"state{n}", x.shape, x.dtype)
        for n, x in enumerate(initial)
    ]
    trip = advance(step, *before)
    for old, new in zip(initial, trip.states, strict=True):
        if new.dtype != old.dtype or not same_shape(new.shape, old.shape):
            raise ModelError(f"a state changes from {old} to {new} between steps")
    return Traced(step, initial, before, trip)


def only_if(
    condition: t.Tensor, results: Sequence[t.Tensor], outer: Collection[t.Tensor]
) -> list[t.Tensor]:
    """The results, or zeros. The work from `outer` to them is a loop of one trip or none."""
    states: list[_State] = []
    ready = [x in outer or not x.operands or 0 in x.shape for x in results]
    numbers = [None if skip else _number(x, states) for x, skip in zip(results, ready, strict=True)]
    step, limit = build.placeholder("step", (), INT64), build.cast(condition, INT64)
    loop = _statement(1, step, states, None, limit, (False,) * len(states), {}, outer)
    return [
        x if number is None else t.Outcome(x.shape, x.dtype, loop, number)
        for x, number in zip(results, numbers, strict=True)
    ]


def _repeated(traced: Traced, trips: Size, limit: t.Tensor | None) -> Repeated:
    step, initial, before, (after, rows, verdict) = traced
    states: list[_State] = []
    unchanged: dict[t.Tensor, t.Tensor] = {}
    for first, old, new in zip(initial, before, after, strict=True):
        if trips == 0 or 0 in old.shape or (new is old and new not in rows):
            unchanged[old] = first
        else:
            assert isinstance(old, t.Input)
            states.append(_State(first, old, new))
    row_numbers = [None if trips == 0 or 0 in x.shape else _number(x, states) for x in rows]

    count = build.scalar(trips, INT64)
    if limit is not None:
        count = idioms.clamp(limit, 0, count)
    outcomes: list[t.Tensor] = []
    if trips != 0 and (states or verdict is not None):
        recorded = tuple(n in row_numbers for n in range(len(states)))
        loop = _statement(trips, step, states, verdict, limit, recorded, unchanged)
        for number, (first, *_) in enumerate(states):
            shape = (trips + 1, *first.shape) if recorded[number] else first.shape
            outcomes.append(t.Outcome(shape, first.dtype, loop, number))
        if verdict is not None:
            count = t.Outcome((), INT64, loop, len(states))

    finals = dict(unchanged)
    for number, (state, outcome) in enumerate(zip(states, outcomes, strict=True)):
        if number not in row_numbers:
            finals[state.before] = outcome
        elif limit is None and verdict is None:
            finals[state.before] = build.reshape(
                idioms.narrow(outcome, 0, trips, 1), state.before.shape
            )
        else:
            finals[state.before] = idioms.take(outcome, count, 0)
    histories = [
        build.zeros((trips + 1, *row.shape), row.dtype) if number is None else outcomes[number]
        for row, number in zip(rows, row_numbers, strict=True)
    ]
    return Repeated([finals[state] for state in before], histories, count)


class _State(NamedTuple):
    initial: t.Tensor
    before: t.Input
    after: t.Tensor


def _number(row: t.Tensor, states: list[_State]) -> int:
    """The state that has this row as its value. If there is none, one is added."""
    for number, state in enumerate(states):
        if state.after is row:
            return number
    unread = build.placeholder(f"row{len(states)}", row.shape, row.dtype)
    states.append(_State(build.zeros(row.shape, row.dtype), unread, row))
    return len(states) - 1


def _statement(
    trips: Size,
    step: t.Input,
    states: Sequence[_State],
    verdict: t.Tensor | None,
    limit: t.Tensor | None,
    recorded: tuple[bool, ...],
    unchanged: dict[t.Tensor, t.Tensor],
    border: Collection[t.Tensor] | None = None,
) -> t.Scan:
    """The body is what depends on the step or the states, or else all the work past a `border`."""
    parameters = step, *(state.before for state in states)
    inner: dict[t.Tensor, t.Tensor] = {parameter: parameter for parameter in parameters}
    outer = dict(unchanged)
    captured: dict[t.Tensor, t.Input] = {}

    def inside(tensor: t.Tensor) -> t.Tensor:
        if tensor in inner:
            return inner[tensor]
        tensor = outer.get(tensor, tensor)
        if isinstance(tensor, t.Constant) or codes.is_coded(tensor):  # the body can then pack it
            return tensor
        if tensor not in captured:
            name = f"outer{len(captured)}"
            captured[tensor] = build.placeholder(name, tensor.shape, tensor.dtype)
        return captured[tensor]

    results = [*(state.after for state in states), *([] if verdict is None else [verdict])]
    for tensor in walk(results, None if border is None else border.__contains__):
        is_past = border is not None and (
            isinstance(tensor, t.Scan) or any(operand in border for operand in tensor.operands)
        )
        if is_past or any(operand in inner for operand in tensor.operands):
            inner[tensor] = replace_operands(tensor, {o: inside(o) for o in tensor.operands})
        elif any(operand in outer for operand in tensor.operands):
            outer[tensor] = replace_operands(tensor, outer)
    outputs = tuple(map(inside, results))
    body = Program((*parameters, *captured.values()), outputs)
    initial = tuple(state.initial for state in states)
    return t.Scan((), BOOL, trips, limit, initial, tuple(captured), body, recorded)
