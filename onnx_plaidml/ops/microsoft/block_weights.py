"""Weights of a few bits each, with a scale for each block of them."""

import dataclasses

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, INT32, UINT8, Array
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import (
    as_indices,
    axis_of,
    require,
    require_one_of,
    require_shape,
)
from onnx_plaidml.ops.common.narrow_types import is_narrow_float, is_narrow_integer
from onnx_plaidml.ops.common.precision import require_float, rounded_once, widen
from onnx_plaidml.ops.microsoft.shared import DOMAIN, biased
from onnx_plaidml.ops.registry import operator, register
from onnx_plaidml.ops.standard.gathering import counted_within
from onnx_plaidml.ops.standard.matrices import multiply
from onnx_plaidml.ops.standard.quantization import dequantized, spread
from onnx_plaidml.tile import Shape, Size, Tensor
from onnx_plaidml.tile.tensors import Contraction

_INT8_ACCURACY = 4
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = """
    -1 -0.6961928009986877 -0.5250730514526367 -0.39491748809814453 -0.28444138169288635
    -0.18477343022823334 -0.09105003625154495 0 0.07958029955625534 0.16093020141124725
    0.24611230194568634 0.33791524171829224 0.44070982933044434 0.5626170039176941
    0.7229568362236023 1
"""
_LEVELS = np.array([[*_FP4, *-_FP4], [*map(float, _NF4.split())]], FLOAT32)
"""What the codes of bitsandbytes stand for: tiny floats, or quantiles of a normal distribution."""


def _prepacked(node: Node) -> str | None:
    return (
        "weight_prepacked (a layout for CUDA)" if node.attributes.get("weight_prepacked") else None
    )


