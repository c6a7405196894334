"""Decoding image files, with Pillow."""

import io
from types import ModuleType

import numpy as np

from onnx_plaidml.dtypes import UINT8, Array
from onnx_plaidml.errors import LimitError
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.extras import imported
from onnx_plaidml.ops.registry import register

# Only those that ONNX names. Some of Pillow's others start external programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}


def _pillow() -> ModuleType:
    return imported("PIL.Image", "pillow")


@register("ImageDecoder", since=20, on_host=True, import_extra=lambda node: _pillow())
def image_decoder(data: Array, *, pixel_format: str = "RGB") -> Array:
    """Height, width and channels. Data that cannot be decoded gives an empty image."""
    pillow = _pillow()
    require_one_of("pixel_format", pixel_format, _CHANNELS)
    require(data.dtype == UINT8 and data.ndim == 1, "the input must be a vector of uint8")
    mode = "L" if pixel_format == "Grayscale" else "RGB"
    try:
        with pillow.open(io.BytesIO(data.tobytes()), formats=_FORMATS) as file:
            require_room((file.height, file.width, _CHANNELS[pixel_format]), UINT8)
            # Pillow would clip 16-bit grey levels instead of scaling them.
            deep = file.mode.startswith("I")
            image = pillow.fromarray((np.asarray(file) >> 8).astype(UINT8)) if deep else file
            pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except (LimitError, MemoryError):
        raise
    except pillow.DecompressionBombError as error:
        raise LimitError(f"Pillow refuses so large an image: {error}") from None
    except Exception:  # Pillow's decoders raise all kinds for a damaged file
        return np.empty((0, 0, _CHANNELS[pixel_format]), UINT8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
