"""LinearAttention and CausalConvWithState: layers that hand a state from one call to the next."""

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import require, require_one_of, require_rank, require_shape
from onnx_plaidml.ops.common.precision import require_float, widen
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.activations import swish
from onnx_plaidml.ops.standard.attention import default_scale, split_heads
from onnx_plaidml.ops.standard.convolution import with_bias
from onnx_plaidml.tile import Index, Size, Tensor

_RULES = ("linear", "gated", "delta", "gated_delta")


@operator("LinearAttention", since=27)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    output_count: int,
) -> list[Tensor]:
    require_one_of("update_rule", update_rule, _RULES)
    require(
        (decay is not None) == ("gated" in update_rule), "only gated rules have, and need, decay"
    )
    require((beta is not None) == ("delta" in update_rule), "only delta rules have, and need, beta")
    require_float(query)
    heads = v_num_heads or kv_num_heads
    q, k = split_heads(widen(query), q_num_heads), split_heads(widen(key), kv_num_heads)
    v = split_heads(widen(value), heads)
    fits = q_num_heads == kv_num_heads if v_num_heads else q_num_heads % kv_num_heads == 0
    require(fits and heads % kv_num_heads == 0, "the numbers of heads do not fit together")
    batch, length, _, width = q.shape
    require_shape("key", key, (batch, length, kv_num_heads * width))
    require_shape("value", value, (batch, length, value.shape[2]))
    q = q * (scale or default_scale(width, q.dtype))
    q, k = _repeat_heads(q, heads // kv_num_heads), _repeat_heads(k, heads // kv_num_heads)
    shape = batch, heads, width, v.shape[3]
    past_state = tile.zeros(shape, query.dtype) if past_state is None else past_state
    require_shape("past_state", past_state, shape)

    # Per token, everything is shaped to broadcast with a state.
    tokens = {
        "k": tile.reshape(k, (*k.shape, 1)),
        "v": tile.reshape(v, (batch, length, heads, 1, v.shape[3])),
    }
    if decay is not None:
        tokens["decay"] = tile.exp(_per_token("decay", decay, q, (heads, 1), (heads, width)))
    if beta is not None:
        tokens["beta"] = _per_token("beta", beta, q, (heads, 1), (1, 1))
    initial = tile.cast(past_state, q.dtype)
    queries = tile.reshape(q, (batch, length, heads, q.shape[2] // heads, width))

    def advance(step: Tensor, state: Tensor) -> tile.Trip:
        state = _updated(state, **{name: tile.take(x, step, 1) for name, x in tokens.items()})
        y = _read_out(tile.take(queries, step, 1), state)
        return tile.Trip([state], [y, state] if output_count > 2 else [y])

    loop = tile.repeat(length, [initial], advance)
    (last,), (y, *states) = loop.states, (tile.move_axis(stack, 0, 1) for stack in loop.stacks)
    y = tile.demote(tile.reshape(y, (batch, length, q.shape[2] * v.shape[3])), query.dtype)
    return [y, *(tile.demote(state, past_state.dtype) for state in (last, *states))]


@operator("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    require_one_of("activation", activation, ("none", "silu", "swish"))
    require_rank("input", x, 3)
    require_rank("weight", w, 3)
    batch, channels, length = x.shape
    require_shape("weight", w, (channels, 1, w.shape[2]))
    require(dilation >= 1 and w.shape[2] >= 1, "dilation and the kernel size must be at least 1")
    kept = (w.shape[2] - 1) * dilation
    past_state = tile.zeros((batch, channels, kept), x.dtype) if past_state is None else past_state
    require_shape("past_state", past_state, (batch, channels, kept))
    samples = tile.concat([past_state, x], 2)
    (n, c, t), r = tile.indexes("i", x.shape), Index("r", w.shape[2])
    y = tile.sum_over((n, c, t), widen(samples)[n, c, t + r * dilation] * widen(w)[c, 0, r])
    y = with_bias(y, None if bias is None else widen(bias))
    y = y if activation == "none" else swish(y)
    return tile.demote(y, x.dtype), tile.narrow(samples, 2, length, kept)


def _updated(
    state: Tensor, k: Tensor, v: Tensor, decay: Tensor | None = None, beta: Tensor | None = None
) -> Tensor:
    if decay is not None:
        state = state * decay
    if beta is not None:
        n, h, i, j = tile.indexes("s", state.shape)
        recalled = tile.sum_over((n, h, Index("one", 1), j), k[n, h, i, 0] * state[n, h, i, j])
        v = beta * (v - recalled)
    return state + k * v


def _read_out(queries: Tensor, state: Tensor) -> Tensor:
    """[batch, head, query of that head, value]."""
    (n, h, g, i), j = tile.indexes("q", queries.shape), Index("j", state.shape[3])
    return tile.sum_over((n, h, g, j), queries[n, h, g, i] * state[n, h, i, j])


def _repeat_heads(x: Tensor, times: int) -> Tensor:
    n, t, h, i = tile.indexes("i", x.shape)
    repeated = tile.view((n, t, h, Index("again", times), i), x[n, t, h, i])
    return tile.reshape(repeated, (*x.shape[:2], h.extent * times, i.extent))


def _per_token(name: str, x: Tensor, q: Tensor, *choices: tuple[Size, Size]) -> Tensor:
    """`x`, with its last axis split into one of the choices of heads and rows."""
    require_rank(name, x, 3)
    split = next((c for c in choices if tile.same(x.shape[2], c[0] * c[1])), choices[0])
    require_shape(name, x, (*q.shape[:2], split[0] * split[1]))
    return tile.reshape(widen(x), (*x.shape[:2], *split, 1))
