"""Sequences, which are lists of arrays, and optionals, which are their value or None."""

import itertools
from typing import Any

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import Array
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import axis_of, require
from onnx_plaidml.ops.common.host_values import (
    as_tensor,
    one_integer,
    require_data,
    require_one_type,
)
from onnx_plaidml.ops.common.subgraph import Subgraph
from onnx_plaidml.ops.common.tolerating import tolerate
from onnx_plaidml.ops.registry import host_step

_INSERTS_PER_CHECK = 16


@host_step("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int | None = None) -> list[Array]:
    return []


@host_step("SequenceConstruct", since=11)
def sequence_construct(*tensors: Array) -> list[Array]:
    require_one_type(tensors)
    return list(tensors)


@host_step("SequenceLength", since=11)
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@host_step("SequenceAt", since=11)
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_place(position, sequence, last=len(sequence) - 1)]


@host_step("SequenceInsert", since=11)
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    require_one_type([*sequence[:1], tensor])
    if not len(sequence) % _INSERTS_PER_CHECK:
        _require_room_for([*sequence, tensor])
    place = _place(position, sequence, last=len(sequence))
    return [*sequence[:place], tensor, *sequence[place:]]


@host_step("SequenceErase", since=11)
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    require_data(sequence, "the sequence is empty")
    place = _place(position, sequence, last=len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


def _require_room_for(sequence: list[Array]) -> None:
    """A sequence may hold as much as one tensor."""
    require_room([sum(x.size for x in sequence)], sequence[0].dtype)


def _place(position: Array | None, sequence: list[Array], last: int) -> int:
    """A position counted from the front; `last` if none is given."""
    place, count = last if position is None else one_integer("position", position), len(sequence)
    require_data(-count <= place <= last, f"position {place} is outside a sequence of {count}")
    return place + count if place < 0 else place


@host_step("SplitToSequence", since=11)
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    is_unbinding = split is not None and not keepdims and not split.ndim and split == 1
    if split is None or tolerate(is_unbinding, "keepdims is 0 with a split of 1, and is heeded"):
        rows = np.moveaxis(np.expand_dims(x, axis + 1) if keepdims else x, axis, 0)
        return list(rows) if rows.ndim > 1 else [rows[number, ...] for number in range(length)]
    require(dtypes.is_integer(split.dtype) and split.ndim <= 1, "split must be 0-D or 1-D integers")
    sizes = split.tolist()
    if split.ndim:
        fits = min(sizes, default=0) >= 0 and sum(sizes) == length
        require_data(fits, f"split {sizes} does not add up to the axis of size {length}")
        bounds = [0, *itertools.accumulate(sizes)]
    else:
        require_data(sizes > 0, f"split is {sizes}; expected a positive size")
        bounds = [*range(0, length, sizes), length]
    return [x[*[slice(None)] * axis, start:stop] for start, stop in itertools.pairwise(bounds)]


@host_step("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    require_data(sequence, "the sequence is empty")
    require_one_type(sequence)
    axis = axis_of(axis, sequence[0].ndim + bool(new_axis))
    if not new_axis:  # as in Concat, an empty piece may have any other sizes
        sequence = [x for x in sequence if x.size or x.shape[axis:][:1] != (0,)] or sequence[:1]
    shapes = list(dict.fromkeys([x.shape for x in sequence]))
    others = shapes if new_axis else {(len(s), s[:axis], s[axis + 1 :]) for s in shapes}
    require_data(len(others) == 1, f"shapes {shapes[:8]} cannot be joined along axis {axis}")
    _require_room_for(sequence)
    if new_axis and axis == 0 and sequence[0].ndim:  # np.stack adds the axis to each piece
        return np.concatenate(sequence).reshape(len(sequence), *shapes[0])
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@host_step("SequenceMap", since=17)
def sequence_map(sequence: list[Array], *others: Any, body: Subgraph) -> tuple[list[Array], ...]:
    body.require_arity(1 + len(others), 1)
    require(isinstance(sequence, list), "its first input is not a sequence")
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in (sequence, *others)]
    lengths = [len(column) for column in columns]
    require_data(len(set(lengths)) == 1, f"the sequences differ in length: {lengths}")
    rows = [body(*row) for row in zip(*columns, strict=True)]
    return tuple([as_tensor("a result", row[n]) for row in rows] for n in range(len(body.outputs)))


@host_step("Optional", since=15)
def optional(value: Any = None, *, type: ValueInfo | None = None) -> Any:
    return value


@host_step("OptionalHasElement", since=15)
def optional_has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@host_step("OptionalGetElement", since=15)
def optional_get_element(value: Any) -> Any:
    require_data(value is not None, "the optional is empty")
    return value
