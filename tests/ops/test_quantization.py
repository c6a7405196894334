import numpy as np
import pytest
from onnx import TensorProto

import onnx_plaidml
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    node_model,
    random,
    run_node,
)


def codes(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(rng, *shape):
    return np.asarray(rng.uniform(0.01, 0.05, shape), np.float32)


@pytest.mark.parametrize("seed", range(48))
def test_each_granularity_matches_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 9, rng.integers(2, 5)).tolist()
    axis, block = int(rng.integers(-len(shape), len(shape))), int(rng.integers(1, 5))
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // block)
    opset, extent, options = [
        (10, [], {}),
        (13, [shape[axis]], {"axis": axis}),
        (21, blocked, {"axis": axis, "block_size": block}),
    ][seed % 3]
    dtype = [np.uint8, np.int8, np.uint16, np.int16][seed % (4 if opset == 21 else 2)]
    parameters = [scales(rng, *extent), codes(rng, dtype, *extent)]
    options["constants"] = [1, 2] if seed % 5 else []
    assert_like_oracle("QuantizeLinear", [3 * random(*shape), *parameters], opset, **options)
    assert_like_oracle(
        "DequantizeLinear", [codes(rng, dtype, *shape), *parameters], opset, **options
    )


def test_ties_round_to_even_before_the_zero_point_and_extremes_saturate(engine):
    x = np.float32([1, 3, 5, -1, 1e30, -1e30, np.inf, -np.inf, np.nan])
    (y,) = run_node("QuantizeLinear", [x, np.float32(2), np.int8(1)], 13, engine=engine)
    assert_close(y, np.int8([1, 3, 3, 1, 127, -128, 127, -128, -128]))


def test_the_scale_or_the_attribute_sets_the_precision():
    inputs, options = [np.float32([2049]), np.float16(1)], {"output_dtype": TensorProto.INT16}
    assert run_node("QuantizeLinear", inputs, 23, **options)[0] == 2048
    assert run_node("QuantizeLinear", inputs, 23, precision=1, **options)[0] == 2049


def test_float16_output_does_not_overflow_before_scaling():
    (y,) = run_node("DequantizeLinear", [np.uint16([65535]), np.float16(0.5)], 21)
    assert_close(y, np.float16([32768]))


def test_blocked_four_bit_weights(engine):
    x = np.arange(-8, 7).reshape(3, 5)
    scale = np.float32([[1, 2, 4], [8, 16, 32], [0.5, 1, 2]])
    real = (x * np.repeat(scale, 2, 1)[:, :5]).astype(np.float32)
    options = {"block_size": 2, "engine": engine}
    assert_close(run_node("DequantizeLinear", [x.astype("int4"), scale], 21, **options)[0], real)
    (y,) = run_node("QuantizeLinear", [real, scale], 21, output_dtype=TensorProto.INT4, **options)
    assert_close(y, x.astype("int4"))


def test_dynamic_quantization_follows_sizes(engine):
    model, _ = node_model("DynamicQuantizeLinear", [random(2, 3)], 11, outputs=3)
    xs = [random(4, 9), abs(random(5, 7)), -abs(random(6, 11)), np.zeros((3, 8), np.float32)]
    assert_follows_sizes(model, [{"x0": x} for x in xs], engine=engine, compilations=2)


@pytest.mark.parametrize("seed", range(16))
def test_quantized_products_match_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(1, 20, 3)
    a = codes(rng, np.uint8, *[[m], [2, m], [3, 1, m], []][seed % 4], k)
    b = codes(rng, np.uint8, k, n)
    extent = [n] if seed // 4 % 2 else []
    a_zero, b_zero = codes(rng, np.uint8), codes(rng, np.uint8, *extent)
    assert_like_oracle("MatMulInteger", [a, b, a_zero, b_zero], 10)
    inputs = [a, scales(rng), a_zero, b, scales(rng, *extent), b_zero, np.float32(0.4), a_zero]
    assert_like_oracle("QLinearMatMul", inputs, [10, 21][seed // 8])


def test_zero_points_per_row_and_sums_beyond_float32(engine):
    rng = np.random.default_rng(0)
    a, b = codes(rng, np.uint8, 3, 4099) | 192, codes(rng, np.int8, 4099, 3) | 96
    rows, columns = np.uint8([0, 5, 9]), np.int8([-128, -100, 3])
    want = (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)
    assert want.max() > 2**25
    assert_close(run_node("MatMulInteger", [a, b, rows, columns], 10, engine=engine)[0], want)


def test_scales_per_row_with_a_vector_on_the_right():
    a, zeros, one = np.uint8([[1, 2], [3, 4]]), np.uint8([0, 0]), np.float32(1)
    inputs = [a, np.float32([1, 10]), zeros, np.uint8([1, 1]), one, zeros[0], one, zeros[0]]
    assert_close(run_node("QLinearMatMul", inputs, 10)[0], np.uint8([3, 70]))


def test_float8_products():
    a, one = np.array([[1.5, 2]], "float8_e4m3fn"), np.float32(1)
    zero = np.zeros((), a.dtype)
    (y,) = run_node("QLinearMatMul", [a, one, zero, a.T, one / 2, zero, one, zero], 21)
    assert_close(y, np.array([[3]], a.dtype))


def quantized_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, group = seed % 3 + 1, seed % 2 + 1
    x, w = codes(rng, np.uint8, 2, 2 * group, *[6] * rank), codes(rng, np.uint8, 4, 2, *[3] * rank)
    options = {"group": group, "pads": rng.integers(0, 3, 2 * rank).tolist()}
    options["strides"] = rng.integers(1, 3, rank).tolist()
    x_zero, w_zero, bias = (
        codes(rng, np.uint8),
        codes(rng, np.uint8),
        random(4, dtype=np.int32) * 99,
    )
    w_scale = scales(rng, *[4][: seed % 2])
    return [x, scales(rng), x_zero, w, w_scale, w_zero, np.float32(0.5), x_zero, bias], options


@pytest.mark.parametrize("seed", range(12))
def test_quantized_convolutions_match_onnxruntime(seed):
    inputs, options = quantized_convolution(seed)
    assert_like_oracle("QLinearConv", inputs, 10, **options)
    assert_like_oracle("ConvInteger", [inputs[n] for n in (0, 3, 2, 5)], 10, **options)


def test_quantized_convolution_on_each_engine(engine):
    inputs, options = quantized_convolution(1)
    assert_like_oracle("QLinearConv", inputs, 10, constants=range(1, 9), engine=engine, **options)


@pytest.mark.parametrize(
    ("inputs", "options", "complaint"),
    [
        ([random(2, 3), random(2)], {}, r"\[2\] does not fit \[2, 3\]"),
        ([random(2, 6), random(2, 2)], {"block_size": 2}, "does not fit"),
        ([random(2, 3), random(3)], {"axis": 2}, "axis 2"),
        ([random(2), np.float32(1), np.uint8(0)], {"output_dtype": 3}, "output_dtype"),
    ],
)
def test_misfits_are_refused(inputs, options, complaint):
    with pytest.raises(onnx_plaidml.ModelError, match=complaint):
        run_node("QuantizeLinear", inputs, 21, **options)
