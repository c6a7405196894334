import numpy as np

from tests.ops.microsoft.properties import assert_same_codes, like_onnxruntime, within


def some_matrix(draw, dtype, depth, columns):
    """Codes, and their scales and zero points for the whole or for each column."""
    shape = draw.pick((), (1,), (columns,))
    return (
        draw.fixed_codes(dtype, depth, columns),
        draw.scales(*shape),
        draw.fixed_codes(dtype, *shape),
    )


def some_rows(draw):
    return draw.pick((draw.size(),), (draw.size(), draw.size()))


@like_onnxruntime("DynamicQuantizeMatMul")
def test_dynamic_quantize_matmul(draw):
    depth, columns = draw.pick(1, 7, 32), draw.pick(1, 5, 16)
    b, scale, zero = some_matrix(draw, draw.pick(np.uint8, np.int8), depth, columns)
    a = draw.floats(*some_rows(draw), depth)
    return [a, b, scale, draw.maybe(zero), draw.maybe(draw.weights(columns))], {}


@like_onnxruntime("MatMulIntegerToFloat")
def test_matmul_integer_to_float(draw):
    depth, columns = draw.pick(1, 7, 32), draw.pick(1, 5, 16)
    left, right = draw.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))
    b, scale, zero = some_matrix(draw, right, depth, columns)
    inputs = [draw.codes(left, *some_rows(draw), depth), b, draw.scales(), scale]
    inputs += [draw.maybe(draw.codes(left)), draw.maybe(zero), draw.maybe(draw.weights(columns))]
    return inputs, {}


@like_onnxruntime("QGemm", assert_same_codes)
def test_quantized_gemm(draw):
    rows, depth, columns = draw.size(), draw.pick(1, 7, 32), draw.pick(1, 5, 16)
    left, right = draw.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))
    swap_a, swap_b = draw.flag(), draw.flag()
    a = draw.codes(left, *(rows, depth)[:: -1 if swap_a else 1])
    _, scale, zero = some_matrix(draw, right, depth, columns)
    b = draw.fixed_codes(right, *(depth, columns)[:: -1 if swap_b else 1])
    c = draw.integers(-5000, 5000, *draw.pick((), (columns,), (rows, 1), (rows, columns)))
    inputs = [a, draw.scales(), draw.fixed_codes(left), b, scale, zero, draw.maybe(c)]
    inputs += draw.pick([], [draw.scales(around=0.2), draw.fixed_codes(left)])
    return inputs, {"alpha": draw.maybe(0.7), "transA": swap_a, "transB": swap_b}


def some_lstm(draw, is_ragged):
    direction = draw.pick("forward", "reverse", "bidirectional")
    ways, hidden, features = 1 + (direction == "bidirectional"), draw.pick(3, 8), draw.pick(2, 9)
    steps, batch, dtype = draw.size(), draw.size(1, 3), draw.pick(np.uint8, np.int8)
    inputs = [draw.floats(steps, batch, features)]
    inputs += [draw.fixed_codes(dtype, ways, n, 4 * hidden) for n in (features, hidden)]
    inputs.append(draw.maybe(draw.weights(ways, 8 * hidden)))
    inputs.append(draw.integers(1, steps, batch) if is_ragged else None)
    inputs += [draw.maybe(draw.floats(ways, batch, hidden) / 2) for _ in range(2)]
    inputs.append(draw.maybe(draw.weights(ways, 3 * hidden)))
    for _ in range(2):
        # onnxruntime takes only one zero point for all columns, and 0 for signed ones.
        shape = draw.pick((ways,), (ways, 4 * hidden))
        zero = np.full(shape, 0 if dtype == np.int8 else draw.pick(120, 131), dtype)
        inputs += [draw.scales(*shape, around=0.003), zero]
    return inputs, {
        "direction": direction,
        "hidden_size": hidden,
        "activations": draw.maybe(["HardSigmoid", "Softsign", "Tanh"] * ways),
        "activation_alpha": [0.3] * ways,
        "activation_beta": [0.4] * ways,
        "clip": draw.maybe(0.8),
        "input_forget": draw.flag(),
        "outputs": 3,
    }


@like_onnxruntime("DynamicQuantizeLSTM", within(1e-3))
def test_dynamic_quantize_lstm(draw):
    return some_lstm(draw, is_ragged=False)


@like_onnxruntime("DynamicQuantizeLSTM", within(3e-2))
def test_dynamic_quantize_lstm_with_lengths(draw):
    """Other rows are quantised together than in onnxruntime, so the roundings differ."""
    return some_lstm(draw, is_ragged=True)
