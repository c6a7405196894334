"""Realistic nodes of every operator. With `n` = 10, each has ten times the work of `n` = 1."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

WITHOUT_WORK = {
    *("Constant", "Identity", "Shape", "Size", "Optional", "OptionalGetElement"),
    *("OptionalHasElement", "SequenceEmpty", "SequenceLength", "SequenceAt", "SequenceErase"),
    *("SequenceConstruct", "SequenceInsert"),
}
"""Their time does not depend on the size of a tensor, beyond a copy of the result."""


@dataclass(frozen=True)
class Data:
    shape: tuple
    make: Callable
    """From a generator and the shape."""
    is_weight: bool = False


@dataclass(frozen=True)
class Case:
    operator: str
    inputs: tuple
    """Data, None for one left out, or else a weight's value."""
    attributes: dict
    outputs: int
    opset: int


def case(operator, *inputs, outputs=1, opset=21, **attributes):
    if operator.endswith("QLinearSoftmax"):  # it has an attribute of that name
        attributes["opset"] = opset
    return Case(operator, inputs, attributes, outputs, opset)


def real(*shape, dtype=np.float32, scale=1.0):
    return Data(shape, lambda g, s: (g.standard_normal(s, np.float32) * scale).astype(dtype))


def between(low, high, *shape):
    return Data(shape, lambda g, s: g.random(s, np.float32) * (high - low) + low)


def whole(high, *shape, dtype=np.int64, low=0):
    return Data(shape, lambda g, s: g.integers(low, high, s).astype(dtype))


def flags(*shape, share=0.5):
    return Data(shape, lambda g, s: g.random(s) < share)


def weight(*shape, dtype=np.float32):
    return fixed(real(*shape, dtype=dtype, scale=0.05))


def fixed(data):
    return replace(data, is_weight=True)


def distinct(high, count):
    return Data((count, 1), lambda g, s: g.permutation(high)[:count].reshape(s))


def boxes(*shape, side, least, most, first_column=False):
    def make(g, s):
        corner = g.random((*s[:-1], 2), np.float32) * (side - most)
        sizes = least + g.random(corner.shape, np.float32) * (most - least)
        return np.concatenate([corner[..., : int(first_column)] * 0, corner, corner + sizes], -1)

    return Data((*shape, 4 + first_column), make)


def with_one_large_box(data, side):
    def make(g, s):
        array = data.make(g, s)
        array[0, -4:] = 0, 0, side - 1, side - 1
        return array

    return replace(data, make=make)


def words(*shape, each=1):
    def make(g, s):
        numbers = g.integers(0, 5000, (int(np.prod(s)), each)).tolist()
        texts = [" ".join(f"Word{number}" for number in row) for row in numbers]
        return np.array(texts, object).reshape(s)

    return Data(shape, make)


def pieces(count, *shape):
    return Data((count, *shape), lambda g, s: list(g.standard_normal(s, np.float32)))


def picture_file(kind, *shape):
    def make(g, s):
        from PIL import Image

        file = io.BytesIO()
        Image.fromarray(g.integers(0, 9, (*s, 3)).cumsum(1).astype(np.uint8)).save(file, kind)
        return np.frombuffer(file.getvalue(), np.uint8)

    return Data(shape, make)


def graph(text):
    return onnx.parser.parse_graph(text)


_UNARY = """Abs Atan Asinh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh
Softplus Softsign Tan Tanh ThresholdedRelu"""
_BINARY = """Add Sub Mul Div Max Min Sum Mean PRelu Equal Greater GreaterOrEqual Less
LessOrEqual"""
_REDUCTIONS = """L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"""
F32, U8, I8, I32 = np.float32, np.uint8, np.int8, np.int32


