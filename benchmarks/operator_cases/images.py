"""Windows, resampling and signals."""

import numpy as np

from .data import (
    F32,
    U8,
    Data,
    between,
    boxes,
    case,
    real,
    weight,
    whole,
    with_one_large_box,
)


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
