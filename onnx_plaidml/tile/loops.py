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
    stacks: list[t.Tensor]
    """The rows of all trips. Those of trips that were not made may hold anything."""
    made: t.Tensor
    """How many trips were made."""
    histories: dict[int, t.Tensor]
    """For the states that are also rows, by the number of the row."""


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
    for x in dict.fromkeys(results):
        if x not in outer and x.operands and 0 not in x.shape:
            unread = build.placeholder(f"result{len(states)}", x.shape, x.dtype)
            states.append(_State(build.zeros(x.shape, x.dtype), unread, x))
    step, limit = build.placeholder("step", (), INT64), build.cast(condition, INT64)
    loop = _statement(1, step, states, (), None, limit, (False,) * len(states), {}, outer)
    outcomes = {x: t.Outcome(x.shape, x.dtype, loop, n) for n, (*_, x) in enumerate(states)}
    return [outcomes.get(x, x) for x in results]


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
    wanted = [] if trips == 0 else [row for row in dict.fromkeys(rows) if 0 not in row.shape]
    recorded = tuple(state.after in wanted for state in states)
    own_rows = [row for row in wanted if all(state.after is not row for state in states)]

    count = build.scalar(trips, INT64)
    if limit is not None:
        count = idioms.clamp(limit, 0, count)
    finals = dict(unchanged)
    stacks: dict[t.Tensor, t.Tensor] = {}
    histories: dict[t.Tensor, t.Tensor] = {}
    if trips != 0 and (states or own_rows or verdict is not None):
        loop = _statement(trips, step, states, own_rows, verdict, limit, recorded, unchanged)
        if verdict is not None:
            count = t.Outcome((), INT64, loop, loop.results)
        for number, row in enumerate(own_rows, len(states)):
            stacks[row] = t.Outcome((trips, *row.shape), row.dtype, loop, number)
        for number, (first, old, new) in enumerate(states):
            if not recorded[number]:
                finals[old] = t.Outcome(first.shape, first.dtype, loop, number)
                continue
            history = t.Outcome((trips + 1, *first.shape), first.dtype, loop, number)
            histories[new], stacks[new] = history, idioms.narrow(history, 0, 1, trips)
            if loop.is_counted:
                finals[old] = build.reshape(idioms.narrow(history, 0, trips, 1), first.shape)
            else:
                finals[old] = idioms.take(history, count, 0)
    return Repeated(
        [finals[state] for state in before],
        [stacks[x] if x in stacks else build.zeros((trips, *x.shape), x.dtype) for x in rows],
        count,
        {number: histories[row] for number, row in enumerate(rows) if row in histories},
    )


class _State(NamedTuple):
    initial: t.Tensor
    before: t.Input
    after: t.Tensor


def _statement(
    trips: Size,
    step: t.Input,
    states: Sequence[_State],
    rows: Sequence[t.Tensor],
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

    results = [*(state.after for state in states), *rows, *([] if verdict is None else [verdict])]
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
    return t.Scan((), BOOL, trips, limit, initial, tuple(captured), body, recorded, len(rows))
