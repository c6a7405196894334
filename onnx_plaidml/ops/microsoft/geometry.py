"""Crops of images, inverses and distances."""

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT64, INT32, Array
from onnx_plaidml.ops.common.checks import (
    as_indices,
    require,
    require_one_of,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.common.host_values import require_floats
from onnx_plaidml.ops.common.precision import rounded_once, widen
from onnx_plaidml.ops.microsoft.shared import DOMAIN
from onnx_plaidml.ops.registry import host_step, register
from onnx_plaidml.tile import Aggregate, Shape, Size, Tensor


@register("CropAndResize", 1, domain=DOMAIN, sizes=["crop_size"])
@rounded_once
def crop_and_resize(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    crop_size: Shape,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Tensor:
    """TensorFlow's. A box is y1, x1, y2 and x2, as shares of the image."""
    require_one_of("mode", mode.lower(), ("bilinear", "nearest"))
    require_rank("X", x, 4)
    require_shape("rois", rois, (batch_indices.size, 4))
    require(len(crop_size) == 2 and min(crop_size) >= 1, "crop_size must be a height and a width")
    images = tile.reshape(as_indices("batch_indices", batch_indices), rois.shape[:1])
    images = tile.checked(images, (images < 0) | (images >= x.shape[0]), "an image is out of range")
    box, c, i, j = cell = tile.indexes("i", (rois.shape[0], x.shape[1], *crop_size))
    down, along = (_samples(widen(rois), n, x.shape[2 + n], crop_size[n]) for n in (0, 1))

    def at(rows: Tensor, columns: Tensor) -> Tensor:
        rows, columns = tile.cast(rows, INT32), tile.cast(columns, INT32)
        return tile.gather(cell, x, (images[box], c, rows[box, i], columns[box, j]))

    def spread(samples: Tensor, axis: int) -> Tensor:
        count = samples.shape[1]
        return tile.reshape(samples, (box.extent, 1, *((count, 1) if axis == 0 else (1, count))))

    def between(low: Tensor, high: Tensor, samples: Tensor, axis: int) -> Tensor:
        return low + (high - low) * spread(samples - tile.floor(samples), axis)

    is_inside = [(s >= 0) & (s <= x.shape[2 + n] - 1) for n, s in enumerate((down, along))]
    down, along = (tile.where(*pair, 0) for pair in zip(is_inside, (down, along), strict=True))
    if mode.lower() == "nearest":
        y = at(tile.floor(down + 0.5), tile.floor(along + 0.5))
    else:
        top, bottom = (
            between(at(rows, tile.floor(along)), at(rows, tile.ceil(along)), along, 1)
            for rows in (tile.floor(down), tile.ceil(down))
        )
        y = between(top, bottom, down, 0)
    return tile.where(spread(is_inside[0], 0) & spread(is_inside[1], 1), y, extrapolation_value)


def _samples(rois: Tensor, axis: int, size: Size, count: Size) -> Tensor:
    """As [box, sample]. The first and the last are exactly on the box's edges."""
    start, end = (tile.narrow(rois, 1, n, 1) for n in (axis, axis + 2))
    if tile.same(count, 1):
        return (start + end) * 0.5 * (size - 1)
    numbers = tile.iota(count, rois.dtype)
    inner = start * (size - 1) + numbers * ((end - start) * (size - 1) / (count - 1))
    return tile.where(tile.equal(numbers, count - 1), end * (size - 1), inner)


@host_step("Inverse", since=1, domain=DOMAIN)
def inverse(x: Array) -> Array:
    """A singular matrix gives NaN."""
    square = x.ndim >= 2 and x.shape[-1] == x.shape[-2]
    require(square, f"X has shape {list(x.shape)}; expected square matrices")
    require_floats("X", x)
    wide = x.astype(FLOAT64)
    is_regular = (abs(np.linalg.slogdet(wide).sign) == 1)[..., None, None]
    inverses = np.linalg.inv(np.where(is_regular, wide, np.eye(x.shape[-1])))
    return np.where(is_regular, inverses, np.nan).astype(x.dtype)


@register(
    "CDist",
    1,
    domain=DOMAIN,
    any_batch=True,
    left_out=lambda node: (
        None
        if node.attributes.get("metric", "sqeuclidean") in ("euclidean", "sqeuclidean")
        else "a metric other than euclidean and sqeuclidean"
    ),
)
@rounded_once
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    require_rank("A", a, 2)
    require_shape("B", b, (*b.shape[:1], a.shape[1]))
    gaps = tile.reshape(a, (a.shape[0], 1, a.shape[1])) - widen(b)
    squares = tile.reduce(Aggregate.SUM, gaps * gaps, [2], False)
    return tile.sqrt(squares) if metric == "euclidean" else squares
