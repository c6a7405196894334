import numpy as np
import onnx
import pytest

from onnx_plaidml import Error, UnsupportedError, backend
from tests.ops.microsoft.properties import DOMAIN, like_onnxruntime, run_node, within
from tests.support import assert_close, node_model, oracle, parse, random

NAME = "GroupQueryAttention"
HEADS = {"num_heads": 4, "kv_num_heads": 2}


def some_step(draw, form):
    """The number of new tokens, each sequence's length after them, and the rows of the past."""
    batch = 1 if form == "chunk" else draw.size(1, 3)
    tokens = 1 if form == "token" else draw.size(2, 5)
    old = 0 if form == "prompt" else draw.size()
    ends = draw.integers(1 if form == "token" else old + tokens, old + tokens, batch)
    ends[0] = old + tokens
    return tokens, ends, draw.pick(old, 12)


@like_onnxruntime(NAME, within(2e-5))
def test_group_query_attention(draw):
    shared, width = draw.pick(1, 2), draw.pick(16, 32)
    heads, form = shared * draw.pick(1, 3), draw.pick("prompt", "chunk", "token")
    tokens, ends, rows = some_step(draw, form)
    batch, total = len(ends), int(ends.max())
    parts = [draw.floats(batch, tokens, n * width) for n in (heads, shared, shared)]
    inputs = draw.pick(parts, [np.concatenate(parts, 2), None, None])
    past = [draw.floats(batch, shared, rows, width) for _ in range(2)]
    inputs += [None, None] if form == "prompt" and draw.flag() else past
    inputs += [ends - 1, np.int32(total)]
    turned = draw.pick(0, 16, width)
    rotary = [draw.weights(12, turned // 2) for _ in range(2)]
    positions = draw.maybe(draw.integers(0, 7, batch, tokens, dtype=np.int64))
    inputs += [*rotary, positions] if turned else [None] * 3
    inputs.append(draw.maybe(draw.floats(draw.pick(1, batch), draw.pick(1, heads), tokens, total)))
    inputs.append(draw.maybe(draw.weights(heads)))
    causal, shown = draw.pick(None, None, 0), draw.pick(0, 0, 1, 2)
    return inputs, {
        "num_heads": heads,
        "kv_num_heads": shared,
        "causal": causal,
        "local_window_size": draw.pick(None, 1, 3) if causal is None else None,
        "do_rotary": int(turned > 0),
        "rotary_interleaved": draw.flag(),
        "scale": draw.pick(None, 0.0, 0.4),
        "softcap": draw.maybe(1.5),
        "smooth_softmax": draw.flag(),
        "qk_output": shown,
        "outputs": 4 if shown else 3,
    }


def step(tokens, rows, ends, total, seed=0):
    new = [random(len(ends), tokens, n * 16, seed=seed + i) for i, n in enumerate((4, 2, 2))]
    past = [random(len(ends), 2, rows, 16, seed=seed + i) for i in range(2)]
    return [*new, *past, np.int32(ends) - 1, np.int32(total)]


def both(inputs, engine, **options):
    model, feeds = node_model(NAME, inputs, 1, domain=DOMAIN, outputs=3, **HEADS, **options)
    return backend.run_model(model, feeds, engine=engine), oracle(model, feeds)


@pytest.mark.parametrize(
    ("rows", "ends", "total", "counts"),
    [(0, [4, 2, 1], 4, None), (10, [7, 3, 2], 9, [4, 0, 2]), (5, [6, 9, 3], 9, [1, 4, 3])],
)
def test_padded_queries(rows, ends, total, counts, engine):
    """What stands in the place of padding is unspecified."""
    inputs = [*step(4, rows, ends, total), random(12, 8), random(12, 8, seed=1)]
    inputs += [*[None] * 7, np.int32(counts)] if counts else []
    got, want = both(inputs, engine, do_rotary=1, local_window_size=3)
    for n, (end, count) in enumerate(zip(ends, counts or ends, strict=True)):
        assert_close(got[0][n, :count], want[0][n, :count])
        assert_close([x[n, :, :end] for x in got[1:]], [x[n, :, :end] for x in want[1:]])


@pytest.mark.parametrize(("rows", "total"), [(0, 4), (8, 4), (8, 8)])
def test_padded_queries_with_positions(rows, total):
    inputs = [*step(4, rows, [4, 3], total), random(12, 8), random(12, 8, seed=1)]
    inputs += [np.int64([[5, 1, 7, 2], [3, 0, 6, 4]]), *[None] * 6, np.int32([4, 3])]
    got, want = both(inputs, "numpy", do_rotary=1)
    assert_close(got[0][:, :3], want[0][:, :3])


@pytest.mark.parametrize("tokens", [1, 3, 5])
def test_a_layer_without_keys_of_its_own_reads_the_cache(tokens, engine):
    inputs = [*step(tokens, 5, [5], 5), random(12, 8), random(12, 8, seed=1)]
    inputs[1:3] = [random(1, 0, 32)] * 2
    assert_close(*both(inputs, engine, do_rotary=1))


def test_queries_and_keys_are_normalised_before_they_are_rotated(engine):
    """onnxruntime does that only on a GPU."""
    inputs = [*step(2, 3, [5], 5), random(12, 8), random(12, 8, seed=1)]
    weights, options = [random(16), random(16, seed=1)], {"outputs": 3, "do_rotary": 1, **HEADS}
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    got = run_node(NAME, [*inputs, *[None] * 5, *weights], engine=engine, **options, **epsilons)
    for n, epsilon in enumerate(epsilons.values()):
        x = inputs[n].reshape(1, 2, -1, 16)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weights[n]
        inputs[n] = x.reshape(inputs[n].shape)
    assert_close(got, run_node(NAME, inputs, **options))


def test_float16(engine):
    inputs = [x.astype(np.float16) if x.dtype == np.float32 else x for x in step(1, 4, [5, 2], 5)]
    assert_close(*both(inputs, engine))


def test_the_unused_rows_of_a_cache_may_hold_anything(engine):
    inputs = step(1, 8, [5, 2], 5)
    want = run_node(NAME, inputs, outputs=3, **HEADS)
    for cache in inputs[3:5]:
        cache[0, :, 4:] = cache[1, :, 1:] = np.nan
    assert_close(run_node(NAME, inputs, outputs=3, engine=engine, **HEADS), want)


DECODER = """g (float[1, new, 128] x, int64[1, total] mask,
    float[1, 2, old, 16] k, float[1, 2, old, 16] v) => (y, next_k, next_v) {
    ones = ReduceSum <keepdims = 0> (mask, one)
    last = Sub(ones, one)
    lasts = Cast <to = 6> (last)
    columns = Shape <start = 1> (mask)
    longest = Cast <to = 6> (columns)
    y, next_k, next_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2,
        do_rotary = 1> (x, "", "", k, v, lasts, longest, cos, sin)
}"""


@pytest.mark.parametrize("rows", [0, 16], ids=["growing", "fixed"])
def test_tokens_are_decoded_by_one_compilation_of_one_segment(rows, engine):
    model = parse(DECODER, one=np.int64([1]), cos=random(16, 8), sin=random(16, 8, seed=1))
    model.opset_import.append(onnx.helper.make_opsetid(DOMAIN, 1))
    rep, total = backend.prepare(model, engine=engine), 0
    k = v = np.zeros((1, 2, rows, 16), np.float32)
    for new in (4, *[1] * 10):
        total += new
        feeds = {"x": random(1, new, 128, seed=total), "k": k, "v": v}
        feeds["mask"] = np.ones((1, total), np.int64)
        _, k, v = results = rep.run(feeds)
        assert_close(results, oracle(model, feeds))
    assert rep._runtime.compilations == 1


@pytest.mark.parametrize(("rows", "ends", "total"), [(4, [6], 5), (4, [0], 5), (2, [5], 5)])
def test_a_length_that_does_not_fit_fails_the_run(rows, ends, total, engine):
    with pytest.raises(Error, match="length does not fit"):
        run_node(NAME, step(1, rows, ends, total), engine=engine, **HEADS)


@pytest.mark.parametrize(
    ("options", "variant"),
    [({"k_quant_type": "PER_TENSOR"}, "quantised cache"), ({"sliding_window_cache": 1}, "sliding")],
)
def test_prepare_names_a_variant_that_is_left_out(options, variant):
    model, _ = node_model(NAME, step(1, 4, [5], 5), 1, domain=DOMAIN, **HEADS, **options)
    with pytest.raises(UnsupportedError, match=f"{variant}.* is not implemented"):
        backend.prepare(model, engine="numpy")
