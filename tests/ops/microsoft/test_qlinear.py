import functools

import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import UnsupportedError, backend
from tests.ops.microsoft.properties import assert_same_codes, like_onnxruntime, run_node
from tests.support import assert_close, node_model, random

same_codes = functools.partial(like_onnxruntime, compare=assert_same_codes)


def some_type(draw):
    return draw.pick(np.uint8, np.int8)


def scaling(draw, dtype, around=0.02):
    return [draw.scales(around=around), draw.fixed_codes(dtype)]


def some_tensor(draw, dtype, *shape):
    return [draw.codes(dtype, *shape), *scaling(draw, dtype)]


def some_scaling_by_axis(draw, dtype):
    """A shape, a scale and a zero point for it, and the axis."""
    axis, shape = draw.pick(None, 0, -1), (3, 4, draw.size(), 2)
    each = draw.pick((), [shape[1 if axis is None else axis]])
    return shape, draw.scales(*each), draw.fixed_integers(0, 7, *each, dtype=dtype), axis


@same_codes("QuantizeLinear")
def test_quantize_linear(draw):
    dtype = draw.pick(np.uint8, np.int8, np.uint16, np.int16)
    shape, scale, zero, axis = some_scaling_by_axis(draw, dtype)
    return [draw.floats(*shape) * 3, scale, draw.maybe(zero) if dtype == np.uint8 else zero], {
        "axis": axis
    }


@same_codes("DequantizeLinear")
def test_dequantize_linear(draw):
    dtype = draw.pick(np.uint8, np.int8, np.uint16, np.int16, np.int32)
    shape, scale, zero, axis = some_scaling_by_axis(draw, dtype)
    return [draw.codes(dtype, *shape), scale, None if dtype == np.int32 else draw.maybe(zero)], {
        "axis": axis
    }


def test_four_bit_codes():
    scaling = [np.float32(0.5), np.array(-1, ml_dtypes.int4)]
    [codes] = run_node("QuantizeLinear", [np.float32([-9, -0.75, 1.25, 9]), *scaling])
    assert_close(run_node("DequantizeLinear", [codes, *scaling]), [np.float32([-3.5, -1, 1, 4])])


def two_operands(draw):
    dtype, shape = some_type(draw), (draw.size(), draw.size(), 19)
    shapes = [shape, draw.pick(shape, (), shape[1:], (shape[0], 1, 1))][:: draw.pick(1, -1)]
    a, b = (some_tensor(draw, dtype, *each) for each in shapes)
    return [*a, *b, *scaling(draw, dtype, 0.05)], {}


test_add = same_codes("QLinearAdd")(two_operands)
test_mul = same_codes("QLinearMul")(two_operands)


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("QLinearAdd", 2, {}),
        ("QLinearMul", 2, {}),
        ("QLinearLeakyRelu", 1, {}),
        ("QLinearSigmoid", 1, {}),
        ("QLinearAveragePool", 1, {"kernel_shape": [2]}),
    ],
)
def test_a_missing_zero_point_is_zero(name, operands, options):
    """The schemas allow it, but onnxruntime refuses such a node, or aborts."""

    def run(zero):
        operand = [random(2, 3, 7, dtype=np.int8), np.float32(0.3), zero]
        return run_node(name, [*operand * operands, np.float32(0.05), zero], **options)

    assert_close(run(None), run(np.int8(0)))


@same_codes("QLinearWhere")
def test_where(draw):
    dtype, shape = some_type(draw), (draw.size(), 19)
    a, b = (some_tensor(draw, dtype, *draw.pick(shape, [19])) for _ in range(2))
    return [draw.floats(*shape) > 0, *a, *b, *scaling(draw, dtype)], {}


@same_codes("QLinearConcat")
def test_concat(draw):
    dtype, axis, shape = some_type(draw), draw.pick(0, -1), [draw.size(), draw.size()]
    inputs = scaling(draw, dtype)
    for _ in range(draw.pick(2, 3)):
        shape[axis] = draw.size()
        inputs += some_tensor(draw, dtype, *shape)
    return inputs, {"axis": axis}


@same_codes("QLinearLeakyRelu")
def test_leaky_relu(draw):
    dtype = some_type(draw)
    inputs = [*some_tensor(draw, dtype, draw.size(), 50), *scaling(draw, dtype)]
    return inputs, {"alpha": draw.maybe(0.3)}