def elementwise(n):
    image, tokens = (n, 64, 56, 56), (n, 256, 768)
    for name in _UNARY.split():
        yield case(name, real(*image))
        yield case(name, real(n * 20001, 3, scale=8))
    for name in ("Acos", "Asin", "Atanh", "Log", "Reciprocal", "Sqrt", "Acosh"):
        low, high = (1, 9) if name == "Acosh" else (0.01, 0.99)
        yield case(name, between(low, high, *image))
        yield case(name, between(low, high, n * 20001, 3))
    for name in ("Exp", "Log", "Sin", "Tanh", "Sqrt"):
        yield case(name, Data(image, lambda g, s: g.random(s) + 0.1))
    for name in _BINARY.split():
        yield case(name, real(*image), real(*image))
        yield case(name, real(*image), real(64, 1, 1))
    for name in ("Add", "Mul"):
        yield case(name, real(n, 300, 300, 3), weight(3))
        yield case(name, real(n * 500, 1, 4), real(1, 100, 4))
    for name in ("And", "Or", "Xor"):
        yield case(name, flags(*image), flags(*image))
        yield case(name, flags(n, 1, 1, 512), flags(1, 1, 512, 512))
    for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod", "Div", "Add"):
        yield case(name, whole(99, *image, dtype=U8), whole(99, *image, dtype=U8, low=1))
        yield case(name, whole(10**6, *tokens), np.int64(7))
    for shape in (image, tokens):
        yield case("Not", flags(*shape))
        yield case("BitwiseNot", whole(99, *shape, dtype=I32))
        yield case("BitShift", whole(99, *shape, dtype=U8), U8(2), direction="LEFT")
        yield case("Clip", real(*shape), F32(0), F32(6))
        yield case("Swish", real(*shape), opset=24)
        yield case("Expm1", real(*shape), opset=29)
        yield case("Log1p", between(0, 9, *shape), opset=29)
        yield case("GeGLU", real(*shape), real(*shape), opset=29)
        yield case("SwiGLU", real(*shape), real(*shape), opset=28)
        yield case("BitCast", real(*shape), to=6, opset=26)
        yield case("CastLike", real(*shape), I32(0))
        yield case("Dropout", real(*shape))
    yield case("Gelu", real(*tokens), approximate="tanh")
    yield case("Mod", real(*image), F32(0.7), fmod=1)
    for power in (F32(2), F32(3), F32(0.3), between(0, 2, *image)):
        yield case("Pow", between(0.1, 4, *image), power)
    yield case("Where", flags(*image), real(*image), real(*image))
    yield case("Where", flags(1, 1, 256, 256), real(n, 8, 256, 256), F32(-1e4))
    for source, to in ((F32, 10), (np.float16, 1), (F32, 7), (U8, 1), (F32, 9), (F32, 16)):
        yield case(
            "Cast",
            real(*image, dtype=source) if source is not U8 else whole(99, *image, dtype=U8),
            to=to,
        )
    yield case("Cast", real(n * 2000), to=8)


def reductions(n):
    for name in _REDUCTIONS.split():
        for shape, axes in (((n * 256, 768), [1]), ((n, 64, 56, 56), [1]), ((n * 60000, 3), [1])):
            yield case(f"Reduce{name}", between(0.99, 1.01, *shape), axes)
    for name in ("ReduceSum", "ReduceMax", "ReduceMean"):
        yield case(name, real(n * 300000))
        yield case(name, real(n * 60000, 3), [0])
        yield case(name, real(n * 512, 512), [0])
    for name in ("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization"):
        yield case(name, real(n * 8, 32000), axis=-1)
        yield case(name, real(n, 21, 128, 128), axis=1)
        yield case(name, real(n * 50000, 2), axis=-1)
    for name, opset in (("CumSum", 21), ("CumProd", 26)):
        for shape, axis in (((n * 256, 1024), 1), ((n * 256, 1024), 0), ((n * 200000,), 0)):
            yield case(name, between(0.999, 1.001, *shape), np.int64(axis), opset=opset)
    yield case("CumSum", real(n, 3, 256, 256), np.int64(2), reverse=1, exclusive=1)
    yield case("CumSum", whole(2, n * 64, 512), np.int64(1))
    for axis in (0, 1):
        yield case("LogCumSumExp", real(n * 64, 512), axis=axis, opset=29)
    for shape, count, axis in (
        ((n, 50000), 50, -1),
        ((n * 1000, 80), 5, -1),
        ((1, n * 25000), 1000, -1),
        ((1, n * 10000), n * 10000, -1),
        ((n, 21, 64, 64), 1, 1),
    ):
        yield case("TopK", real(*shape), [count], axis=axis, outputs=2)
    yield case("NegativeLogLikelihoodLoss", real(n * 256, 1000), whole(1000, n * 256))
    yield case("NegativeLogLikelihoodLoss", real(n, 21, 128, 128), whole(21, n, 128, 128))
    yield case("SoftmaxCrossEntropyLoss", real(n * 256, 1000), whole(1000, n * 256))
    yield case("SoftmaxCrossEntropyLoss", real(n, 21, 128, 128), whole(21, n, 128, 128))


