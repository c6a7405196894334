"""GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache.

Each sequence of a batch has its own length, which is data. Only the longest, `total`, is a size.
"""

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT64
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import (
    as_indices,
    only,
    require,
    require_broadcast,
    require_one_of,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.common.precision import require_float, widen
from onnx_plaidml.ops.microsoft.shared import DOMAIN, cut, has_input
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.standard.attention import (
    attend,
    by_head,
    joined_heads,
    only_visible,
    rotary_embedding,
    scores_of,
    soft_capped,
)
from onnx_plaidml.ops.standard.gathering import counted_within
from onnx_plaidml.ops.standard.normalization import rms_normalization
from onnx_plaidml.tile import Shape, Size, Tensor


def _left_out(node: Node) -> str | None:
    kinds = {node.attributes.get(name, "NONE") for name in ("k_quant_type", "v_quant_type")}
    if kinds != {"NONE"} or has_input(node, 12) or has_input(node, 13):
        return "a quantised cache (k_quant_type, v_quant_type, k_scale, v_scale)"
    return "sliding_window_cache=1" if node.attributes.get("sliding_window_cache") else None


@register(
    "GroupQueryAttention",
    since=1,
    domain=DOMAIN,
    sizes=["longest"],
    caches=["past_key", "past_value"],
    left_out=_left_out,
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    longest: Shape,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    score_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    query_counts: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    require_one_of("causal", causal, (0, 1))
    require_one_of("do_rotary", do_rotary, (0, 1))
    require_one_of("qk_output", qk_output, range(3))
    has_window = local_window_size != -1
    require(not has_window or (causal and local_window_size > 0), "local_window_size is invalid")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require((q_norm is None) == (k_norm is None), "q_norm_weight and k_norm_weight go together")
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    if q_norm is not None and k_norm is not None:
        q = _normalized(q, q_norm, q_norm_epsilon or qk_norm_epsilon)
        k = _normalized(k, k_norm, k_norm_epsilon or qk_norm_epsilon)
    total = only("total_sequence_length", longest)
    require(total >= q.shape[2], "total_sequence_length is less than the number of queries")
    starts, ends = _spans(last_positions, query_counts, q, k, past_key, total)
    positions = starts + tile.iota(q.shape[2])
    if do_rotary:
        if position_ids is not None and query_counts is None:
            position_ids = _counted_on_in_a_prompt(position_ids, total)
        tables = _rotations(cos, sin, positions, position_ids, total)
        q, k = (_rotated(x, *tables, rotary_interleaved) for x in (q, k))
    # Without counts, the padding of a first prompt enters the cache too.
    written = starts + q.shape[2] if query_counts is None else ends
    caches = [
        _appended(past, tile.cast(new, query.dtype), starts, written, total)
        for past, new in ((past_key, k), (past_value, v))
    ]
    k, v = (tile.narrow(cache, 2, 0, total) for cache in caches)
    if _is_given_up(past_value):  # a weight of 0 would not hide a NaN in a row that is not in use
        v = _cleared_from(ends, v)
    scores = soft_capped(scores_of(q, k, scale or None), softcap)
    if score_bias is not None:
        scores += _score_bias(score_bias, scores.shape)
    keys, queries = tile.iota(total), tile.reshape(positions, (q.shape[0], 1, q.shape[2], 1))
    visible = [keys < tile.along(ends, 0, 4)]
    if causal:
        visible.append(keys <= queries)
    if has_window:
        visible.append(queries - keys < local_window_size)
    y, shares = attend(only_visible(scores, visible), v, _sink(head_sink, smooth_softmax, q))
    results = [tile.demote(joined_heads(y), query.dtype), *caches]
    if qk_output:
        shown = shares if qk_output == 2 else only_visible(scores, visible, 0)
        results.append(tile.demote(shown, query.dtype))
    return results


def _heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int
) -> list[Tensor]:
    """Queries, keys and values by head. Without a key and a value, the query holds all three."""
    require_float(query)
    require_rank("query", query, 3)
    require((key is None) == (value is None), "key and value go together")
    counts = heads, kv_heads, kv_heads
    require(min(counts) > 0, "the numbers of heads must be positive")
    if key is None or value is None:
        require(not query.shape[2] % sum(counts), "the packed query does not hold all the heads")
        parts = cut(query, [query.shape[2] // sum(counts) * count for count in counts])
    else:
        require_rank("key", key, 3)
        require_shape("value", value, (query.shape[0], key.shape[1], value.shape[-1]))
        parts = [query, key, value]
    q, k, v = (widen(by_head(*pair)) for pair in zip(parts, counts, strict=True))
    # A layer that shares an earlier one's cache brings no keys.
    fits = k.shape[2] == 0 or tile.same(k.shape[2], q.shape[2])
    require(fits, "there must be one new key for each query, or none")
    return [q, k, v]


def _normalized(x: Tensor, weights: Tensor, epsilon: float) -> Tensor:
    require_shape("a norm's weight", weights, x.shape[3:])
    return rms_normalization(x, widen(weights), epsilon=epsilon)


def _spans(
    last_positions: Tensor,
    counts: Tensor | None,
    q: Tensor,
    k: Tensor,
    past: Tensor | None,
    total: Size,
) -> tuple[Tensor, Tensor]:
    """For each sequence, as a column: the position of its first query, and its new length."""
    batch, _, tokens, _ = q.shape
    ends = _column("seqlens_k", last_positions, batch) + 1
    outside = (ends < 1) | (ends > total)
    if counts is None:
        starts = tile.maximum(ends - tokens, 0)
    else:
        counts = _column("query_seqlens", counts, batch)
        starts = ends - counts
        outside |= (counts < 0) | (counts > tokens) | (starts < 0)
    if past is not None:
        require_rank("past_key", past, 4)
    rows = 0 if past is None else past.shape[2]
    outside |= (ends if k.shape[2] == 0 else starts) > rows
    if counts is not None:  # the padding must fit too
        outside |= starts + tokens > tile.greatest(rows, total)
    complaint = "a sequence's length does not fit total_sequence_length or the cache"
    return tile.checked(starts, outside, complaint), ends


def _column(name: str, x: Tensor, batch: Size) -> Tensor:
    require(tile.same(x.size, batch), f"{name} must have one value for each sequence")
    return tile.reshape(tile.cast(as_indices(name, x), INT64), (batch, 1))


def _counted_on_in_a_prompt(positions: Tensor, total: Size) -> Tensor:
    """A first prompt's positions count on from the very first one."""
    require_rank("position_ids", positions, 2)
    positions, tokens = tile.cast(as_indices("position_ids", positions), INT64), positions.shape[1]
    if positions.size == 0:
        return positions
    first = tile.narrow(tile.narrow(positions, 0, 0, 1), 1, 0, 1)
    is_prompt = tile.equal(tile.scalar(total - tokens, INT64), 0)
    return tile.where(is_prompt, first + tile.iota(tokens), positions)


def _rotations(
    cos: Tensor | None, sin: Tensor | None, positions: Tensor, given: Tensor | None, total: Size
) -> tuple[Tensor, Tensor]:
    """The cosines and sines for each query."""
    require(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache")
    assert cos is not None and sin is not None
    require_rank("cos_cache", cos, 2)
    require_shape("sin_cache", sin, cos.shape)
    if given is None:
        require(total <= cos.shape[0], "total_sequence_length exceeds the rows of cos_cache")
    else:
        require_shape("position_ids", given, positions.shape)
        positions = counted_within("position_ids", given, cos.shape[0])
    return tile.take(cos, positions, 0), tile.take(sin, positions, 0)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    if x.shape[2] == 0:
        return x
    width = int(2 * cos.shape[2])
    return rotary_embedding(x, cos, sin, interleaved=interleaved, rotary_embedding_dim=width)


def _appended(
    past: Tensor | None, new: Tensor, starts: Tensor, ends: Tensor, total: Size
) -> Tensor:
    """The cache with the new rows in `[starts, ends)`. It grows only if it is below `total`.

    Later rows are cleared, as onnxruntime does, unless the cache is updated where it is.
    """
    batch, heads, count, width = new.shape
    past = tile.zeros((batch, heads, 0, width), new.dtype) if past is None else past
    require_shape("the cache", past, (batch, heads, *past.shape[2:3], width))
    rows = past.shape[2]
    if not _is_given_up(past):
        past = _cleared_from(ends if count == 0 else starts, past)
    if total > rows:
        past = tile.concat([past, tile.zeros((batch, heads, total - rows, width), past.dtype)], 2)
    if count == 0:
        return past
    n, h, t, c = cell = tile.indexes("i", new.shape)
    places = starts + tile.iota(count)
    return tile.scatter(past, (n, h, places[n, t], c), _cleared_from(ends - starts, new)[cell])


def _is_given_up(past: Tensor | None) -> bool:
    return isinstance(past, tile.Input) and past.is_given_up


def _cleared_from(firsts: Tensor, x: Tensor) -> Tensor:
    """With zeros from each sequence's row `firsts` on."""
    return tile.where(tile.along(tile.iota(x.shape[2]), 2, 4) < tile.along(firsts, 0, 4), x, 0)


def _score_bias(bias: Tensor, shape: Shape) -> Tensor:
    require_rank("attention_bias", bias, 4)
    require(bias.shape[3] >= shape[3], "attention_bias has fewer columns than there are keys")
    bias = tile.narrow(bias, 3, 0, shape[3])
    require_broadcast("attention_bias", bias, shape)
    return widen(bias)


def _sink(head_sink: Tensor | None, smooth_softmax: int, q: Tensor) -> Tensor | None:
    if head_sink is None:
        return tile.scalar(0, q.dtype) if smooth_softmax == 1 else None
    require_shape("head_sink", head_sink, q.shape[1:2])
    return tile.along(widen(head_sink), 1, 4)
