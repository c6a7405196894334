import numpy as np
import pytest

from onnx_plaidml import Error, UnsupportedError, backend
from tests.ops.microsoft.properties import DOMAIN, like_onnxruntime, run_node, within
from tests.support import assert_close, node_model, random

# Beside a penalty of 10,000, a row that is all padding keeps only three digits of its scores.
PADDED = within(2e-3)


def some_mask(draw, batch, queries, keys):
    ends = draw.integers(1, keys, batch)
    table = draw.integers(0, 1, batch, queries, keys)
    starts = draw.integers(0, ends - 1, batch)
    return [None, ends, table[:, 0].copy(), table, np.concatenate([ends, starts])]


def some_bias(draw, batch, heads, queries, keys):
    return draw.maybe(draw.floats(draw.pick(1, batch), draw.pick(1, heads), queries, keys))


def some_options(draw, heads):
    options = {"num_heads": heads, "scale": draw.maybe(0.7), "unidirectional": draw.flag()}
    return options | {"mask_filter_value": draw.maybe(-3.0)}


@like_onnxruntime("Attention", PADDED)
def test_attention(draw):
    heads, width, features = draw.pick(1, 3), draw.pick(2, 8), draw.pick(5, 16)
    batch, tokens, old = draw.size(1, 3), draw.size(), draw.size(0, 4)
    past = draw.maybe(draw.floats(2, batch, heads, old, width))
    keys = tokens + (0 if past is None else old)
    sizes = draw.maybe([heads * width] * 2 + [heads * (3 if past is None else width)])
    columns = sum(sizes or [3 * heads * width])
    inputs = [draw.floats(batch, tokens, features), draw.weights(features, columns)]
    inputs += [draw.weights(columns), draw.pick(*some_mask(draw, batch, tokens, keys)), past]
    bias = some_bias(draw, batch, heads, tokens, keys)
    options = {"qkv_hidden_sizes": sizes, "outputs": 1 if past is None else 2}
    return [*inputs, bias if past is None else None], some_options(draw, heads) | options


@like_onnxruntime("QAttention", PADDED)
def test_quantized_attention(draw):
    heads, width, features = draw.pick(1, 3), draw.pick(2, 8), draw.pick(5, 16)
    batch, tokens, old = draw.size(1, 3), draw.size(), draw.size(0, 4)
    past = draw.maybe(draw.floats(2, batch, heads, old, width))
    mask = draw.pick(*some_mask(draw, batch, tokens, tokens + (0 if past is None else old)))
    dtype, columns = draw.pick(np.uint8, np.int8), 3 * heads * width
    shape = draw.pick((), (columns,))
    inputs = [
        draw.codes(np.uint8, batch, tokens, features),
        draw.fixed_codes(dtype, features, columns),
    ]
    inputs += [
        draw.weights(columns),
        draw.scales(around=0.005),
        draw.scales(*shape, around=0.003),
        mask,
    ]
    inputs += [draw.maybe(draw.fixed_codes(np.uint8)), draw.maybe(draw.fixed_codes(dtype, *shape))]
    return [*inputs, past], some_options(draw, heads) | {"outputs": 1 if past is None else 2}


@like_onnxruntime("MultiHeadAttention", PADDED)
def test_multi_head_attention(draw):
    heads, width, form = draw.pick(1, 3), draw.pick(2, 8), draw.pick("plain", "past", "by head")
    options, value_width = (
        some_options(draw, heads),
        draw.pick(width, 3 if form == "plain" else width),
    )
    batch, queries, old = draw.size(1, 3), draw.size(), draw.size(0, 4) * (form == "past")
    new = queries if options["unidirectional"] else draw.size()
    q = draw.floats(batch, queries, heads * width)
    k, v = (
        draw.floats(batch, heads, new, n)
        if form == "by head"
        else draw.floats(batch, new, heads * n)
        for n in (width, value_width)
    )
    bias = draw.maybe(draw.weights(heads * (2 * width + value_width)))
    mask = draw.pick(*some_mask(draw, batch, queries, old + new)[:4])
    inputs = [q, k, v, bias, mask, some_bias(draw, batch, heads, queries, old + new)]
    if form == "past":
        inputs += [draw.floats(batch, heads, old, width) for _ in range(2)]
    return inputs, options | {"outputs": draw.pick(3, 4) if form == "past" else 1}


