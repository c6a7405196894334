"""Branches and loops that the host steers. Their bodies run on the device.

Most loops never come here: `loop_stages` puts them into a segment.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import BOOL, INT64, STRING, Array, DType
from onnx_plaidml.errors import InputError, ModelError
from onnx_plaidml.graph import Graph, Node, ValueInfo
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import axis_of, require
from onnx_plaidml.ops.common.host_values import (
    as_tensor,
    one_integer,
    one_value,
    require_data,
    require_one_type,
)
from onnx_plaidml.ops.common.subgraph import Subgraph
from onnx_plaidml.ops.registry import host_step, register
from onnx_plaidml.ops.registry.bounds import require_bounded, require_few_axes
from onnx_plaidml.ops.registry.traits import Steering


class _Branching(Steering):
    runs_one_graph_once = True

    def handed_on(self, node: Node, graph: Graph) -> range:
        return range(len(graph.outputs))

    def links(self, node: Node, graph: Graph) -> Iterator[tuple[str, str]]:
        return zip(node.outputs, _results(graph), strict=False)

    def branch(self, node: Node, condition: Array) -> Graph | None:
        if condition.size != 1:
            return None
        return node.subgraphs["then_branch" if condition.item() else "else_branch"]


class _Looping(Steering):
    """Carried values follow the count and the condition, and in the body's outputs its verdict."""

    def read_inputs(self, node: Node) -> Sequence[str]:
        return node.inputs[:2]

    def handed_on(self, node: Node, graph: Graph) -> range:
        return range(1, len(node.inputs) - 1)

    def links(self, node: Node, graph: Graph) -> Iterator[tuple[str, str]]:
        carried = zip(node.inputs[2:], graph.inputs[2:], _results(graph)[1:], strict=False)
        for output, (first, inside, result) in zip(node.outputs, carried, strict=False):
            yield from [(inside.name, first), (inside.name, result), (output, inside.name)]


def _results(graph: Graph) -> list[str]:
    return [graph.source_of(info.name) for info in graph.outputs]


def _axes_of_trips(node: Node) -> list[int | None]:
    carried = len(node.inputs[2:])
    return [None if position < carried else 0 for position in range(len(node.outputs))]


