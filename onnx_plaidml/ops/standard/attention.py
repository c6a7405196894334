"""Softmax attention, and the rotary position embedding.

Every domain's attention is made of the steps here, so that the compiler meets one structure.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import BOOL, FLOAT64, INT64, DType
from onnx_plaidml.ops.common.checks import (
    as_indices,
    require,
    require_broadcast,
    require_one_of,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.common.precision import float_type, require_float, rounded_once, widen
from onnx_plaidml.ops.common.subgraph import Subgraph
from onnx_plaidml.ops.registry import operator, register
from onnx_plaidml.ops.standard.gathering import positions_within
from onnx_plaidml.ops.standard.reductions import max_along, sum_along
from onnx_plaidml.ops.standard.softmax import softmax
from onnx_plaidml.tile import Index, Operand, Size, Tensor


@register("Attention", since=24, caches=["past_key", "past_value"])
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    require(min(left_window_size, right_window_size) >= -1, "a window size is below -1")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or key_counts is None, "nonpad_kv_seqlen excludes past_key")
    is_packed = q.rank == 3
    q, k, v = by_head(q, q_num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    first_query: Operand = 0
    if past_key is not None and past_value is not None:
        k, v = tile.concat([past_key, k], 2), tile.concat([past_value, v], 2)
        first_query = past_key.shape[2]
    scores = scores_of(q, k, scale)
    capped = soft_capped(scores, softcap)
    masked, visible = _with_mask(capped, mask)
    keys = tile.iota(k.shape[2])
    if key_counts is not None:
        require_shape("nonpad_kv_seqlen", key_counts, q.shape[:1])
        key_counts = tile.cast(as_indices("nonpad_kv_seqlen", key_counts), INT64)
        outside = (key_counts < 0) | (key_counts > k.shape[2])
        key_counts = tile.checked(
            key_counts, outside, "a count in nonpad_kv_seqlen is out of range"
        )
        first_query = tile.along(key_counts, 0, 4) - q.shape[2]
        visible.append(keys < tile.along(key_counts, 0, 4))
    queries = tile.along(tile.iota(q.shape[2]), 2, 4) + tile.scalar(first_query, INT64)
    if left_window_size >= 0:
        visible.append(queries - keys <= left_window_size)
    if is_causal or right_window_size >= 0:
        visible.append(keys - queries <= (0 if is_causal else right_window_size))
    masked = only_visible(masked, visible)
    y, shares = attend(widen(tile.cast(masked, _precision(softmax_precision, q))), v)
    y, shown = tile.demote(y, q.dtype), (scores, capped, masked, shares)[qk_matmul_output_mode]
    return joined_heads(y) if is_packed else y, k, v, tile.demote(shown, q.dtype)


@register("Attention", since=23, caches=["past_key", "past_value"])
def attention_with_broadcast_mask(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Here a mask with one column holds for all keys. Later versions pad it."""
    if mask is not None and tile.same_shape(mask.shape[-1:], (1,)):
        keys = tile.total(x.shape[-2] for x in (k, past_key) if x is not None and x.rank > 1)
        mask = tile.broadcast_to(mask, (*mask.shape[:-1], keys))
    return attention(
        *(q, k, v, mask, past_key, past_value),
        is_causal=is_causal,
        kv_num_heads=kv_num_heads,
        q_num_heads=q_num_heads,
        qk_matmul_output_mode=qk_matmul_output_mode,
        scale=scale,
        softcap=softcap,
        softmax_precision=softmax_precision,
    )


@operator("FlexAttention", since=1, domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    scores = tile.cast(scores_of(q, k, scale), _precision(softmax_precision, q))
    weights = _modified("prob_mod", prob_mod, softmax(_modified("score_mod", score_mod, scores)))
    return tile.demote(_mixed(widen(weights), v), q.dtype)


@operator("RotaryEmbedding", since=23)
@rounded_once
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = by_head(x, num_heads if x.rank == 3 else None)
    *rows, width = heads.shape
    turned = rotary_embedding_dim or width
    require(0 <= turned <= width and not turned % 2, "the rotated size is odd or out of range")
    half = turned // 2
    require_shape("sin_cache", sin, cos.shape)
    require_rank("cos_cache", cos, 3 if positions is None else 2)
    require_shape("cos_cache", cos, (*cos.shape[:-1], half))
    if positions is not None:
        require_rank("position_ids", positions, 2)
        positions = positions_within(positions, cos.shape[0])
        cos, sin = tile.take(cos, positions, 0), tile.take(sin, positions, 0)
    cos, sin = (
        tile.broadcast_to(tile.reshape(c, (c.shape[0], 1, *c.shape[1:])), (*rows, half))
        for c in (cos, sin)
    )
    # One formula for both cells of a pair, so that it can join the kernel that reads it.
    axis, shape = (4, (*rows, half, 2)) if interleaved else (3, (*rows, 2, half))
    pairs = tile.reshape(tile.narrow(heads, 3, 0, turned), shape)
    cos, sin = (tile.reshape(c, (*shape[:axis], 1, *shape[axis + 1 :])) for c in (cos, sin))
    signs = tile.along(tile.constant([-1, 1], pairs.dtype), axis, 5)
    y = cos * pairs + sin * (signs * tile.narrow(pairs, axis, 1, 2, -1))
    parts = tile.reshape(y, (*rows, turned)), tile.narrow(heads, 3, turned, width - turned)
    y = tile.concat(parts, 3)
    return joined_heads(y) if x.rank == 3 else y


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """[batch, token, head * width] as [batch, token, head, width]."""
    fits = x.rank == 3 and heads >= 1 and not x.shape[2] % heads
    require(fits, f"shape {tile.describe(x.shape)} does not hold {heads} heads")
    return tile.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))