@like_onnxruntime("RotaryEmbedding")
def test_rotary_embedding(draw):
    dtype, heads, width = draw.pick(np.float32, np.float16), draw.pick(1, 3), draw.pick(4, 16)
    batch, tokens, turned = draw.size(1, 3), draw.size(), draw.pick(0, 0, 2, width)
    shape = draw.pick((batch, tokens, heads * width), (batch, heads, tokens, width))
    positions = draw.integers(0, 4, *draw.pick((1,), (batch, tokens)), dtype=np.int64)
    tables = [draw.weights(9, (turned or width) // 2, dtype=dtype) for _ in range(2)]
    options = {"num_heads": heads if turned else draw.maybe(heads), "rotary_embedding_dim": turned}
    options |= {
        "interleaved": draw.flag(),
        "scale": draw.maybe(2.0),
        "is_packed_batching": draw.flag(),
    }
    return [draw.floats(*shape, dtype=dtype), positions, *tables], options


@pytest.mark.parametrize("count", [2, 3])
def test_packed_inputs_mean_the_same_as_separate_ones(count, engine):
    """onnxruntime takes them only on a GPU."""
    parts, bias = [random(2, 5, 12, seed=seed) for seed in range(3)], random(36)
    packed = np.stack([part.reshape(2, 5, 3, 4) for part in parts[-count:]], 3)
    inputs = [packed, None, None, bias] if count == 3 else [parts[0], packed, None, bias]
    want = run_node("MultiHeadAttention", [*parts, bias], num_heads=3)
    assert_close(run_node("MultiHeadAttention", inputs, num_heads=3, engine=engine), want)


def test_the_masks_of_gpus_mean_the_same_as_the_others(engine):
    def run(mask):
        inputs = [random(2, 3, 4), random(4, 12), None, np.int32(mask), random(2, 2, 2, 2, 2)]
        return run_node("Attention", inputs, num_heads=2, outputs=2, engine=engine)

    table = random(2, 1, 7, 7, dtype=bool)
    assert_close(run(table), run(table[:, 0, 2:5, :5]))
    assert_close(run([4, 2, 0, 3, 6, 0, 5, 10]), run([4, 2]))


X, W = random(1, 3, 4), random(4, 12)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "variant"),
    [
        ("Attention", [X, W], {"do_rotary": 1}, "do_rotary=1"),
        ("Attention", [X, W], {"past_present_share_buffer": 1}, "past_present_share_buffer=1"),
        ("MultiHeadAttention", [X] * 9, {}, "past_sequence_length"),
        ("MultiHeadAttention", [X] * 10, {}, "cache_indirection"),
    ],
)
def test_prepare_names_a_variant_that_is_left_out(name, inputs, options, variant):
    model, _ = node_model(name, inputs, 1, domain=DOMAIN, num_heads=2, **options)
    with pytest.raises(UnsupportedError, match=f"{name}.*{variant} is not implemented"):
        backend.prepare(model, engine="numpy")


@pytest.mark.parametrize(
    ("name", "inputs", "options", "complaint"),
    [
        ("Attention", [X, random(4, 13)], {}, "do not split"),
        ("Attention", [X, W, None, np.int32([1, 2, 3])], {}, "a mask of shape"),
        ("MultiHeadAttention", [X, *[random(1, 5, 4)] * 2], {"unidirectional": 1}, "one new key"),
        ("RotaryEmbedding", [X, np.int64([3]), *[random(5, 1)] * 2], {}, "out of range"),
    ],
)
def test_a_doubtful_node_is_refused(name, inputs, options, complaint):
    with pytest.raises(Error, match=complaint):
        run_node(name, inputs, num_heads=2, **options)
