"""The tables of signal processing: cosine windows and the mel filter bank."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT64, Array
from onnx_plaidml.graph import dtype_of
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import only, require
from onnx_plaidml.ops.common.host_values import one_integer, one_real
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.registry.bounds import require_bounded
from onnx_plaidml.tile import Function, Shape, Tensor


@operator("HannWindow", since=17, sizes=["size"])
def hann_window(size: Shape, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_sum([0.5, -0.5], size, periodic, output_datatype)


@operator("HammingWindow", since=29, sizes=["size"])
def hamming_window(
    size: Shape,
    *,
    alpha: float = 0.5400000214576721,
    beta: float = 0.46000000834465027,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _cosine_sum([alpha, -beta], size, periodic, output_datatype)


@operator("HammingWindow", since=17, sizes=["size"])
def exact_hamming_window(size: Shape, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_sum([25 / 46, -21 / 46], size, periodic, output_datatype)


@operator("BlackmanWindow", since=17, sizes=["size"])
def blackman_window(size: Shape, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_sum([0.42, -0.5, 0.08], size, periodic, output_datatype)


@operator(
    "MelWeightMatrix", since=17, values=["bands", "dft_length", "sample_rate", "lowest", "highest"]
)
def mel_weight_matrix(
    bands: Array,
    dft_length: Array,
    sample_rate: Array,
    lowest: Array,
    highest: Array,
    *,
    output_datatype: int = 1,
) -> Tensor:
    count, length = one_integer("num_mel_bins", bands), one_integer("dft_length", dft_length)
    rate = one_integer("sample_rate", sample_rate)
    require(count >= 0 and length >= 1 and rate >= 1, "a size or the sample rate is too small")
    require_room((length // 2 + 1, count + 2), FLOAT64)
    edges = one_real("lower_edge_hertz", lowest), one_real("upper_edge_hertz", highest)
    complaint = "the edges must rise, between 0 and half the sample rate"
    require(0 <= edges[0] <= edges[1] < math.inf, complaint)
    low, high = np.log1p(np.array(edges) / 700)
    # ONNX's definition divides the range by the number of corners, not of the gaps between them.
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    corners = (length + 1) * hertz // rate
    bins = np.arange(length // 2 + 1)[:, None]
    require(corners[-1] <= len(bins) and corners[-2] < len(bins), complaint)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slope = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    triangles = np.maximum(1 - abs(bins - peak) / slope, 0)
    return tile.cast(tile.constant(triangles), dtype_of(output_datatype))


def _cosine_sum(weights: Sequence[float], size: Shape, periodic: int, element_type: int) -> Tensor:
    length = only("size", size)
    require(length >= 0, "size is negative")
    require_bounded("a window", size, FLOAT64)
    angles = tile.iota(length, FLOAT64) * math.tau / (length if periodic else length - 1)
    first, *rest = (tile.apply(Function.COS, angles * n) * w for n, w in enumerate(weights))
    return tile.cast(sum(rest, first), dtype_of(element_type))
