"""The attention of onnxruntime's optimised encoders, and its rotary embedding."""

from collections.abc import Sequence

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT64, DType
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import (
    as_indices,
    require,
    require_broadcast,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.common.precision import require_float, widen
from onnx_plaidml.ops.microsoft.shared import DOMAIN, biased, cut, has_input, single
from onnx_plaidml.ops.registry import operator, register
from onnx_plaidml.ops.standard import attention as standard
from onnx_plaidml.ops.standard.attention import (
    attend,
    by_head,
    joined_heads,
    only_visible,
    scores_of,
)
from onnx_plaidml.ops.standard.gathering import counted_within
from onnx_plaidml.ops.standard.matrices import matmul
from onnx_plaidml.ops.standard.quantization import integer_product, per_column
from onnx_plaidml.tile import Shape, Size, Tensor


def _left_out(node: Node) -> str | None:
    """These exist only in onnxruntime's GPU kernels, and the schema does not define them."""
    flags = "do_rotary", "past_present_share_buffer"
    return next((f"{flag}=1" for flag in flags if node.attributes.get(flag)), None)


@register("Attention", since=1, domain=DOMAIN, caches=["past"], left_out=_left_out)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    output_count: int = 1,
) -> list[Tensor]:
    require_float(x)
    require_rank("weights", weights, 2)
    columns = _thirds(weights, qkv_hidden_sizes)
    qkv = biased(matmul(widen(x), widen(weights)), bias)
    q, k, v = (by_head(part, num_heads) for part in cut(qkv, columns))
    k, v, present = _with_stacked_past(k, v, past, x.dtype, output_count)
    y, _ = _attention(q, k, v, mask, score_bias, mask_filter_value, scale, unidirectional)
    return [tile.demote(y, x.dtype), *present]


@register("QAttention", since=1, domain=DOMAIN, caches=["past"], left_out=_left_out)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    output_count: int = 1,
) -> list[Tensor]:
    require_float(bias)
    require_rank("weight", weights, 2)
    x_zero = None if x_zero is None else single("input_zero_point", x_zero)
    factor = widen(single("input_scale", x_scale)) * widen(per_column(weight_scale, weights))
    sums = integer_product(x, weights, x_zero, weight_zero)
    qkv = biased(tile.cast(sums, factor.dtype) * factor, bias)
    q, k, v = (by_head(part, num_heads) for part in cut(qkv, _thirds(weights, ())))
    k, v, present = _with_stacked_past(k, v, past, bias.dtype, output_count)
    y, _ = _attention(q, k, v, mask, None, mask_filter_value, scale, unidirectional)
    return [tile.demote(y, bias.dtype), *present]


def _beam_search(node: Node) -> str | None:
    if has_input(node, 9):
        return "cache_indirection"
    return "a cache shared by way of past_sequence_length" if has_input(node, 8) else None


@register(
    "MultiHeadAttention",
    since=1,
    domain=DOMAIN,
    caches=["past_key", "past_value"],
    left_out=_beam_search,
)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    require_float(query)
    q, k, v = parts = [widen(part) for part in _unpacked(query, key, value)]
    require(k.rank == v.rank, "key and value differ in rank")
    if bias is not None:
        widths = [
            part.shape[1] * part.shape[3] if part.rank == 4 else part.shape[-1] for part in parts
        ]
        require_shape("the bias", bias, [tile.total(widths)])
        # Keys and values that come by head are an earlier node's cache, which has their bias.
        q, k, v = (
            x if x.rank == 4 else biased(x, b)
            for x, b in zip(parts, cut(bias, widths), strict=True)
        )
    q, k, v = (by_head(part, num_heads) for part in (q, k, v))
    # onnxruntime aligns such a mask with the first key on a CPU, and with the last on a GPU.
    is_aligned = not unidirectional or q.shape[2] == 1 or tile.same(q.shape[2], k.shape[2])
    require(is_aligned, "unidirectional needs one new key for each query")
    k, v = _with_past(k, v, past_key, past_value)
    y, scores = _attention(q, k, v, mask, score_bias, mask_filter_value, scale, unidirectional)
    scores = tile.maximum(scores, float(np.finfo(scores.dtype).min))  # as onnxruntime shows them
    return [tile.demote(result, query.dtype) for result in (y, k, v, scores)]


