"""Linear quantisation, and the products of quantised tensors.

In every domain, codes become floats in `dequantized`, and integer matrices are multiplied in
`integer_product`.
"""

from collections.abc import Sequence

import ml_dtypes

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, INT32, UINT8, DType
from onnx_plaidml.graph import dtype_of
from onnx_plaidml.ops.common.checks import axis_of, require
from onnx_plaidml.ops.common.narrow_types import (
    convert,
    decoded,
    is_narrow_float,
    is_narrow_integer,
)
from onnx_plaidml.ops.common.precision import float_type, require_float
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.convolution import conv
from onnx_plaidml.ops.standard.matrices import matmul
from onnx_plaidml.tile import Aggregate, Index, Tensor
from onnx_plaidml.tile.sizes import estimate

_LONG_ROW = 64
_MANY_CELLS = 16 * 1024


@operator("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else UINT8
    if zero_point is not None:
        require(not output_dtype or dtype == zero_point.dtype, "output_dtype is not the zero's")
        dtype, zero_point = zero_point.dtype, spread(zero_point, x, axis, block_size)
    working = float_type("precision", precision) if precision else _float_like(scale)
    quotient = tile.cast(x, working) / spread(convert(scale, working), x, axis, block_size)
    return _quantized(quotient, zero_point, dtype, saturate)


@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if zero_point is not None:
        zero_point = spread(zero_point, x, axis, block_size)
    dtype = float_type("output_dtype", output_dtype) if output_dtype else _float_like(scale)
    factor = spread(convert(scale, dtypes.widened(dtype)), x, axis, block_size)
    return tile.cast(dequantized(x, factor, zero_point), dtype)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return quantized_by_range(x, range(x.rank), keep_axes=False)


def quantized_by_range(
    x: Tensor, axes: Sequence[int], keep_axes: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """uint8 codes, and the scale and zero point that the cells along `axes` share."""
    require_float(x)

    def extreme(aggregate: Aggregate) -> Tensor:
        """Long rows come first, since all cores can share those."""
        has_rows = len(axes) > 1 and x.rank - 1 in axes and estimate(x.shape[-1]) >= _LONG_ROW
        is_large = has_rows and not (isinstance(x.size, int) and x.size < _MANY_CELLS)
        rows = tile.reduce(aggregate, x, [x.rank - 1]) if is_large else x
        return tile.reduce(aggregate, rows, axes, keep_axes)

    low, high = tile.minimum(extreme(Aggregate.MIN), 0), tile.maximum(extreme(Aggregate.MAX), 0)
    scale = tile.where(tile.equal(low, high), 1, (high - low) / 255)
    zero_point = _quantized(-low / scale, None, UINT8)
    return _quantized(x / scale, zero_point, UINT8), scale, zero_point


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return integer_product(a, b, a_zero, b_zero)


@operator("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = integer_product(a, b, a_zero, b_zero)
    rows, columns = _per_row(a_scale, a), per_column(b_scale, b)
    # The product with a vector lacks that vector's axis.
    if b.rank == 1:
        rows = tile.reshape(rows, rows.shape[:-1])
    if a.rank == 1:
        columns = tile.reshape(columns, (*columns.shape[:-2], *columns.shape[-1:]))
    return requantized(y, rows, columns, per_column(y_scale, y), per_column(y_zero, y))


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    return conv(
        _centred(x, None if x_zero is None else spread(x_zero, x, 1)),
        _centred(w, None if w_zero is None else spread(w_zero, w, 0)),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@operator("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require(x_scale.size == 1, "x_scale must be a scalar")
    y = conv(
        _centred(x, spread(x_zero, x, 1)),
        _centred(w, spread(w_zero, w, 0)),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return requantized(y, *(spread(p, y, 1) for p in (x_scale, w_scale, y_scale, y_zero)))


def integer_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)` in int32, or in float32 if an operand is a narrow float."""
    left = _centred(a, None if a_zero is None else _per_row(a_zero, a))
    right = _centred(b, None if b_zero is None else per_column(b_zero, b))
    if left.dtype != right.dtype:
        left, right = tile.cast(left, FLOAT32), tile.cast(right, FLOAT32)
    return matmul(left, right)


def dequantized(codes: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    """`(codes - zero_point) * scale` in the type of the scale. The three broadcast."""
    return tile.cast(_centred(codes, zero_point), scale.dtype) * scale


def _float_like(scale: Tensor) -> DType:
    return scale.dtype if dtypes.is_float(scale.dtype) else FLOAT32


def _require_quantised(dtype: DType) -> None:
    is_short = dtypes.is_integer(dtype) and dtype.itemsize <= 2
    fits = is_short or is_narrow_integer(dtype) or is_narrow_float(dtype)
    require(fits, f"{dtypes.name_of(dtype)} is not a quantised type")


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """`x - zero_point` as int32, or as float32 for the narrow floats."""
    dtype = FLOAT32 if is_narrow_float(x.dtype) else INT32
    if x.dtype != INT32:  # as biases are
        _require_quantised(x.dtype)
    if zero_point is None:
        return convert(x, dtype)
    require(zero_point.dtype == x.dtype, f"the zero point is {zero_point.dtype}, not {x.dtype}")
    return convert(x, dtype) - convert(zero_point, dtype)


def _quantized(x: Tensor, zero_point: Tensor | None, dtype: DType, saturate: int = 1) -> Tensor:
    """Round, add the zero point and saturate."""
    _require_quantised(dtype)
    x = tile.cast(x, dtypes.widened(x.dtype))
    if not is_narrow_float(dtype):
        x = tile.rint(x)
    if zero_point is not None:
        x = x + tile.cast(decoded(zero_point), x.dtype)
    if not is_narrow_float(dtype):
        low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
        x = tile.where(x > low, tile.minimum(x, high), low)  # NaN too is low, as in onnxruntime
    return convert(x, dtype, saturate)


def requantized(
    sums: Tensor, a_scale: Tensor, b_scale: Tensor, y_scale: Tensor, y_zero: Tensor
) -> Tensor:
    factor = tile.cast(a_scale, FLOAT32) * tile.cast(b_scale, FLOAT32) / tile.cast(y_scale, FLOAT32)
    return _quantized(tile.cast(sums, FLOAT32) * factor, y_zero, y_zero.dtype)


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A per-tensor, per-axis or blocked scale or zero point, shaped to broadcast with `x`."""
    if parameter.size == 1:
        return tile.reshape(parameter, ())
    axis = axis_of(axis, x.rank)
    require(block_size >= 0, "block_size is negative")
    if not block_size:
        _require_fit(parameter, x, tile.same_shape(parameter.shape, [x.shape[axis]]))
        return tile.along(parameter, axis, x.rank)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks = tile.ceil_divide(length, block_size)
    _require_fit(parameter, x, tile.same_shape(parameter.shape, (*before, blocks, *after)))
    if blocks == 1:
        return parameter
    cell = tile.indexes("i", parameter.shape)
    axes = (*cell[: axis + 1], Index("within", block_size), *cell[axis + 1 :])
    whole = tile.reshape(tile.view(axes, parameter[cell]), (*before, blocks * block_size, *after))
    return tile.narrow(whole, axis, 0, length)


def _per_row(parameter: Tensor, matrix: Tensor) -> Tensor:
    if parameter.rank == 1:
        parameter = tile.reshape(parameter, (parameter.size, 1))
    return _constant_along(-1, parameter, matrix)


def per_column(parameter: Tensor, matrix: Tensor) -> Tensor:
    return _constant_along(-2, parameter, matrix)


def _constant_along(axis: int, parameter: Tensor, matrix: Tensor) -> Tensor:
    if parameter.size == 1:
        return tile.reshape(parameter, ())
    fits = tile.same_shape(tile.broadcast_shape(parameter.shape, matrix.shape), matrix.shape)
    _require_fit(parameter, matrix, fits and matrix.rank > 1 and (1, *parameter.shape)[axis] == 1)
    return parameter


def _require_fit(parameter: Tensor, x: Tensor, fits: bool) -> None:
    shapes = f"{tile.describe(parameter.shape)} does not fit {tile.describe(x.shape)}"
    require(fits, f"a scale or zero point of shape {shapes}")
