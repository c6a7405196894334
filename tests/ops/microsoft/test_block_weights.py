import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import Error, UnsupportedError
from tests.ops.microsoft.properties import like_onnxruntime, run_node
from tests.support import assert_close, random


@like_onnxruntime("MatMulNBits")
def test_matmul_n_bits(draw):
    dtype, bits = draw.pick(np.float32, np.float32, np.float16), draw.pick(2, 4, 4, 8)
    depth, columns, block = draw.pick(16, 50, 96), draw.pick(1, 5, 32), draw.pick(16, 32, 128)
    blocks, is_flat = -(-depth // block), draw.flag()
    a = draw.floats(*draw.pick((), (draw.size(),), (draw.size(), draw.size())), depth, dtype=dtype)
    b = draw.fixed_codes(np.uint8, columns, blocks, block * bits // 8)

    def shape(count):
        return [columns * count] if is_flat else [columns, count]

    packed = draw.fixed_codes(np.uint8, *shape(-(-blocks * bits // 8)))
    zeros = draw.pick(
        None, packed, draw.weights(*shape(blocks), dtype=dtype) if bits == 4 else None
    )
    # Beside g_idx, onnxruntime misreads packed zero points.
    may_reorder = bits == 4 and not depth % block and zeros is not packed
    order = draw.maybe(draw.fixed_integers(0, blocks - 1, depth)) if may_reorder else None
    inputs = [a, b, draw.scales(*shape(blocks), dtype=dtype), zeros, order]
    inputs.append(draw.maybe(draw.weights(columns, dtype=dtype)))
    return inputs, {"K": depth, "N": columns, "bits": bits, "block_size": block}


@like_onnxruntime("MatMulBnb4")
def test_matmul_bnb4(draw):
    depth, columns, block = draw.pick(16, 37, 96), draw.pick(1, 5, 32), draw.pick(16, 64)
    cells = depth * columns
    a = draw.floats(*draw.pick((draw.size(),), (draw.size(), draw.size())), depth)
    inputs = [a, draw.fixed_codes(np.uint8, -(-cells // 2)), draw.scales(-(-cells // block))]
    return inputs, {"K": depth, "N": columns, "block_size": block, "quant_type": draw.flag()}


def test_matmul_bnb4_without_transposing():
    """onnxruntime's CPU kernel ignores transB=0."""
    weights = [random(48, dtype=np.uint8) * 25, random(6)]
    options = {"K": 32, "N": 3, "block_size": 16, "quant_type": 1}
    [transposed] = run_node("MatMulBnb4", [np.eye(32, dtype=np.float32), *weights], **options)
    [y] = run_node("MatMulBnb4", [random(2, 3), *weights], transB=0, **options)
    assert_close(y, random(2, 3) @ transposed.T)


def some_indices(draw, size):
    shape = draw.pick((), (draw.size(),), (draw.size(), draw.size()))
    return draw.integers(-size - 1, size, *shape, dtype=draw.pick(np.int32, np.int64))


@like_onnxruntime("GatherBlockQuantized")
def test_gather_from_bytes(draw):
    bits, block, width = draw.pick(2, 4, 8), draw.pick(16, 32), draw.pick(16, 40, 96)
    rows, blocks = draw.pick((7,), (7, 3)), -(-width // block)
    scales = draw.scales(*rows, blocks, dtype=draw.pick(np.float32, np.float16))
    zeros = draw.maybe(draw.fixed_codes(np.uint8, *rows, -(-blocks * bits // 8)))
    inputs = [
        draw.fixed_codes(np.uint8, *rows, width * bits // 8),
        some_indices(draw, 7),
        scales,
        zeros,
    ]
    return inputs, {"bits": bits, "block_size": block, "quantize_axis": draw.pick(-1, len(rows))}


@like_onnxruntime("GatherBlockQuantized")
def test_gather_from_narrow_types(draw):
    dtype = draw.pick(
        ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
    )
    shape = draw.pick((40, 18), (3, 33, 20))
    axis, blocked = (draw.pick(*range(len(shape))) for _ in range(2))
    is_float = "float" in dtype.__name__
    block = draw.pick(0, 16) if is_float else 16
    blocks = [
        -(-size // (block or size)) if n == blocked else draw.pick(size, 1 if is_float else size)
        for n, size in enumerate(shape)
    ]
    low = 0 if dtype == ml_dtypes.uint4 else -7
    data, zeros = (
        draw.fixed_integers(low, low + 14, *each, dtype=dtype) for each in (shape, blocks)
    )
    inputs = [
        data,
        some_indices(draw, shape[axis]),
        draw.scales(*blocks),
        None if is_float else draw.maybe(zeros),
    ]
    options = {"block_size": block, "gather_axis": axis, "quantize_axis": blocked}
    return inputs, options | {"constants": [0, 2, 3][: 2 + (inputs[3] is not None)]}


N_BITS = [random(2, 32), random(3, 2, 8, dtype=np.uint8), random(3, 2)]
FORMAT = {"K": 32, "N": 3, "block_size": 16}


def test_packed_zero_points_follow_g_idx():
    zeros, order = np.uint8([[3, 9], [15, 0], [7, 8]]), np.int32([1, 0, 0, 1] * 8)
    packed = zeros[:, :1] | zeros[:, 1:] << 4
    want = run_node("MatMulNBits", [*N_BITS, np.float32(zeros), order], **FORMAT)
    assert_close(run_node("MatMulNBits", [*N_BITS, packed, order], **FORMAT), want)


def test_empty_weights_leave_only_the_bias():
    inputs = [N_BITS[0], np.zeros((0, 2, 8), np.uint8), random(0), None, None, random(3)]
    assert_close(run_node("MatMulNBits", inputs, **FORMAT), [np.tile(random(3), (2, 1))])


def test_weights_that_are_packed_for_cuda_are_refused():
    with pytest.raises(UnsupportedError, match="weight_prepacked"):
        run_node("MatMulNBits", N_BITS, weight_prepacked=1, **FORMAT)


@pytest.mark.parametrize(
    ("extra", "options", "complaint"),
    [
        ([], {"bits": 3}, "bits is 3"),
        ([], {"bits": 8}, "B .* does not hold"),
        ([], {"block_size": 24}, "power of two"),
        ([], {"K": 16}, "does not end in K"),
        ([None, np.full(32, 2, np.int32)], {}, "g_idx is out of range"),
    ],
)
def test_weights_that_do_not_fit_their_format_are_refused(extra, options, complaint):
    with pytest.raises(Error, match=complaint):
        run_node("MatMulNBits", N_BITS + extra, **FORMAT | options)
