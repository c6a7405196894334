"""Seeded models with quantised products. Each function gives a model and its feeds.

Scales are powers of two wherever a result is rounded again, so that every engine must agree.
"""

import ml_dtypes
import numpy as np
import onnx

from onnx_plaidml.compiler.fast_paths import NVIDIA_INT8
from tests.engines.gpu import checks
from tests.engines.gpu.problems import pick, random_target, with_fast_paths
from tests.support import node_model, parse

BYTES = (np.uint8, np.int8)
NARROW = (ml_dtypes.uint4, ml_dtypes.int4)
if hasattr(onnx.TensorProto, "INT2"):
    NARROW += ml_dtypes.uint2, ml_dtypes.int2
FLOATS = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn)


def codes(rng, shape, dtype):
    """Half of the time they are only the extremes, which an instruction could saturate on."""
    if dtype in FLOATS:
        return normal(rng, *shape).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    if np.size(np.empty(shape)) > 1 and pick(rng, 0, 1):
        return rng.choice([limits.min, limits.max], shape).astype(dtype)
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def zero_points(rng, shape, dtype):
    usual = np.full(shape, pick(rng, 0, (ml_dtypes.iinfo(dtype).max + 1) // 2), dtype)
    return pick(rng, usual, codes(rng, shape, dtype))


def scales(rng, shape, dtype=np.float32):
    return np.asarray(2.0 ** rng.integers(-7, -4, shape), dtype)


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def model_of(body, feeds, **weights):
    def declared(name, array):
        kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
        return f"{kind.lower()}{list(array.shape) or ''} {name}"

    inputs = ", ".join(declared(*feed) for feed in feeds.items())
    return parse(f"g ({inputs}) => (y) {{ {body} }}", 25, **weights), feeds


def matrix_shape(rng):
    rows, columns = pick(rng, 1, 1, 2, 7, 13, 40), pick(rng, 3, 16, 21, 64, 100)
    return rows, pick(rng, 3, 8, 30, 32, 67, 96, 130, 1100), columns


def integer_matrices(rng):
    (m, k, n), left, right = matrix_shape(rng), pick(rng, *BYTES), pick(rng, *BYTES)
    batch = pick(rng, (), (), (2,))
    a, b = codes(rng, (*batch, m, k), left), codes(rng, (*pick(rng, (), batch), k, n), right)
    if pick(rng, 0, 0, 1):  # as quantisers do for processors that would saturate
        b = b >> 1 if right == np.int8 else b
    a_zero = zero_points(rng, pick(rng, (), (), (*batch, m, 1)), left)
    b_zero = zero_points(rng, pick(rng, (), (n,)), right)
    constants = pick(rng, (1, 3), (1, 2, 3), (1, 2, 3), (0, 2, 3), (2, 3), ())
    return node_model("MatMulInteger", [a, b, a_zero, b_zero], 17, constants=constants)


def window(rng):
    """The shapes of an image and of its filters, and the attributes."""
    group, channels = pick(rng, 1, 1, 1, 2, 8), pick(rng, 1, 3, 4, 9, 16, 18)
    features = pick(rng, 1, 8, 20) if group > 1 else pick(rng, 8, 20, 40)
    kernel = pick(rng, [1, 1], [3, 3], [3, 3], [2, 5], [3])
    image = [pick(rng, 1, 2), group * channels, *(pick(rng, 9, 10) for _ in kernel)]
    attributes = {
        "group": group,
        "pads": [pick(rng, 0, 1, 2) for _ in kernel * 2],
        "strides": [pick(rng, 1, 1, 2) for _ in kernel],
        "dilations": [pick(rng, 1, 1, 2) for _ in kernel],
    }
    return image, [group * features, channels, *kernel], attributes


def spelt(attributes):
    return f"<{', '.join(f'{name} = {value}' for name, value in attributes.items())}>"


def integer_convolution(rng):
    (image, filters, attributes), left, right = window(rng), pick(rng, *BYTES), pick(rng, *BYTES)
    inputs = [codes(rng, image, left), codes(rng, filters, right), zero_points(rng, (), left)]
    inputs.append(zero_points(rng, pick(rng, (), filters[:1]), right))
    constants = pick(rng, (1, 3), (1, 2, 3), (1, 2, 3), ())
    return node_model("ConvInteger", inputs, 17, constants=constants, **attributes)


def qdq_network(rng):
    (image, filters, attributes), kind = window(rng), pick(rng, *BYTES)
    coded, features = pick(rng, np.int8, np.int8, *BYTES, *NARROW[:2]), filters[0]
    by_feature, rank = pick(rng, (), (features,)), len(filters) - 2
    body = f"""
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        w = DequantizeLinear<axis = 0>(wq, ws, wz)  c = Conv{spelt(attributes)}(d, w, bias)
        cq = QuantizeLinear(c, t, z)  cd = DequantizeLinear(cq, t, z)
        v = DequantizeLinear(vq, s)  e = Conv(cd, v)  f = Add(e, cd)
        fq = QuantizeLinear(f, t, z)  fd = DequantizeLinear(fq, t, z)
        y = MaxPool<kernel_shape = {[2] * rank}, pads = {[1] * 2 * rank}>(fd)"""
    return model_of(
        body,
        {"x": normal(rng, *image)},
        s=scales(rng, ()),
        t=scales(rng, ()) * np.float32(16),
        z=zero_points(rng, (), kind),
        wq=codes(rng, filters, coded),
        ws=scales(rng, by_feature),
        wz=zero_points(rng, by_feature, coded),
        bias=np.rint(normal(rng, features)),
        vq=codes(rng, (features, features, *[1] * rank), np.int8),
    )


def decoded_weights(rng, shape, dtype=np.float32):
    """The text and the constants that make `w`: by tensor, channel or block, along any axis."""
    coded, axis = pick(rng, *BYTES, *NARROW, pick(rng, *FLOATS)), pick(rng, 0, 1)
    block = pick(rng, 0, 0, 5, 16, 32)
    sides = pick(rng, (), (shape[axis],))
    if block:
        sides = [-(-size // block) if n == axis else size for n, size in enumerate(shape)]
    constants = {"wq": codes(rng, shape, coded), "ws": scales(rng, sides, dtype)}
    if coded not in FLOATS and pick(rng, 0, 1):
        constants["wz"] = zero_points(rng, sides, coded)
    text = f"w = DequantizeLinear<axis = {axis}, block_size = {block}>({', '.join(constants)})"
    return text, constants


def decoded_matrices(rng):
    (m, k, n), dtype = matrix_shape(rng), pick(rng, np.float32, np.float32, np.float16)
    product, x, w = pick(
        rng,
        ("y = MatMul(x, w)", (m, k), (k, n)),
        ("y = MatMul(x, w)", (2, m, k), (k, n)),
        ("y = MatMul(w, x)", (k, m), (n, k)),
        ("y = Gemm<transB = 1>(x, w)", (m, k), (n, k)),
        ("t = Transpose(w)  y = Gemm<transA = 1>(x, t)", (k, m), (n, k)),
    )
    text, constants = decoded_weights(rng, w, dtype)
    return model_of(f"{text}  {product}", {"x": normal(rng, *x).astype(dtype)}, **constants)


def qdq_matrices(rng):
    m, k, n = matrix_shape(rng)
    text, constants = decoded_weights(rng, (k, n))
    body = f"""{text}  q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        t = Transpose(d)  p = Gemm<transA = 1>(t, w)  r = MatMul(d, t)
        y = Concat<axis = 1>(p, r)"""
    constants |= {"s": scales(rng, ()), "z": zero_points(rng, (), pick(rng, *BYTES))}
    return model_of(body, {"x": normal(rng, m, k)}, **constants)


def decoded_convolution(rng):
    image, filters, attributes = window(rng)
    text, constants = decoded_weights(rng, filters)
    body = f"{text}  y = Conv{spelt(attributes)}(x, w)"
    return model_of(body, {"x": normal(rng, *image)}, **constants)


def dynamic_layers(rng):
    m, k, n = matrix_shape(rng)
    body = """q, s, z = DynamicQuantizeLinear(x)
        a = MatMulInteger(q, v, z, zeros)  b = MatMulInteger(q, w, z)  c = Add(a, b)
        d = Cast<to = 1>(c)  t = Mul(s, ws)  y = Mul(d, t)"""
    kind = pick(rng, *BYTES)
    weights = {"v": codes(rng, (k, n), kind), "zeros": zero_points(rng, (n,), kind)}
    weights |= {"w": codes(rng, (k, n), np.int8), "ws": scales(rng, (n,))}
    return model_of(body, {"x": normal(rng, m, k)}, **weights)


def embedding(rng):
    text, constants = decoded_weights(rng, (50, pick(rng, 7, 32, 72)))
    return model_of(f"{text}  y = Gather(w, i)", {"i": rng.integers(-50, 50, (2, 5))}, **constants)


def block_weights(rng, accuracy_level=None):
    """Rounding each block of the data to bytes changes nothing."""
    (m, k, n), bits = matrix_shape(rng), pick(rng, 2, 4, 4, 8)
    block = pick(rng, 16, 32, 32, 128)
    blocks, a = -(-k // block), rng.integers(-127, 128, (*pick(rng, (), (2,)), m, k))
    a[..., ::16] = pick(rng, -127, 127)
    packed_zeros = codes(rng, (n, -(-blocks * bits // 8)), np.uint8)
    inputs = [
        (a * scales(rng, (m, 1))).astype(np.float32),
        codes(rng, (n, blocks, block * bits // 8), np.uint8),
        normal(rng, n, blocks),
        pick(rng, None, None, packed_zeros, normal(rng, n, blocks)),
        None,
        pick(rng, None, normal(rng, n)),
    ]
    level = pick(rng, 0, 4, 4) if accuracy_level is None else accuracy_level
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
    options = {"constants": range(1, 6), "domain": "com.microsoft"}
    return node_model("MatMulNBits", inputs, 1, **options, **attributes)


def levelled_weights(rng):
    (m, k, n), block = matrix_shape(rng), pick(rng, 16, 32)
    inputs = [normal(rng, m, k), codes(rng, (-(-n * k // 2),), np.uint8)]
    inputs.append(normal(rng, -(-n * k // block)))
    attributes = {"K": k, "N": n, "block_size": block, "quant_type": pick(rng, 0, 1)}
    options = {"constants": (1, 2), "domain": "com.microsoft"}
    return node_model("MatMulBnb4", inputs, 1, **options, **attributes)


def other_products(rng):
    """With or without quantised data."""
    a, b, c = (pick(rng, 6, 8, 17, 32) for _ in range(3))
    product, x, w = pick(
        rng,
        ('Einsum<equation = "mab,nba->mn">(d, w)', (3, a, b), (c, b, a)),
        ('Einsum<equation = "hmk,hkn->mhn">(d, w)', (a, 5, b), (a, b, c)),
        ('Einsum<equation = "mk,kn->n">(d, w)', (5, a * b), (a * b, c)),
        ('Einsum<equation = "mk,nj->mn">(d, w)', (5, a), (b * c, 7)),
        ('Einsum<equation = "nk,nk->n">(d, w)', (a * b, c), (a * b, c)),
        ("MatMul(d, w)", (a * b,), (a * b, c)),
        ("MatMul(w, d)", (a * b,), (c, a * b)),
        ("MatMul(d, w)", (2, 1, 5, a), (c, a, b)),
        ("MatMul(d, w)", (7, a * b * c), (a * b * c, 1)),
        ("MatMul(d, w)", (7, 1), (1, a * b * c)),
        ("ConvTranspose<strides = [2, 2]>(d, w)", (1, a, 4, 5), (a, b, 2, 2)),
        ("ConvTranspose<strides = [2, 1], pads = [1, 0, 1, 1]>(d, w)", (2, a, 4, 5), (a, b, 3, 3)),
        ("Conv<pads = [1, 0, 2, 1, 1, 0]>(d, w)", (1, a, 3, 4, 3), (b, a, 2, 3, 1)),
        ("Conv<pads = [4, 4, 4, 4]>(d, w)", (1, a, 1, 2), (b, a, 3, 2)),
        ("Conv(d, w)", (3, a, 4, 3), (b, a, 4, 3)),
    )
    text, constants = decoded_weights(rng, w)
    data = pick(
        rng,
        "d = Neg(x)",
        "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)",
        "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)",
        "p, t, u = DynamicQuantizeLinear(x)  d = DequantizeLinear(p, t, u)",
        "q = QuantizeLinear<axis = 0>(x, ss, zs)  d = DequantizeLinear<axis = 0>(q, ss, zs)",
    )
    kind = pick(rng, *BYTES, ml_dtypes.int4)
    constants |= {"s": scales(rng, ()), "z": zero_points(rng, (), kind)}
    constants |= {"ss": scales(rng, x[:1]), "zs": zero_points(rng, x[:1], kind)}
    return model_of(f"{text}  {data}  y = {product}", {"x": normal(rng, *x)}, **constants)


def recurrence(rng):
    width = pick(rng, 16, 20, 32)
    text, constants = decoded_weights(rng, (4 * width, width))
    body = f"""{text}  small = Mul(w, tiny)  r = Unsqueeze(small, first)
        y = LSTM<hidden_size = {width}>(x, r, r)"""
    constants |= {"first": np.zeros(1, np.int64), "tiny": np.float32(1 / 16)}
    return model_of(body, {"x": normal(rng, 4, pick(rng, 1, 3), width)}, **constants)


MODELS = [
    integer_matrices,
    integer_convolution,
    qdq_network,
    qdq_matrices,
    decoded_matrices,
    decoded_convolution,
    dynamic_layers,
    embedding,
    block_weights,
    levelled_weights,
    other_products,
    recurrence,
]


def check_on_a_gpu(make, seed):
    """Even seeds have the twin of an integer matrix unit."""
    rng = np.random.default_rng(seed)
    (model, feeds), target = make(rng), random_target(rng)
    target = target if seed % 2 else with_fast_paths(target, NVIDIA_INT8)
    checks.check_model(model, [feeds], target, 2e-5)