@register("MatMulNBits", since=1, domain=DOMAIN, left_out=_prepacked)
@rounded_once
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    block_numbers: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` permits rounding `a`, and never demands it."""
    _require_format(bits, block_size)
    require(a.rank and tile.same(a.shape[-1], K), f"A {tile.describe(a.shape)} does not end in K")
    if 0 in b.shape:  # a projection that is switched off
        return biased(tile.zeros((*a.shape[:-1], N), a.dtype), bias)
    blocks = tile.ceil_divide(K, block_size)
    codes = _unpacked(_as_rows("B", b, N, blocks * block_size * bits // 8), bits, K)
    if block_numbers is not None:
        require(block_numbers.rank == 1 and block_numbers.size >= K, "g_idx needs K values")
        block_numbers = counted_within("g_idx", tile.narrow(block_numbers, 0, 0, K), blocks)

    def by_cell(name: str, by_block: Tensor) -> Tensor:
        by_block = _as_rows(name, by_block, N, blocks)
        if block_numbers is None:
            return spread(by_block, codes, 1, block_size)
        return tile.take(by_block, block_numbers, 1)

    factors = by_cell("scales", scales)
    if zero_points is None:
        weights = dequantized(codes, factors, _middle(bits))
    elif zero_points.dtype == UINT8:
        packed = _as_rows("zero_points", zero_points, N, tile.ceil_divide(blocks * bits, 8))
        weights = dequantized(codes, factors, by_cell("", _unpacked(packed, bits, blocks)))
    else:
        require_float(zero_points)
        weights = (tile.cast(codes, a.dtype) - by_cell("zero_points", zero_points)) * factors
    y = multiply(a, weights, transpose_b=1)
    if accuracy_level == _INT8_ACCURACY and isinstance(y, Contraction):
        y = dataclasses.replace(y, may_round_data=True)
    return biased(y, bias)


@operator("MatMulBnb4", since=1, domain=DOMAIN)
@rounded_once
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """The blocks run through the whole matrix, across the ends of its rows."""
    _require_format(4, block_size)
    require_one_of("quant_type", quant_type, (0, 1))
    b = _as_rows("B", b, 1, tile.ceil_divide(N * K, 2))
    codes = tile.cast(_unpacked(b, 4, N * K, high_first=True), INT32)
    scales = _as_rows("absmax", scales, 1, tile.ceil_divide(N * K, block_size))
    levels = _chosen(_LEVELS[quant_type].astype(a.dtype), codes)
    weights = tile.reshape(levels * spread(scales, codes, 1, block_size), (N, K))
    return multiply(a, weights, transpose_b=transB)


@operator("GatherBlockQuantized", since=1, domain=DOMAIN)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the codes that are looked up get decoded. An index out of range gives zeros."""
    require_float(scales)
    axis, blocked = axis_of(gather_axis, data.rank), axis_of(quantize_axis, data.rank)
    if is_narrow_float(data.dtype):
        require(zero_points is None, "narrow floats have no zero points")
        require(block_size >= 0, "block_size is negative")
        block_size = block_size or max(int(data.shape[blocked]), 1)
    else:
        is_code = data.dtype == UINT8 or is_narrow_integer(data.dtype)
        require(is_code, f"{dtypes.name_of(data.dtype)} is not a type of codes")
        _require_format(bits, block_size)
    per_byte = 8 // bits if data.dtype == UINT8 else 1
    require(per_byte == 1 or axis != data.rank - 1, "the packed axis cannot be gathered")
    shape = [*data.shape[:-1], data.shape[-1] * per_byte]
    shape[blocked] = tile.ceil_divide(shape[blocked], block_size)
    if is_narrow_float(data.dtype) and scales.rank == data.rank:
        require(tile.same(scales.shape[blocked], shape[blocked]), "there is not one scale a block")
        scales = tile.broadcast_to(scales, shape)
    require_shape("scales", scales, shape)

    indices, size = as_indices("indices", indices), data.shape[axis]
    rows = tile.where(indices < 0, indices + size, indices)

    def looked_up(x: Tensor, rows: Tensor, count: Size | None = None) -> Tensor:
        x = tile.take(x, rows, axis)
        return x if count is None or per_byte == 1 else _unpacked(x, bits, count)

    codes = looked_up(data, rows, data.shape[-1] * per_byte)

    def by_cell(by_block: Tensor, count: Size | None = None) -> Tensor:
        if axis == blocked:
            return looked_up(by_block, rows / block_size, count)
        moved = blocked if blocked < axis else blocked + indices.rank - 1
        return spread(looked_up(by_block, rows, count), codes, moved, block_size)

    if zero_points is None:
        zero = _middle(bits) if data.dtype == UINT8 else None
    else:
        packed_shape = (*shape[:-1], tile.ceil_divide(shape[-1], per_byte))
        require_shape("zero_points", zero_points, packed_shape)
        zero = by_cell(zero_points, shape[-1])
    y = dequantized(codes, widen(by_cell(scales)), zero)
    inside = (indices >= -size) & (indices < size)
    inside = tile.reshape(inside, (*indices.shape, *[1] * (data.rank - axis - 1)))
    return tile.demote(tile.where(inside, y, 0), scales.dtype)


def _chosen(levels: Array, codes: Tensor) -> Tensor:
    """`levels[codes]`, bit by bit, since a table has to be read lane by lane."""
    choices, bit = [*map(tile.constant, levels)], 1
    while len(choices) > 1:
        is_clear = tile.equal(codes & bit, 0)
        pairs = zip(choices[::2], choices[1::2], strict=True)
        choices, bit = [tile.where(is_clear, *pair) for pair in pairs], 2 * bit
    return choices[0]


def _require_format(bits: int, block_size: int) -> None:
    require_one_of("bits", bits, (2, 4, 8))
    fits = block_size >= 16 and block_size.bit_count() == 1
    require(fits, f"block_size is {block_size}; expected a power of two, 16 or more")


def _middle(bits: int) -> Tensor:
    return tile.constant(1 << bits - 1, UINT8)


def _as_rows(name: str, x: Tensor, rows: Size, columns: Size) -> Tensor:
    """Older tools write flat what newer ones write by row."""
    shape: Shape = rows, columns
    complaint = f"{name} {tile.describe(x.shape)} does not hold {tile.describe(shape)} values"
    require(tile.same(x.size, rows * columns), complaint)
    return tile.reshape(x, shape)


def _unpacked(packed: Tensor, bits: int, count: Size, high_first: bool = False) -> Tensor:
    """The first `count` codes along the last axis, one in each byte."""
    require(packed.dtype == UINT8, f"packed codes are {packed.dtype}; expected uint8")
    if bits < 8:
        shifts = np.arange(0, 8, bits, dtype=UINT8)[:: -1 if high_first else 1]
        codes = tile.reshape(packed, (*packed.shape, 1)) >> tile.constant(shifts.copy())
        length = packed.shape[-1] * len(shifts)
        packed = tile.reshape(codes & (1 << bits) - 1, (*packed.shape[:-1], length))
    return tile.narrow(packed, packed.rank - 1, 0, count)