def normalisations(n):
    for shape in ((n, 64, 56, 56), (n * 8, 512, 7, 7)):
        c = shape[1]
        statistics = weight(c), fixed(between(0.5, 2, c))
        yield case("BatchNormalization", real(*shape), weight(c), weight(c), *statistics)
        yield case("InstanceNormalization", real(*shape), weight(c), weight(c))
        yield case("GroupNormalization", real(*shape), weight(c), weight(c), num_groups=32)
        yield case("MeanVarianceNormalization", real(*shape))
        yield case("LRN", real(*shape), size=5)
        for name in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
            yield case(name, real(*shape))
    for shape in ((n, 256, 768), (n * 3136, 24)):
        yield case("LayerNormalization", real(*shape), weight(shape[-1]), weight(shape[-1]))
        yield case("RMSNormalization", real(*shape), weight(shape[-1]), opset=23)
        yield case("SimplifiedLayerNormalization", real(*shape), weight(shape[-1]))


def windows(n):
    def square(size, stride=1):
        return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}

    for name in ("MaxPool", "AveragePool", "LpPool"):
        yield case(name, real(n, 64, 112, 112), **square(3, 2))
        yield case(name, real(n, 1, 240, 320), **square(9))
        yield case(name, real(n, 256, 20, 20), **square(13))
        yield case(name, real(n, 64, 4000), kernel_shape=[4], strides=[4])
    yield case("MaxPool", real(n, 1, 240, 320), **square(31))
    yield case("MaxPool", real(n, 16, 16, 32, 32), kernel_shape=[2] * 3, strides=[2] * 3)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield case("MaxPool", real(n, 32, 64, 64), outputs=2, **halving)
    for c, side in ((32, 32), (256, 8)):
        spread = Data((n, c, side, side), lambda g, s: 4 * np.arange(np.prod(s)).reshape(s))
        yield case("MaxUnpool", real(n, c, side, side), spread, **halving)
    yield case("Conv", real(n, 64, 56, 56), weight(64, 64, 3, 3), **square(3))
    yield case("Conv", real(n, 3, 224, 224), weight(32, 3, 7, 7), **square(7, 2))
    yield case("Conv", real(n, 96, 56, 56), weight(96, 1, 7, 7), group=96, **square(7))
    yield case("Conv", real(n, 1, 240, 320), weight(1, 1, 11, 11), **square(11))
    yield case("Conv", real(n, 32, 128, 128), weight(1, 32, 3, 3), **square(3))
    yield case("Conv", real(n, 1, 16000), weight(258, 1, 256), strides=[128])
    yield case("Conv", real(n, 64, 2000), weight(64, 64, 7), dilations=[3], pads=[9, 9])
    yield case("Conv", real(n, 8, 16, 32, 32), weight(16, 8, 3, 3, 3), pads=[1] * 6)
    yield case(
        "ConvTranspose", real(n, 64, 32, 32), weight(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4
    )
    yield case("ConvTranspose", real(n, 128, 200), weight(128, 64, 16), strides=[8], pads=[4, 4])
    yield case("ConvTranspose", real(n, 21, 32, 32), weight(21, 1, 8, 8), strides=[4, 4], group=21)
    for c, side in ((32, 32), (128, 14)):
        x, w = real(n, c, side, side), weight(c, c, 3, 3)
        yield case("DeformConv", x, w, real(n, 18, side, side), pads=[1] * 4, opset=22)
        yield case("Col2Im", real(n, c * 9, side * side), [side, side], [3, 3], pads=[1] * 4)
        yield case(
            "CausalConvWithState",
            real(n, c * 8, side * 8),
            weight(c * 8, 1, 4),
            outputs=2,
            opset=27,
        )


def resampling(n):
    for mode in ("nearest", "linear", "cubic"):
        yield case("Resize", real(n, 64, 40, 40), None, F32([1, 1, 2, 2]), mode=mode)
        yield case("Resize", real(n, 3, 480, 640), None, None, [n, 3, 224, 224], mode=mode)
        yield case("GridSample", real(n, 32, 64, 64), between(-1, 1, n, 64, 64, 2), mode=mode)
    yield case(
        "Resize", real(n, 3, 480, 640), None, None, [n, 3, 224, 224], mode="linear", antialias=1
    )
    yield case(
        "Resize", whole(255, n, 240, 320, 3, dtype=U8), None, F32([1, 2, 2, 1]), mode="linear"
    )
    yield case("Resize", real(n, 64, 200), None, F32([1, 1, 16]))
    yield case(
        "GridSample", real(n, 3, 256, 256), between(-1, 1, n, 256, 256, 2), padding_mode="border"
    )
    for mode in ("nearest", "linear"):
        yield case("Upsample", real(n, 64, 40, 40), F32([1, 1, 2, 2]), mode=mode, opset=9)
    yield case("AffineGrid", real(n, 2, 3), [n, 3, 256, 256])
    yield case("AffineGrid", real(n, 3, 4), [n, 1, 32, 32, 32])
    features, count = real(1, 64, 100, 100), 50 * n
    small, images = boxes(count, side=100, least=7, most=28), whole(1, count)
    bins = {"output_height": 7, "output_width": 7}
    yield case("RoiAlign", features, small, images, sampling_ratio=2, **bins)
    yield case("RoiAlign", features, small, images, **bins)
    yield case("RoiAlign", features, with_one_large_box(small, 100), images, **bins)
    small = boxes(count, side=100, least=7, most=28, first_column=True)
    yield case("MaxRoiPool", features, small, pooled_shape=[7, 7])
    yield case("MaxRoiPool", features, with_one_large_box(small, 100), pooled_shape=[7, 7])
    for batch, classes, count, power in ((n, 80, 1000, 200), (n, 1, 5000, 1), (n, 20, 300, 2)):
        scores = Data((batch, classes, count), lambda g, s, p=power: g.random(s, F32) ** p)
        found = boxes(batch, count, side=640, least=20, most=120)
        yield case("NonMaxSuppression", found, scores, [100], F32([0.5]), F32([0.25]))


def products(n):
    yield case("MatMul", real(n * 128, 768), weight(768, 768))
    yield case("MatMul", real(1, 1024), weight(1024, n * 1024))
    yield case("MatMul", real(n, 12, 128, 64), real(n, 12, 64, 128))
    yield case("MatMul", real(n * 20000, 3, 3), real(n * 20000, 3, 1))
    yield case("MatMul", real(n * 1000, 512), real(512))
    yield case("MatMul", real(8, n * 20000), real(n * 20000, 8))
    yield case("MatMul", real(1, 512), real(512, n * 1000))
    yield case("MatMul", real(n * 64, 256, dtype=float), weight(256, 256, dtype=float))
    yield case("Gemm", real(n * 64, 512), weight(1000, 512), weight(1000), transB=1)
    yield case("Gemm", real(512, n * 64), real(512, 256), transA=1)
    yield case("Gemm", real(4, 512), real(n * 1000, 512), transB=1)
    yield case("Einsum", real(n, 128, 8, 64), real(n, 128, 8, 64), equation="bqhd,bkhd->bhqk")
    yield case("Einsum", real(n, 100, 64), real(n, 64, 48, 48), equation="bqc,bchw->bqhw")
    yield case("Einsum", real(n * 500, 512), real(n * 500, 512), equation="ij,ij->i")
    yield case("Det", real(n * 5000, 3, 3))
    yield case("Det", real(n * 20, 32, 32))
    for length, past in ((256, 256), (1, 2048)):
        q, kv = real(n, 8, length, 64), real(n, 8, past, 64)
        yield case("Attention", q, kv, kv, is_causal=int(length > 1), opset=23)
    for interleaved in (0, 1):
        tables = real(n, 256, 32), real(n, 256, 32)
        yield case(
            "RotaryEmbedding", real(n, 8, 256, 64), *tables, interleaved=interleaved, opset=23
        )
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for batch, size, ways in ((1, 128, 2), (16, 256, 1), (1, 512, 1)):
            w = weight(ways, gates * size, size)
            direction = "bidirectional" if ways == 2 else "forward"
            yield case(name, real(n * 20, batch, size), w, w, hidden_size=size, direction=direction)


def quantised(n):
    scale, zero = F32(0.05), U8(128)
    for shape in ((n, 64, 56, 56), (n * 256, 64)):
        codes = whole(255, *shape, dtype=U8)
        each = (scale, zero) if len(shape) == 4 else (np.full(64, scale), np.full(64, zero))
        yield case("QuantizeLinear", real(*shape), *each)
        yield case("DequantizeLinear", codes, *each)
        yield case("DynamicQuantizeLinear", real(*shape), outputs=3)
    for rows, columns in ((n * 128, 768), (1, n * 1024)):
        a, b = whole(255, rows, 768, dtype=U8), fixed(whole(60, 768, columns, dtype=I8, low=-60))
        yield case("MatMulInteger", a, b, zero)
        yield case("QLinearMatMul", a, scale, zero, b, scale, I8(0), F32(9), zero)
    for group in (1, 64):
        x, shape = whole(255, n, 64, 28, 28, dtype=U8), (64, 64 // group, 3, 3)
        w, window = fixed(whole(60, *shape, dtype=I8, low=-60)), {"group": group, "pads": [1] * 4}
        yield case("ConvInteger", x, fixed(whole(99, *shape, dtype=U8)), zero, **window)
        yield case("QLinearConv", x, scale, zero, w, scale, I8(0), F32(9), zero, **window)


def recent(n):
    for tokens in (4, 256):
        experts, choices = weight(8, 256, 512), whole(8, n * tokens, 2)
        yield case("GroupedMatMul", real(n * tokens, 256), experts, choices, opset=29)
        x, heads = real(n, tokens, 256), {"q_num_heads": 4, "kv_num_heads": 4}
        yield case("LinearAttention", x, x, x, update_rule="linear", outputs=2, opset=27, **heads)
        q = real(n, 8, tokens, 64)
        yield case("ai.onnx.preview.FlexAttention", q, q, q, opset=26)
    for name, size in (("q4_0", 18), ("q8_0", 34)):
        blocks = whole(60, n * 8192 * size, dtype=U8)
        yield case("DequantizePacked", blocks, format=name, shape=[n * 256, 1024], opset=29)
    for kind in ("JPEG", "PNG"):
        yield case("ImageDecoder", picture_file(kind, n * 120, 640))


def moves(n):
    image, picture = real(n, 64, 56, 56), real(n, 300, 300, 3)
    yield case("Transpose", image, perm=[0, 2, 3, 1])
    yield case("Transpose", picture, perm=[0, 3, 1, 2])
    yield case("Transpose", real(n, 3, 300, 300), perm=[0, 2, 3, 1])
    yield case("Transpose", real(n, 256, 12, 64), perm=[0, 2, 1, 3])
    yield case("Transpose", real(n * 512, 1024))
    yield case("Transpose", whole(255, n, 480, 640, 3, dtype=U8), perm=[0, 3, 1, 2])
    for x in (image, picture):
        yield case("Reshape", x, [n, -1])
        yield case("Flatten", x)
        yield case("Unsqueeze", x, [0])
        yield case("Squeeze", real(1, *x.shape), [0])
        yield case("Concat", x, x, axis=1)
        yield case("Concat", x, x, axis=3)
        yield case("Slice", x, [0, 0], [999, 999], [1, 2], [2, 2])
        yield case("Slice", x, [-1], [-999], [3], [-1])
        yield case("Tile", x, [1, 1, 2, 2])
        yield case("CenterCropPad", x, [48, 48], axes=[1, 2])
        yield case("Trilu", x)
        for mode in ("constant", "reflect", "edge"):
            yield case("Pad", x, [0, 2, 2, 2] * 2 if x is image else [0, 2, 2, 0] * 2, mode=mode)
    yield case("Split", real(n, 256, 2304), axis=2, num_outputs=3, outputs=3)
    yield case("Split", real(n * 50000, 4), axis=1, num_outputs=4, outputs=4)
    yield case("Expand", real(n, 1, 1, 512), [n, 1, 512, 512])
    yield case("Expand", real(n * 50000, 1), [n * 50000, 4])
    for bits in (2, 4):
        yield case("Pack", whole(2**bits, n * 512, 512, dtype=U8), bits=bits, opset=29)
        yield case("Unpack", whole(255, n * 512, 64 * bits, dtype=U8), [512], bits=bits, opset=29)
    for mode in ("DCR", "CRD"):
        yield case("DepthToSpace", image, blocksize=2, mode=mode)
    yield case("SpaceToDepth", image, blocksize=2)
    yield case("SpaceToDepth", real(n, 3, 320, 320), blocksize=4)
    yield case("Gather", weight(10000, 384), whole(10000, n, 512))
    yield case("Gather", real(n * 256, 1024), whole(1024, 512), axis=1)
    yield case("Gather", real(n * 50000, 4), whole(n * 50000, n * 20000))
    yield case("GatherElements", real(n * 256, 1024), whole(1024, n * 256, 512), axis=1)
    yield case("GatherElements", real(n, 2000, 80), whole(2000, n, 300, 80), axis=1)
    yield case("GatherND", real(300, 300, 8), whole(300, n * 20000, 2))
    yield case("GatherND", real(n, 512, 768), whole(512, n, 128, 1), batch_dims=1)
    places = Data((n * 256, 64), lambda g, s: np.argsort(g.random((s[0], 1024)))[:, :64].copy())
    yield case("ScatterElements", real(n * 256, 1024), places, real(n * 256, 64), axis=1)
    yield case(
        "ScatterElements",
        real(2000, 64),
        whole(2000, n * 3000, 64),
        real(n * 3000, 64),
        reduction="add",
    )
    yield case("Scatter", real(n * 256, 1024), places, real(n * 256, 64), axis=1, opset=10)
    yield case(
        "Scatter", real(n * 99999, 1), distinct(n * 99999, n * 9999), real(n * 9999, 1), opset=10
    )
    yield case("ScatterND", real(n * 4000, 64), distinct(n * 4000, n * 2000), real(n * 2000, 64))
    yield case(
        "ScatterND", real(300, 300), whole(300, n * 30000, 2), real(n * 30000), reduction="add"
    )
    for length in (1, 128):
        cache, new = real(n, 8, 512, 64), real(n, 8, length, 64)
        yield case("TensorScatter", cache, new, whole(300, n), opset=24)
    yield case("ReverseSequence", real(100, n * 8, 256), whole(100, n * 8, low=1))
    yield case(
        "ReverseSequence", real(n * 64, 1000), whole(999, n * 64, low=1), batch_axis=0, time_axis=1
    )
    yield case("OneHot", whole(1000, n * 256), np.int64(1000), F32([0, 1]))
    yield case("OneHot", whole(21, n, 128, 128), np.int64(21), F32([0, 1]), axis=1)
    for side in (100, 500):
        yield case("EyeLike", real(n * side, side))
        yield case("ConstantOfShape", Data((2,), lambda g, s, m=side: np.array([n * m, m])))
        yield case(
            "Range", np.int64(0), Data((), lambda g, s, m=side: np.array(n * m * m)), np.int64(1)
        )


def of_onnxruntime(n):
    def contributed(name, *inputs, **attributes):
        return case(f"com.microsoft.{name}", *inputs, **attributes)

    scale, zero, signed = F32(0.05), U8(128), {"dtype": I8, "low": -60}
    for batch, length in ((n, 128), (n * 8, 16)):
        x, vector = real(batch, length, 384), weight(384)
        for name in ("Gelu", "QuickGelu"):
            yield contributed(name, x)
        for name in ("BiasGelu", "FastGelu"):
            yield contributed(name, x, vector)
        yield contributed("SkipLayerNormalization", x, x, vector, vector)
        yield contributed("SkipSimplifiedLayerNormalization", x, x, vector)
        ids = whole(5000, batch, length, dtype=I32)
        tables = weight(5000, 384), weight(512, 384), None
        yield contributed("EmbedLayerNormalization", ids, None, *tables, vector, vector, outputs=2)
        tables = [
            fixed(whole(255, *s, dtype=U8)) for s in ((5000, 384), (512, 384), (384,), (384,))
        ]
        scales, zeros = ([each, each, None, each, each] for each in (scale, zero))
        given = ids, None, *tables[:2], None, *tables[2:], None, *scales, *zeros
        yield contributed("QEmbedLayerNormalization", *given, outputs=2)
        yield contributed("Attention", x, weight(384, 1152), weight(1152), num_heads=6)
        yield contributed("MultiHeadAttention", x, x, x, num_heads=6)
        keys, lengths = real(batch, length, 128), np.full(batch, length - 1, I32)
        heads = {"num_heads": 6, "kv_num_heads": 2, "outputs": 3}
        given = x, keys, keys, None, None, lengths, I32(length)
        yield contributed("GroupQueryAttention", *given, **heads)
        places = whole(512, batch, length)
        yield contributed("RotaryEmbedding", x, places, weight(512, 32), weight(512, 32))
        codes, w = whole(255, batch, length, 384, dtype=U8), fixed(whole(60, 384, 1152, **signed))
        given = codes, w, weight(1152), scale, F32(0.001), None, zero, I8(0)
        yield contributed("QAttention", *given, num_heads=6)
        yield contributed("DynamicQuantizeMatMul", x, w, scale)
        yield contributed("MatMulIntegerToFloat", codes, w, scale, scale, zero)
        yield contributed("FusedMatMul", x, weight(1152, 384), transB=1, alpha=0.5)
        table, scales = fixed(whole(255, 5000, 192, dtype=U8)), weight(5000, 12)
        yield contributed("GatherBlockQuantized", table, ids, scales, block_size=32, bits=4)
        each = (scale, zero)
        yield contributed("QuantizeLinear", x, *each)
        yield contributed("DequantizeLinear", codes, *each)
        for name in ("QLinearSigmoid", "QLinearLeakyRelu"):
            yield contributed(name, codes, *each, *each)
        yield contributed("QLinearSoftmax", codes, *each, F32(1 / 256), U8(0), opset=13)
        for name in ("QLinearAdd", "QLinearMul"):
            yield contributed(name, codes, *each, codes, *each, F32(0.2), zero)
        yield contributed("QLinearConcat", F32(0.1), zero, codes, *each, codes, *each, axis=2)
        yield contributed(
            "QLinearWhere", flags(*x.shape), codes, *each, codes, *each, F32(0.1), zero
        )
        yield contributed("QLinearReduceMean", codes, *each, *each, axes=[2], keepdims=1)
    for rows, columns in ((n * 64, 1024), (1, n * 1024)):
        x, size = real(rows, 1024), {"K": 1024, "N": columns, "block_size": 32}
        blocks, scales = fixed(whole(255, columns, 32, 16, dtype=U8)), weight(columns * 32)
        yield contributed("MatMulNBits", x, blocks, scales, bits=4, **size)
        yield contributed("MatMulNBits", x, blocks, scales, bits=4, accuracy_level=4, **size)
        blocks = fixed(whole(255, columns * 512, dtype=U8))
        yield contributed("MatMulBnb4", x, blocks, scales, quant_type=1, **size)
        yield contributed("FusedGemm", x, weight(1024, columns), activation="Relu")
        codes, w = whole(255, rows, 1024, dtype=U8), fixed(whole(60, 1024, columns, **signed))
        yield contributed("QGemm", codes, scale, zero, w, scale, I8(0))
    for c, side in ((64, 56), (512, 7)):
        x, w = real(n, c, side, side), weight(c, c, 1, 1)
        yield contributed("FusedConv", x, w, activation="Relu")
        codes, each = whole(255, n, c, side, side, dtype=U8), (scale, zero)
        window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
        yield contributed("QLinearAveragePool", codes, *each, *each, **window)
        yield contributed("QLinearGlobalAveragePool", codes, *each, *each)
        codes, w = whole(255, n, side, side, c, dtype=U8), fixed(whole(60, c, c, 1, 1, **signed))
        yield contributed("NhwcMaxPool", codes, **window)
        given = codes, *each, w, scale, I8(0), F32(9), zero
        yield contributed("QLinearConv", *given, channels_last=1)
        w, scales = fixed(whole(60, 1, c, 4 * c, **signed)), (F32([0.001]), I8([0]))
        given = real(n * 20, 1, c), w, w, *[None] * 5, *scales, *scales
        yield contributed("DynamicQuantizeLSTM", *given, hidden_size=c)


def selections(n):
    for share in (0.02, 0.5):
        yield case("NonZero", flags(n, 400, 400, share=share))
        yield case("Compress", real(n * 20000, 8), flags(n * 20000, share=share), axis=0)
    yield case("Compress", real(n * 200000), flags(n * 200000))
    yield case("Unique", whole(1000, n * 20000), outputs=4)
    yield case("Unique", real(n * 10000), sorted=0)
    yield case("Unique", whole(20, n * 2000, 3), axis=0, outputs=4)
    for shape in ((n, 4, 64, 64), (n * 192, 1000)):
        yield case("RandomNormal", shape=shape)
        yield case("RandomUniform", shape=shape)
        yield case("RandomNormalLike", real(*shape))
        yield case("RandomUniformLike", real(*shape))
        yield case("Bernoulli", between(0, 1, *shape))
    yield case("Multinomial", real(n, 32000))
    yield case("Multinomial", real(n * 100, 100), sample_size=50)


def signals(n):
    yield case("DFT", real(n * 100, 512, 1), None, np.int64(1), onesided=1)
    yield case("DFT", real(n * 20, 400, 2), None, np.int64(1), inverse=1)
    yield case("DFT", real(n, 16384, 1), None, np.int64(1))
    yield case("STFT", real(n, 16000, 1), np.int64(160), weight(400))
    yield case("STFT", real(n, 44100, 1), np.int64(512), weight(2048))
    for size in (400, 4096):
        length = Data((), lambda g, s, m=size: np.array(n * m))
        for name in ("BlackmanWindow", "HammingWindow", "HannWindow"):
            yield case(name, length)
        yield case("MelWeightMatrix", np.int64(80), length, np.int64(16000), F32(0), F32(8000))


def texts(n):
    for each in (1, 12):
        text = words(n * 1000, each=each)
        yield case("RegexFullMatch", text, pattern=r"(Word\d+ ?)*7")
        yield case("StringConcat", text, text)
        yield case("StringSplit", text, outputs=2)
        yield case(
            "StringNormalizer", text, case_change_action="LOWER", stopwords=["Word1"], locale="C"
        )
    grams = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 2, "ngram_counts": [0, 5000]}
    grams |= {"ngram_indexes": range(7500)}
    pool = [*range(5000), *range(5000)]
    yield case(
        "TfIdfVectorizer", whole(5000, n * 8, 500), max_skip_count=0, pool_int64s=pool, **grams
    )
    pool = [f"Word{number}" for number in pool]
    yield case("TfIdfVectorizer", words(n * 8, 200), max_skip_count=2, pool_strings=pool, **grams)


def control(n):
    for width in (16, 4096):
        trips, x = Data((), lambda g, s: np.array(n * 200)), real(width)
        body = graph(
            "b (int64 i, bool c, float[?] h) => (bool d, float[?] o) { d = Identity(c) o = Tanh(h) }"
        )
        yield case("Loop", trips, np.True_, x, body=body)
        body = graph(
            "b (float[?] h, float[?] r) => (float[?] o, float[?] s) { o = Add(h, r) s = Tanh(o) }"
        )
        yield case("Scan", x, real(n * 200, width), body=body, num_scan_inputs=1, outputs=2)
        ways = {
            f"{way}_branch": graph("b () => (float[?] o) { o = Tanh(x1) }")
            for way in ("then", "else")
        }
        yield case("If", flags(), real(n * 50 * width), **ways)
        yield case("SplitToSequence", real(n * 100, width))
        yield case("ConcatFromSequence", pieces(n * 100, width), axis=0, new_axis=1)
        body = graph("b (float[?] h) => (float[?] o) { o = Tanh(h) }")
        yield case("SequenceMap", pieces(n * 100, width), body=body)


FAMILIES = (
    *(elementwise, reductions, normalisations, windows, resampling, products, quantised),
    *(moves, selections, signals, texts, control, recent, of_onnxruntime),
)
