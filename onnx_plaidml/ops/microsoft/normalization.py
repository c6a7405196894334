"""Layer normalisation, fused with the residual sum or the embeddings before it."""

import functools
from collections.abc import Iterable

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32, INT32
from onnx_plaidml.ops.common.checks import (
    as_indices,
    require,
    require_broadcast,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.common.precision import widen
from onnx_plaidml.ops.microsoft.shared import DOMAIN, biased, single
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.gathering import counted_within
from onnx_plaidml.ops.standard.normalization import (
    layer_normalization,
    simplified_layer_normalization,
)
from onnx_plaidml.ops.standard.quantization import dequantized
from onnx_plaidml.ops.standard.reductions import sum_along
from onnx_plaidml.tile import Tensor


@operator("SkipLayerNormalization", since=1, domain=DOMAIN)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total = _residual_sum(x, skip, bias)
    y, mean, inverse_deviation = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return tile.demote(y, x.dtype), mean, inverse_deviation, tile.demote(total, x.dtype)


@operator("SkipSimplifiedLayerNormalization", since=1, domain=DOMAIN)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total = _residual_sum(x, skip, bias)
    y, inverse_root = simplified_layer_normalization(total, widen(gamma), epsilon=epsilon)
    mean = tile.zeros(inverse_root.shape, FLOAT32)  # none is subtracted
    return tile.demote(y, x.dtype), mean, inverse_root, tile.demote(total, x.dtype)


@operator("EmbedLayerNormalization", since=1, domain=DOMAIN)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """`mask_index_type` only informs onnxruntime's shape inference."""
    rows = _embeddings(ids, words, position_ids, positions, segment_ids, segments)
    total = _sum(map(widen, rows))
    y, _, _ = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return tile.demote(y, words.dtype), _lengths(ids, mask), tile.demote(total, words.dtype)


@operator("QEmbedLayerNormalization", since=1, domain=DOMAIN)
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    position_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor]:
    rows = _embeddings(ids, words, None, positions, segment_ids, segments)
    scales = word_scale, position_scale, segment_scale
    total = _sum(map(_decoded, rows, scales, (word_zero, position_zero, segment_zero)))
    gamma, beta = _decoded(gamma, gamma_scale, gamma_zero), _decoded(beta, beta_scale, beta_zero)
    return layer_normalization(total, gamma, beta, epsilon=epsilon)[0], _lengths(ids, mask)


def _residual_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    require_broadcast("skip", skip, x.shape)
    return biased(widen(x) + widen(skip), bias)


def _embeddings(
    ids: Tensor,
    words: Tensor,
    position_ids: Tensor | None,
    positions: Tensor,
    segment_ids: Tensor | None,
    segments: Tensor | None,
) -> list[Tensor]:
    """The rows of each table that the tokens select."""
    require_rank("input_ids", ids, 2)
    for table in (words, positions, segments):
        if table is not None:
            require_shape("an embedding", table, (*table.shape[:1], *words.shape[-1:]))

    def look_up(name: str, table: Tensor, numbers: Tensor) -> Tensor:
        require_broadcast(name, numbers, ids.shape)
        return tile.take(table, counted_within(name, numbers, table.shape[0]), 0)

    rows = [look_up("input_ids", words, ids)]
    if position_ids is None:
        require(ids.shape[1] <= positions.shape[0], "there are more tokens than positions")
        rows.append(tile.narrow(positions, 0, 0, ids.shape[1]))
    else:
        rows.append(look_up("position_ids", positions, position_ids))
    require((segment_ids is None) == (segments is None), "segment_ids and their table go together")
    if segment_ids is not None and segments is not None:
        rows.append(look_up("segment_ids", segments, segment_ids))
    return rows


def _sum(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(Tensor.__add__, terms)


def _decoded(codes: Tensor, scale: Tensor | None, zero: Tensor | None) -> Tensor:
    require(scale is not None and zero is not None, "a table lacks its scale or zero point")
    assert scale is not None and zero is not None
    return dequantized(codes, single("a scale", scale), single("a zero point", zero))


def _lengths(ids: Tensor, mask: Tensor | None) -> Tensor:
    """The number of ones in each row of the mask."""
    if mask is None:
        return tile.zeros(ids.shape[:1], INT32)
    require_shape("mask", mask, ids.shape)
    ones = tile.cast(tile.equal(as_indices("mask", mask), 1), INT32)
    return sum_along(ones, [1], keep_axes=False)
