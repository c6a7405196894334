"""Recent operators, and onnxruntime's own."""

import numpy as np

from .data import (
    F32,
    I8,
    I32,
    U8,
    case,
    fixed,
    flags,
    picture_file,
    real,
    weight,
    whole,
)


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
        yield case(
            "DequantizePacked", blocks, format=f"gguf:{name}", shape=[n * 256, 1024], opset=29
        )
    for kind in ("JPEG", "PNG"):
        yield case("ImageDecoder", picture_file(kind, n * 120, 640))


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