def default_scale(width: Size, dtype: DType) -> Tensor:
    return tile.cast(1 / tile.sqrt(tile.scalar(width, FLOAT64)), dtype)


def by_head(x: Tensor, heads: int | None) -> Tensor:
    """As [batch, head, token, width]."""
    if x.rank == 4:
        fits = heads is None or tile.same(x.shape[1], heads)
        require(fits, f"shape {tile.describe(x.shape)} does not hold {heads} heads")
        return x
    require(heads is not None, f"an input of rank {x.rank} needs its number of heads")
    return tile.move_axis(split_heads(x, heads or 0), 2, 1)


def joined_heads(x: Tensor) -> Tensor:
    """As [batch, token, head * width]."""
    batch, heads, tokens, width = x.shape
    return tile.reshape(tile.move_axis(x, 1, 2), (batch, tokens, heads * width))


def _head_indexes(x: Tensor, shared: Tensor) -> tuple[Index, Index, Index, Index]:
    """Batch, shared head, head of `x` among those that share it, and query."""
    fits = shared.shape[1] >= 1 and not x.shape[1] % shared.shape[1]
    require(fits, "the query heads are no multiple of the key and value heads")
    h, g = Index("h", shared.shape[1]), Index("g", x.shape[1] // shared.shape[1])
    return Index("n", x.shape[0]), h, g, Index("i", x.shape[2])


def scores_of(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    require_float(q)
    require_rank("Q", q, 4)
    require_rank("K", k, 4)
    require_shape("K", k, (q.shape[0], *k.shape[1:3], q.shape[3]))
    q, k = widen(q), widen(k)
    # Scaling before the product keeps it in range, and touches fewer cells.
    q = q * (default_scale(q.shape[3], q.dtype) if scale is None else scale)
    (n, h, g, i), j, c = _head_indexes(q, k), Index("j", k.shape[2]), _channel_of(k)
    scores = tile.sum_over((n, h, g, i, j), q[n, h * g.extent + g, i, c] * k[n, h, j, c])
    return tile.reshape(scores, (*q.shape[:3], j.extent))


def _channel_of(x: Tensor) -> Index:
    """Beside a fixed number of keys, the compiler would take an open width for the length."""
    _, _, keys, width = x.shape
    return Index("c", int(width) if isinstance(keys, int) else width)


def soft_capped(scores: Tensor, softcap: float) -> Tensor:
    return tile.tanh(scores / softcap) * softcap if softcap > 0 else scores


def only_visible(scores: Tensor, conditions: Sequence[Tensor], hidden: float = -math.inf) -> Tensor:
    """The scores, with `hidden` where any of the conditions fails."""
    if not conditions:
        return scores
    return tile.where(functools.reduce(Tensor.__and__, conditions), scores, hidden)


def attend(scores: Tensor, v: Tensor, sink: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The values mixed by the softmax of the scores, and that softmax. Both are 0 without keys.

    A `sink` is the score of one more key, whose value is 0.
    """
    top = tile.maximum(max_along(scores, [3]), float(np.finfo(scores.dtype).min))
    weights = tile.exp(scores - top)
    # The top score alone adds 1 to the sum, unless it is -inf.
    total = tile.maximum(sum_along(weights, [3]), 1)
    share = 1 / (total if sink is None else total + tile.exp(sink - top))
    return _mixed(weights, v) * share, weights * share


def _mixed(weights: Tensor, v: Tensor) -> Tensor:
    require_rank("V", v, 4)
    require_shape("V", v, (weights.shape[0], v.shape[1], weights.shape[3], v.shape[3]))
    v = tile.cast(v, weights.dtype)
    (n, h, g, i), j, c = _head_indexes(weights, v), Index("j", v.shape[2]), _channel_of(v)
    y = tile.sum_over((n, h, g, i, c), weights[n, h * g.extent + g, i, j] * v[n, h, j, c])
    return tile.reshape(y, (*weights.shape[:3], c.extent))


def _with_mask(scores: Tensor, mask: Tensor | None) -> tuple[Tensor, list[Tensor]]:
    """The scores plus a mask of numbers, and the condition for a key to be visible."""
    if mask is None:
        return scores, []
    mask = mask if mask.dtype == BOOL else tile.cast(mask, scores.dtype)
    if mask.rank and mask.shape[-1] < scores.shape[3]:
        cell = tile.indexes("i", (*mask.shape[:-1], scores.shape[3]))
        mask = tile.view(cell, mask[cell], fill=dtypes.lowest(mask.dtype))
    require_broadcast("attn_mask", mask, scores.shape)
    if mask.dtype == BOOL:
        return scores, [mask]
    # A hidden key must stay hidden even if its score is infinite or NaN.
    return scores + mask, [~tile.equal(mask, -math.inf)]


def _precision(softmax_precision: int | None, q: Tensor) -> DType:
    if not softmax_precision:
        return dtypes.widened(q.dtype)
    return float_type("softmax_precision", softmax_precision)


def _modified(name: str, graph: Subgraph | None, x: Tensor) -> Tensor:
    if graph is None:
        return x
    graph.require_arity(1, 1)
    result = graph(x)[0]
    require_shape(f"the result of {name}", result, x.shape)
    return tile.demote(result, x.dtype)
