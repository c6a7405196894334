"""Checked constructors for Tile's statements.

Empty tensors end here: an empty result is a filled one, and no other result reads an empty
operand. Engines therefore never compute with one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import BOOL, INT64, DType
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.functions import Aggregate, Function, common_type, result_type
from onnx_plaidml.tile.integers import Index, Poly, Shape, Size, indexes_in, product, settle, total
from onnx_plaidml.tile.integers import substitute as substitute_indexes
from onnx_plaidml.tile.sizes import broadcast_shape, describe, indexes, is_static, same, same_shape


def placeholder(
    name: str, shape: Sequence[Size], dtype: DType, is_given_up: bool = False
) -> t.Input:
    return t.Input(_shape(shape), dtype, name, is_given_up)


def constant(value: Any, dtype: DType | None = None) -> t.Tensor:
    """A tensor from an array or a number. The array must not change afterwards."""
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype)
    return t.Constant(array.shape, array.dtype, array)


def size_tensor(values: Sequence[Size], shape: Sequence[int] | None = None) -> t.Tensor:
    """An int64 tensor of sizes: a vector unless `shape` is given."""
    shape = (len(values),) if shape is None else tuple(shape)
    if is_static(values):
        return constant(np.array(values, INT64).reshape(shape))
    return t.Sizes(shape, INT64, tuple(values))


def scalar(value: t.Operand, dtype: DType) -> t.Tensor:
    """A number or a size as a rank-0 tensor. A tensor is returned as it is."""
    if isinstance(value, t.Tensor):
        return value
    if isinstance(value, Poly):
        return cast(size_tensor([value], ()), dtype)
    return constant(value, dtype)


def iota(count: Size, dtype: DType = INT64) -> t.Tensor:
    """The vector 0, 1, ..., count - 1."""
    return cast(t.Iota(_shape([count]), INT64), dtype)


def full(shape: Sequence[Size], value: t.Operand, dtype: DType) -> t.Tensor:
    """One scalar in every cell."""
    value = scalar(value, dtype)
    if not shape:
        return value
    return t.View(_shape(shape), value.dtype, indexes("i", shape), value[()], None)


def zeros(shape: Sequence[Size], dtype: DType) -> t.Tensor:
    zero = constant("", dtype) if dtype == dtypes.STRING else constant(np.zeros((), dtype))
    return full(shape, zero, dtype)


def apply(function: Function, *operands: t.Operand) -> t.Tensor:
    """An elementwise function. Numbers take the type of the last tensor among the operands."""
    dtype = [operand.dtype for operand in operands if isinstance(operand, t.Tensor)][-1]
    arguments = tuple(scalar(operand, dtype) for operand in operands)
    return _elementwise(function, arguments, result_type(function, [a.dtype for a in arguments]))


def cast(source: t.Tensor, dtype: DType) -> t.Tensor:
    """Convert values. Floats become integers toward zero, and integers wrap."""
    if source.dtype == dtype:
        return source
    for end in (source.dtype, dtype):
        if not dtypes.is_arithmetic(end):
            raise UnsupportedError(f"arithmetic on {dtypes.name_of(end)} is not implemented")
    return _elementwise(Function.CAST, (source,), dtype)


def demote(source: t.Tensor, dtype: DType) -> t.Tensor:
    """A cast back from the type that a formula was computed in, which need not round yet."""
    if source.dtype == dtype or dtypes.widened(dtype) == dtype:
        return cast(source, dtype)
    return _elementwise(Function.DEMOTE, (cast(source, dtypes.FLOAT32),), dtype)


def bitcast(source: t.Tensor, dtype: DType) -> t.Tensor:
    """The same bytes as another type of the same width."""
    if source.dtype.itemsize != dtype.itemsize or dtypes.STRING in (source.dtype, dtype):
        raise ModelError(f"{source.dtype} and {dtype} differ in width, so bits cannot be reused")
    match source:  # a register may not keep the bits of a NaN
        case t.Elementwise(function=Function.BITCAST, arguments=(whole,)):
            if dtypes.is_integer(whole.dtype) and dtypes.is_float(source.dtype):
                source = whole
    return source if source.dtype == dtype else _elementwise(Function.BITCAST, (source,), dtype)


def contract(
    aggregate: Aggregate, axes: Sequence[Index], term: t.Read | tuple[t.Read, t.Read]
) -> t.Tensor:
    """`result[axes] = aggregate(term)` over every other index in the term."""
    reads = (term,) if isinstance(term, t.Read) else term
    if len(reads) > 1 and aggregate is not Aggregate.SUM:
        raise TypeError("only a sum can multiply two reads")
    dtype = common_type([read.tensor.dtype for read in reads])
    result_type(aggregate.function, [dtype])
    result = t.Contraction(_extents(axes), dtype, tuple(axes), aggregate, reads)
    if any(0 in shape for shape in (result.shape, _extents(result.reduced))) or _any_empty(result):
        return full(result.shape, aggregate.identity(dtype), dtype)
    return result


def view(axes: Sequence[Index], read: t.Read, fill: t.Operand | None = None) -> t.Tensor:
    """`result[axes] = read`. Only with a `fill` may the read leave its tensor."""
    source, shape = read.tensor, _extents(axes)
    _require_indexes(read.positions, axes)
    if fill is not None:
        fill = reshape(scalar(fill, source.dtype), ())
        common_type([source.dtype, fill.dtype])
    if 0 in shape:
        return zeros(shape, source.dtype)
    if fill is None:
        _require_in_range(read.positions, source.shape)
    elif 0 in source.shape:
        return full(shape, fill, source.dtype)
    if read.positions == tuple(axes) and shape == source.shape:
        return source
    return t.View(shape, source.dtype, tuple(axes), read, fill)


def reshape(source: t.Tensor, shape: Sequence[Size]) -> t.Tensor:
    shape = _shape(shape)
    if not same(product(shape), source.size):
        raise ModelError(f"cannot reshape {describe(source.shape)} to {describe(shape)}")
    if isinstance(source, t.Reshape):
        source = source.source
    if shape == source.shape:
        return source
    return zeros(shape, source.dtype) if 0 in shape else t.Reshape(shape, source.dtype, source)


def concat(pieces: Sequence[t.Tensor], axis: int) -> t.Tensor:
    """Join tensors along `axis`, which is not negative."""
    dtype = common_type([piece.dtype for piece in pieces])
    before, after = pieces[0].shape[:axis], pieces[0].shape[axis + 1 :]
    for piece in pieces:
        if piece.rank <= axis or not same_shape(piece.shape, (*before, piece.shape[axis], *after)):
            shapes = " and ".join(describe(p.shape) for p in (pieces[0], piece))
            raise ModelError(f"shapes {shapes} cannot be joined along axis {axis}")
    shape = _shape((*before, total(piece.shape[axis] for piece in pieces), *after))
    kept = tuple(piece for piece in pieces if piece.shape[axis] != 0)
    if 0 in shape or any(0 in piece.shape for piece in kept):
        return zeros(shape, dtype)
    return kept[0] if len(kept) == 1 else t.Concat(shape, dtype, kept, axis)


def gather(axes: Sequence[Index], source: t.Tensor, positions: Sequence[t.Position]) -> t.Tensor:
    """`result[axes] = source[positions]`; a position may be a read of an integer tensor."""
    if not t.lookups_in(positions):
        return view(axes, source[[p for p in positions if not isinstance(p, t.Read)]])
    if 0 in _extents(axes) or 0 in source.shape:
        return zeros(_extents(axes), source.dtype)
    _require_positions(positions, axes, source.shape)
    return t.Gather(_extents(axes), source.dtype, tuple(axes), source, tuple(positions))


def scatter(
    base: t.Tensor,
    positions: Sequence[t.Position],
    updates: t.Read,
    aggregate: Aggregate | None = None,
) -> t.Tensor:
    """`base` with `base[positions] = updates`, where `updates` is read at plain indexes."""
    axes = updates.indexes
    values = view(axes, updates)
    common_type([base.dtype, values.dtype])
    if aggregate is not None:
        result_type(aggregate.function, [base.dtype])
    if 0 in base.shape or 0 in values.shape:
        return base
    _require_positions(positions, axes, base.shape)
    return t.Scatter(base.shape, base.dtype, base, tuple(positions), axes, values, aggregate)


def cumulate(aggregate: Aggregate, source: t.Tensor, axis: int) -> t.Tensor:
    result_type(aggregate.function, [source.dtype])
    if 0 in source.shape or source.shape[axis] == 1:
        return source
    return t.Cumulate(source.shape, source.dtype, source, axis, aggregate)


def top_k(source: t.Tensor, count: Size, largest: bool = True) -> t.Tensor:
    """The positions of the `count` best cells along the last axis."""
    if not 0 <= count <= source.shape[-1]:
        raise ModelError(f"cannot take {int(count)} cells from an axis of {int(source.shape[-1])}")
    result_type(Function.LESS, [source.dtype])
    shape = _shape((*source.shape[:-1], count))
    return zeros(shape, INT64) if 0 in shape else t.TopK(shape, INT64, source, largest)


def checked(source: t.Tensor, violations: t.Tensor, message: str) -> t.Checked:
    """`source`, in a run that fails with `message` if any of the bool `violations` is true."""
    common_type([BOOL, violations.dtype])
    violated = contract(Aggregate.MAX, (), violations[indexes("i", violations.shape)])
    return t.Checked(source.shape, source.dtype, source, violated, message)


def assumed(source: t.Tensor, conditions: t.Tensor, message: str) -> t.Tensor:
    """`source`, from a lowering that is right only if all the bool `conditions` are true."""
    return dataclasses.replace(checked(source, ~conditions, message), is_assumption=True)


def _elementwise(function: Function, arguments: tuple[t.Tensor, ...], dtype: DType) -> t.Tensor:
    shape = broadcast_shape(*(argument.shape for argument in arguments))
    return zeros(shape, dtype) if 0 in shape else t.Elementwise(shape, dtype, function, arguments)


def _shape(sizes: Sequence[Size]) -> Shape:
    shape = tuple(map(settle, sizes))
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise ModelError(f"a result would have the negative size {describe(shape)}")
    return shape


def _extents(axes: Sequence[Index]) -> Shape:
    if len(set(axes)) != len(axes):
        raise TypeError(f"the axes {axes} repeat an index")
    return _shape([axis.extent for axis in axes])


def _any_empty(statement: t.Tensor) -> bool:
    return any(0 in operand.shape for operand in statement.operands)


def _require_indexes(positions: Sequence[Size], axes: Sequence[Index]) -> None:
    if stray := frozenset().union(*map(indexes_in, positions)) - set(axes):
        raise TypeError(f"the indexes {set(stray)} are not among the axes {axes}")


def _require_in_range(positions: Sequence[Size], shape: Shape) -> None:
    for position, size in zip(positions, shape, strict=True):
        low = high = substitute_indexes(position, dict.fromkeys(indexes_in(position), 0))
        for index in indexes_in(position):
            step = coefficient(position, index)
            if step is None:
                raise TypeError(f"the position {position} is not affine")
            reach = step * (index.extent - 1)
            low, high = (low, high + reach) if step >= 0 else (low + reach, high)
        if low < 0 or high >= size:
            raise ModelError(f"a read falls outside a tensor of shape {describe(shape)}")


def _require_positions(
    positions: Sequence[t.Position], axes: Sequence[Index], shape: Shape
) -> None:
    if len(positions) != len(shape):
        raise ModelError(f"a tensor has rank {len(shape)} where {len(positions)} is needed")
    affine: Shape
    limits: Shape
    for position, size in zip(positions, shape, strict=True):
        if not isinstance(position, t.Read):
            affine, limits = (position,), (size,)
        elif dtypes.is_integer(position.tensor.dtype):
            affine, limits = position.positions, position.tensor.shape
        else:
            raise ModelError(f"indexes must be integers, not {position.tensor.dtype}")
        _require_indexes(affine, axes)
        _require_in_range(affine, limits)
