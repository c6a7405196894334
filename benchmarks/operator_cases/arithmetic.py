"""Arithmetic, reductions and products."""

import numpy as np

from .data import (
    F32,
    I8,
    I32,
    U8,
    Data,
    between,
    case,
    fixed,
    flags,
    real,
    weight,
    whole,
)

_UNARY = """Abs Atan Asinh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh
Softplus Softsign Tan Tanh ThresholdedRelu"""
_BINARY = """Add Sub Mul Div Max Min Sum Mean PRelu Equal Greater GreaterOrEqual Less
LessOrEqual"""
_REDUCTIONS = """L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"""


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
