"""Decoding image files, with Pillow."""

import io

import numpy as np

from onnx_plaidml.dtypes import UINT8, Array
from onnx_plaidml.errors import UnsupportedError
from onnx_plaidml.ops.checks import require, require_one_of
from onnx_plaidml.ops.registry import host_step

# Only those that ONNX names. Some of Pillow's others start external programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}


@host_step("ImageDecoder", since=20)
def image_decoder(data: Array, *, pixel_format: str = "RGB") -> Array:
    """Height, width and channels. Data that cannot be decoded gives an empty image."""
    try:
        from PIL import Image
    except ImportError:
        raise UnsupportedError("decoding images needs Pillow: pip install pillow") from None

    require_one_of("pixel_format", pixel_format, _CHANNELS)
    require(data.dtype == UINT8 and data.ndim == 1, "the input must be a vector of uint8")
    mode = "L" if pixel_format == "Grayscale" else "RGB"
    try:
        with Image.open(io.BytesIO(data.tobytes()), formats=_FORMATS) as file:
            # Pillow would clip 16-bit grey levels instead of scaling them.
            deep = file.mode.startswith("I")
            image = Image.fromarray((np.asarray(file) >> 8).astype(UINT8)) if deep else file
            pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        return np.empty((0, 0, _CHANNELS[pixel_format]), UINT8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