@operator("RotaryEmbedding", since=1, domain=DOMAIN)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """`scale` and `is_packed_batching` change no result in onnxruntime."""
    require(x.rank in (3, 4), f"the input has rank {x.rank}; expected 3 or 4")
    require_rank("cos_cache", cos, 2)
    if x.rank == 3 and not num_heads:
        require(cos.shape[1] and not rotary_embedding_dim, "num_heads is needed")
        num_heads = int(x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:  # the position of the first token
        first = tile.cast(as_indices("position_ids", single("position_ids", positions)), INT64)
        positions = first + tile.reshape(tile.iota(x.shape[-2]), (1, x.shape[-2]))
    require_rank("position_ids", positions, 2)
    require_shape("position_ids", positions, (positions.shape[0], x.shape[-2]))
    positions = counted_within("position_ids", positions, cos.shape[0])
    require_shape("sin_cache", sin, cos.shape)
    return standard.rotary_embedding(
        *(x, tile.take(cos, positions, 0), tile.take(sin, positions, 0)),
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    score_bias: Tensor | None,
    penalty: float,
    scale: float,
    is_causal: int,
) -> tuple[Tensor, Tensor]:
    """The result with its heads joined, and the scores."""
    scores = scores_of(q, k, scale or None)
    if score_bias is not None:
        require_rank("attention_bias", score_bias, 4)
        require_broadcast("attention_bias", score_bias, scores.shape)
        scores += widen(score_bias)
    if mask is not None:
        # The penalty is finite, so a row of padding attends as if it had no mask.
        scores += tile.where(_kept(mask, scores.shape), 0, tile.scalar(penalty, scores.dtype))
    if is_causal:
        queries, keys = scores.shape[2:]
        last_seen = tile.along(tile.iota(queries), 2, 4) + (keys - queries)
        scores = only_visible(scores, [tile.iota(keys) <= last_seen])
    return joined_heads(attend(scores, v)[0]), scores


def _kept(mask: Tensor, shape: Shape) -> Tensor:
    """Which scores are no padding, from any of the mask's forms."""
    batch, _, queries, keys = shape
    mask = tile.cast(as_indices("the mask", mask), INT64) if mask.rank == 1 else mask
    complaint = f"a mask of shape {tile.describe(mask.shape)} does not fit {tile.describe(shape)}"
    require(1 <= mask.rank <= 4, complaint)
    if mask.rank == 1:
        # The ends come first. Then come the starts, or offsets that only GPU kernels need.
        counts = batch, 2 * batch, 3 * batch + 2
        require(any(tile.same(mask.size, count) for count in counts), complaint)
        kept = tile.iota(keys) < tile.along(tile.narrow(mask, 0, 0, batch), 0, 4)
        if tile.same(mask.size, 2 * batch):
            kept &= tile.iota(keys) >= tile.along(tile.narrow(mask, 0, batch, batch), 0, 4)
        return kept
    if mask.rank == 4:  # a table for the longest sequence, by the positions of query and key
        require(mask.shape[1] == 1 and min(mask.shape[2:]) >= keys >= queries, complaint)
        mask = tile.narrow(tile.narrow(mask, 2, keys - queries, queries), 3, 0, keys)
    else:
        rows = mask.shape[1] if mask.rank == 3 else 1
        mask = tile.reshape(mask, (mask.shape[0], 1, rows, mask.shape[-1]))
    require_broadcast("the mask", mask, shape)
    return as_indices("the mask", mask) > 0


def _thirds(weights: Tensor, sizes: Sequence[Size]) -> Sequence[Size]:
    """How many columns of the weights belong to the queries, the keys and the values."""
    sizes = sizes or [weights.shape[1] // 3] * 3
    fits = len(sizes) == 3 and min(sizes) > 0 and tile.same(tile.total(sizes), weights.shape[1])
    require(
        fits, f"weights {tile.describe(weights.shape)} do not split into {tile.describe(sizes)}"
    )
    return sizes


def _with_past(
    k: Tensor, v: Tensor, past_key: Tensor | None, past_value: Tensor | None
) -> tuple[Tensor, Tensor]:
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    if past_key is None or past_value is None:
        return k, v
    return _appended(past_key, k, 2), _appended(past_value, v, 2)


def _appended(past: Tensor, new: Tensor, axis: int) -> Tensor:
    require_float(past)
    return tile.concat([past, tile.demote(new, past.dtype)], axis)


def _with_stacked_past(
    k: Tensor, v: Tensor, past: Tensor | None, dtype: DType, output_count: int
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """All keys and values, and the output that stacks them, if anything needs it."""
    if past is None and output_count < 2:
        return k, v, []
    present = tile.concat([tile.reshape(x, (1, *x.shape)) for x in (k, v)], 0)
    if past is not None:
        require(past.rank == 5 and past.shape[0] == 2, "past must stack the keys and the values")
        present = _appended(past, present, 3)
        k, v = (tile.reshape(tile.narrow(present, 0, n, 1), present.shape[1:]) for n in (0, 1))
    return k, v, [tile.demote(present, dtype)]


def _unpacked(query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    """Query, key and value, of which all or the last two may be interleaved head by head."""
    if key is None:
        require(value is None, "a value needs a key")
        return _interleaved("query", query, 3)
    require_rank("query", query, 3)
    return [query, *_interleaved("key", key, 2)] if value is None else [query, key, value]


def _interleaved(name: str, x: Tensor, count: int) -> list[Tensor]:
    fits = x.rank == 5 and x.shape[3] == count
    require(fits, f"a packed {name} must be [batch, token, head, {count}, width]")
    shape = (*x.shape[:2], x.shape[2] * x.shape[4])
    return [tile.reshape(tile.narrow(x, 3, n, 1), shape) for n in range(count)]
