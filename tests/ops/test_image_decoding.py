import io
import sys

import numpy as np
import pytest
from PIL import Image

from onnx_plaidml import LimitError, Limits, UnsupportedError, backend
from tests.support import assert_close, node_model, random, run_node

PIXELS = random(5, 7, 4, dtype=np.uint8) * 25


def encoded(pixels, file_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return np.frombuffer(file.getvalue(), np.uint8)


def decode(data, pixel_format="RGB"):
    return run_node("ImageDecoder", [data], 20, pixel_format=pixel_format)[0]


def test_any_image_gets_the_channels_asked_for():
    assert_close(decode(encoded(PIXELS)), PIXELS[..., :3])
    assert_close(decode(encoded(PIXELS), "BGR"), PIXELS[..., 2::-1])
    assert_close(decode(encoded(PIXELS[..., 0])), PIXELS[..., [0, 0, 0]])


def test_16_bit_levels_are_scaled():
    deep = PIXELS[..., 0].astype(np.uint16) * 257
    assert_close(decode(encoded(deep), "Grayscale"), PIXELS[..., :1])


def test_what_cannot_be_decoded_gives_an_empty_image():
    for data in (encoded(PIXELS)[:60], encoded(PIXELS, "GIF"), PIXELS.ravel(), np.uint8([])):
        assert_close(decode(data), np.empty((0, 0, 3), np.uint8))


def test_without_pillow_prepare_says_what_to_install(monkeypatch):
    model, _ = node_model("ImageDecoder", [encoded(PIXELS)], 20)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(UnsupportedError, match=r"ImageDecoder.*pip install pillow"):
        backend.prepare(model, engine="numpy")


def test_an_image_past_the_limit_is_refused():
    model, feeds = node_model("ImageDecoder", [encoded(np.zeros((300, 300, 3), np.uint8))], 20)
    with pytest.raises(LimitError, match=r"ImageDecoder.*270,000 bytes"):
        backend.run_model(model, feeds, engine="numpy", limits=Limits(tensor_bytes=10**5))
