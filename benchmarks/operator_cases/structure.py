"""Moves, selections, text and control flow."""

import numpy as np

from .data import (
    F32,
    U8,
    Data,
    between,
    case,
    distinct,
    flags,
    graph,
    pieces,
    real,
    weight,
    whole,
    words,
)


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
            "b (int64 i, bool c, float[?] h) => (bool d, float[?] o) {d = Identity(c) o = Tanh(h)}"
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
