"""Products of 8-bit matrices, fused with the quantisation before them or the scaling after."""

from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.ops.common.checks import require, require_broadcast, require_rank, require_shape
from onnx_plaidml.ops.common.precision import require_float, widen
from onnx_plaidml.ops.microsoft.shared import DOMAIN, biased, single
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.quantization import (
    dynamic_quantize_linear,
    integer_product,
    per_column,
    quantized_by_range,
    requantized,
)
from onnx_plaidml.ops.standard.recurrent import LSTM_ACTIVATIONS, Layer, run_lstm
from onnx_plaidml.tile import Tensor


@operator("MatMulIntegerToFloat", since=1, domain=DOMAIN)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The scales broadcast with the result, as they did in the Mul that was fused."""
    require_float(a_scale)
    a_zero = None if a_zero is None else single("a_zero_point", a_zero)
    sums, factor = integer_product(a, b, a_zero, b_zero), widen(a_scale) * widen(b_scale)
    factor = tile.reshape(factor, ()) if factor.size == 1 else factor
    require_broadcast("the scales", factor, sums.shape)
    return tile.demote(biased(tile.cast(sums, factor.dtype) * factor, bias), a_scale.dtype)


@operator("DynamicQuantizeMatMul", since=1, domain=DOMAIN)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@operator("QGemm", since=1, domain=DOMAIN)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank("A", a, 2)
    require_rank("B", b, 2)
    require_float(a_scale)
    require((y_scale is None) == (y_zero is None), "y_scale and y_zero_point go together")
    a, b = (tile.transpose(x, (1, 0)) if swap else x for x, swap in ((a, transA), (b, transB)))
    sums = integer_product(a, b, single("a_zero_point", a_zero), b_zero)
    if c is not None:
        require_broadcast("C", c, sums.shape)
        sums += c
    a_scale, b_scale = single("a_scale", a_scale) * alpha, per_column(b_scale, b)
    if y_scale is None or y_zero is None:
        return tile.cast(sums, FLOAT32) * (a_scale * b_scale)
    y_scale, y_zero = single("y_scale", y_scale), single("y_zero_point", y_zero)
    return requantized(sums, a_scale, b_scale, y_scale, y_zero)


@operator("DynamicQuantizeLSTM", since=1, domain=DOMAIN)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    inputs, states = _Weights("W", w, w_scale, w_zero), _Weights("R", r, r_scale, r_zero)

    class QuantizedLayer(Layer):
        def from_input(self, x: Tensor) -> Tensor:
            steps, batch, features = x.shape
            y = inputs.times(tile.reshape(x, (1, steps * batch, features)))
            return tile.move_axis(tile.reshape(y, (y.shape[0], steps, batch, y.shape[2])), 0, 1)

        def from_state(self, h: Tensor) -> Tensor:
            return states.times(h)

    w, r = tile.move_axis(w, 2, 1), tile.move_axis(r, 2, 1)  # as the standard LSTM has them
    layer = QuantizedLayer(4, x, w, r, bias, lengths, direction, hidden_size, layout=0)
    functions = layer.activations(LSTM_ACTIVATIONS, activations, activation_alpha, activation_beta)
    return run_lstm(layer, functions, initial_h, initial_c, peepholes, clip, input_forget)


class _Weights:
    """A matrix for each direction, with a scale and a zero point for all or each of its columns."""

    def __init__(self, name: str, codes: Tensor, scale: Tensor, zero: Tensor) -> None:
        require_rank(name, codes, 3)
        directions, _, columns = codes.shape

        def by_column(parameter: Tensor) -> Tensor:
            shape = (directions,) if parameter.rank == 1 else (directions, columns)
            require_shape(f"a scale or zero point of {name}", parameter, shape)
            return tile.reshape(parameter, (directions, 1, 1 if parameter.rank == 1 else columns))

        self._codes, self._scale, self._zero = codes, by_column(scale), by_column(zero)

    def times(self, x: Tensor) -> Tensor:
        """`x @ weights`, where all rows of a direction are quantised together."""
        codes, scale, zero = quantized_by_range(x, (1, 2))
        sums = integer_product(codes, self._codes, zero, self._zero)
        return tile.cast(sums, x.dtype) * (scale * self._scale)