@same_codes("QLinearSigmoid")
def test_sigmoid(draw):
    dtype = some_type(draw)
    return [*some_tensor(draw, dtype, draw.size(), 50), *scaling(draw, dtype, 0.005)], {}


@same_codes("QLinearSoftmax")
def test_softmax(draw):
    """onnxruntime rounds 1 / y_scale down to a whole number, so these scales have one."""
    dtype = some_type(draw)
    inputs = some_tensor(draw, dtype, draw.size(), 4, 9)
    inputs += [np.float32(1 / draw.pick(128, 256)), dtype(np.iinfo(dtype).min)]
    return inputs, {"attributes": {"opset": draw.pick(11, 13)}, "axis": draw.pick(None, 0, 1, -1)}


@pytest.mark.parametrize(("axes", "keepdims"), [([1], 1), ([0, -1], 0)])
def test_reduce_mean(axes, keepdims, engine):
    """onnxruntime has no kernel for it."""
    x = random(3, 5, 7, dtype=np.uint8)
    inputs = [x, np.float32(0.5), np.uint8(2), np.float32(0.125), np.uint8(9)]
    want = np.rint((x - 2.0).mean(tuple(axes), keepdims=bool(keepdims)) * 4 + 9).astype(np.uint8)
    got = run_node("QLinearReduceMean", inputs, axes=axes, keepdims=keepdims, engine=engine)
    assert_close(got, [want])


def some_image(draw, channels_last, channels=3):
    batch, image = draw.size(1, 2), [draw.size(4, 7) for _ in range(draw.pick(1, 2, 2, 3))]
    return (batch, *image, channels) if channels_last else (batch, channels, *image)


def some_window(draw, rank):
    return {
        "kernel_shape": [draw.pick(2, 3) for _ in range(rank)],
        "strides": draw.maybe([draw.pick(1, 2) for _ in range(rank)]),
        **draw.pick(
            {}, {"auto_pad": "SAME_UPPER"}, {"pads": [draw.flag() for _ in range(2 * rank)]}
        ),
    }


@same_codes("QLinearGlobalAveragePool")
def test_global_average_pool(draw):
    dtype, last = some_type(draw), draw.flag()
    inputs = some_tensor(draw, dtype, *some_image(draw, last))
    return inputs + scaling(draw, dtype), {"channels_last": last}


@same_codes("QLinearAveragePool")
def test_average_pool(draw):
    dtype, last = some_type(draw), draw.flag()
    shape = some_image(draw, last)
    options = {"channels_last": last, "ceil_mode": draw.flag(), "count_include_pad": draw.flag()}
    inputs = some_tensor(draw, dtype, *shape) + scaling(draw, dtype)
    return inputs, options | some_window(draw, len(shape) - 2)


@like_onnxruntime("NhwcMaxPool")
def test_max_pool(draw):
    shape = some_image(draw, channels_last=1)
    options = {"ceil_mode": draw.flag()} | some_window(draw, len(shape) - 2)
    return [draw.codes(some_type(draw), *shape)], options


@same_codes("QLinearConv")
def test_conv(draw):
    dtype, last, group = some_type(draw), draw.flag(), draw.pick(1, 2)
    shape = some_image(draw, last, channels=4)
    options = {"channels_last": last, "group": group} | some_window(draw, len(shape) - 2)
    inputs = some_tensor(draw, dtype, *shape)
    inputs.append(draw.fixed_codes(np.int8, 6, 4 // group, *options["kernel_shape"]))
    inputs += [draw.scales(*draw.pick((), [6])), np.int8(0), *scaling(draw, dtype, 0.3)]
    return [*inputs, draw.maybe(draw.fixed_integers(-5000, 5000, 6))], options


def test_a_model_saved_for_one_processor_is_told_how_to_be_portable():
    model, _ = node_model("ReorderInput", [random(1, 8, 2, 2)], 1, domain="com.microsoft.nchwc")
    with pytest.raises(UnsupportedError, match=r"nchwc\.ReorderInput.*ORT_ENABLE_EXTENDED"):
        backend.prepare(model, engine="numpy")