@register("If", since=1, on_host=True, steering=_Branching())
def branch(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    taken = then_branch if one_value("the condition", condition) else else_branch
    taken.require_arity(0, 1)
    return tuple(taken())


@register("Loop", since=1, on_host=True, steering=_Looping(), counted_axes=_axes_of_trips)
def loop(
    limit: Array | None = None, condition: Array | None = None, *carried: Any, body: Subgraph
) -> tuple[Any, ...]:
    """The body's condition counts even if the node has none: exporters write `break` that way."""
    count = len(carried)
    body.require_arity(2 + count, 1 + count)
    trips = itertools.count() if limit is None else range(one_integer("the trip count", limit))
    going = condition is None or one_value("the condition", condition)
    trip_info, condition_info, *_ = body.inputs
    true = _scalar(True, BOOL, condition_info)
    rows: list[list[Any]] = []
    for trip in trips:
        if not going:
            break
        verdict, *results = body(_scalar(trip, INT64, trip_info), true, *carried)
        going = one_value("the body's condition", verdict)
        carried = tuple(results[:count])
        _append(rows, results[count:])
    first_inputs = _scalar(0, INT64, trip_info), true, *carried
    return *carried, *(_stacked(rows) if rows else _no_rows(body, first_inputs, 1 + count))


@host_step("Scan", since=9)
def scan(
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> tuple[Array, ...]:
    states, scanned = _states_and_scanned(inputs, num_scan_inputs, body)
    axes = _one_each("scan_input_axes", scan_input_axes, scanned)
    scanned = [np.moveaxis(x, axis_of(a, x.ndim), 0) for x, a in zip(scanned, axes, strict=True)]
    scanned = _directed("scan_input_directions", scan_input_directions, scanned)
    states, stacks = _scan_forward(body, states, scanned)
    stacks = _directed("scan_output_directions", scan_output_directions, stacks)
    axes = _one_each("scan_output_axes", scan_output_axes, stacks)
    stacks = [np.moveaxis(y, 0, axis_of(a, y.ndim)) for y, a in zip(stacks, axes, strict=True)]
    return *states, *stacks


@host_step("Scan", since=8)
def scan_batches(
    lengths: Array | None = None,
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> tuple[Array, ...]:
    states, scanned = _states_and_scanned(inputs, num_scan_inputs, body)
    require(scanned[0].ndim >= 2, "a scan input needs a batch axis and a sequence axis")
    batch, longest = scanned[0].shape[:2]
    fits = all(x.shape[:2] == (batch, longest) for x in scanned)
    fits &= all(state.shape[:1] == (batch,) for state in states)
    require_data(fits, "the inputs differ in batch size or length")
    if not batch:
        first_inputs = [*(_blank(s, 1) for s in states), *(_blank(x, 2) for x in scanned)]
        stacks = _no_rows(body, first_inputs, len(states))
        return *states, *(y.reshape(0, longest, *y.shape[1:]) for y in stacks)
    lengths = np.full(batch, longest) if lengths is None else as_tensor("sequence_lens", lengths)
    require(lengths.dtype.kind in "iu", f"sequence_lens is {lengths.dtype}; expected integers")
    fits = lengths.shape == (batch,) and all(0 <= length <= longest for length in lengths)
    require_data(fits, f"sequence_lens must be {batch} lengths from 0 to {longest}")
    rows = []
    for n, length in enumerate(lengths.tolist()):
        pieces = _directed("directions", directions, [x[n, :length] for x in scanned])
        finals, stacks = _scan_forward(body, [state[n, ...] for state in states], pieces)
        padding = (_filled((longest - length, *y.shape[1:]), y.dtype) for y in stacks)
        rows.append([*finals, *map(np.concatenate, zip(stacks, padding, strict=True))])
    return tuple(_stacked(rows))


def _states_and_scanned(
    inputs: Sequence[Any], count: int, body: Subgraph
) -> tuple[list[Array], list[Array]]:
    require(0 < count <= len(inputs), f"num_scan_inputs is {count}; expected 1 to {len(inputs)}")
    body.require_arity(len(inputs), len(inputs) - count)
    tensors = [as_tensor("an input", value) for value in inputs]
    return tensors[:-count], tensors[-count:]


def _scan_forward(
    body: Subgraph, states: list[Array], scanned: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """The final states, and the outputs stacked along axis 0."""
    lengths = [len(x) for x in scanned]
    require_data(len(set(lengths)) == 1, f"the scan inputs differ in length: {lengths}")
    count = len(states)
    if not lengths[0]:
        return states, _no_rows(body, [*states, *(_blank(x, 1) for x in scanned)], count)
    rows: list[list[Any]] = []
    for step in range(lengths[0]):
        results = body(*states, *(x[step, ...] for x in scanned))
        states = results[:count]
        _append(rows, results[count:])
    return states, _stacked(rows)


def _one_each(name: str, values: Sequence[int] | None, tensors: Sequence[Array]) -> Sequence[int]:
    values = values or [0] * len(tensors)
    require(len(values) == len(tensors), f"{name} must have {len(tensors)} value(s)")
    return values


def _directed(name: str, directions: Sequence[int] | None, tensors: list[Array]) -> list[Array]:
    directions = _one_each(name, directions, tensors)
    require(set(directions) <= {0, 1}, f"{name} is {list(directions)}; each must be 0 or 1")
    return [x[::-1] if back else x for x, back in zip(tensors, directions, strict=True)]


def _append(rows: list[list[Any]], row: list[Any]) -> None:
    """Keep a trip's scan outputs, unless they grow past the limit. With none, one row will do."""
    if row or not rows:
        rows.append(row)
    for value in row:
        require_room((len(rows), *as_tensor("a scan output", value).shape), value.dtype)


def _stacked(rows: Sequence[Sequence[Any]]) -> list[Array]:
    """For each scan output, its values from all trips along a new first axis."""
    stacks = []
    for column in zip(*rows, strict=True):
        shapes = list(dict.fromkeys(as_tensor("a scan output", value).shape for value in column))
        require_data(len(shapes) == 1, f"a scan output changes shape between trips: {shapes[:2]}")
        require_one_type(column)
        stacks.append(np.stack(column))
    return stacks


def _no_rows(body: Subgraph, first_inputs: Sequence[Any], start: int) -> list[Array]:
    """The scan outputs of no trips at all, which are the body's outputs from `start` on.

    Where the model leaves a shape or a type open, a trial trip shows it. That trip may fail,
    since it was not meant to happen; for the same reason an inner Loop might never end.
    """
    declared = body.outputs[start:]
    may_hang = any(node.operator == "Loop" for node in body.graph.all_nodes())
    if not all(map(_is_complete, declared)) and not may_hang:
        with contextlib.suppress(ModelError, InputError):
            return [stack[:0] for stack in _stacked([body(*first_inputs)[start:]])]
    stacks = []
    for name, dtype, shape, _ in declared:
        require(dtype is not None, f"no trip ran, and the scan output {name!r} declares no type")
        sizes = [0, *(size if isinstance(size, int) else 0 for size in shape or ())]
        assert dtype is not None
        require_few_axes(len(sizes))
        require_bounded(f"the scan output {name!r}", sizes, dtype)
        stacks.append(np.empty(sizes, dtype))
    return stacks


def _is_complete(info: ValueInfo) -> bool:
    known_shape = info.shape is not None and all(isinstance(size, int) for size in info.shape)
    return known_shape and info.dtype is not None


def _scalar(value: int, dtype: DType, declared: ValueInfo) -> Array:
    require_few_axes(len(declared.shape or ()))
    return np.full([1] * len(declared.shape or ()), value, dtype)


def _blank(x: Array, axes: int) -> Array:
    """A stand-in for one slice of `x`, less its first so many axes."""
    return _filled(x.shape[axes:], x.dtype)


def _filled(shape: Sequence[int], dtype: DType) -> Array:
    return np.full(shape, "" if dtype == STRING else 0, dtype)
