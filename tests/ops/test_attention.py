import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_plaidml
from onnx_plaidml import backend
from tests.ops.versions import needs_all_opsets
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)


def assert_like_reference(model, feed_sets, engine="numpy", compilations=1):
    rep = backend.prepare(model, engine=engine)
    for feeds in feed_sets:
        assert_close(rep.run(feeds), ReferenceEvaluator(model).run(None, feeds))
    assert rep._runtime.compilations <= compilations


def packed(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


@pytest.mark.parametrize("seed", range(90))
@needs_all_opsets
def test_attention_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    opset = 23 + seed % 3
    batch, heads, group, queries, past = rng.integers(1, 4, 5).tolist()
    keys = int(rng.integers(2, 7))
    q = random(batch, heads * group, queries, 4)
    inputs = [q, random(batch, heads, keys, 4, seed=1), random(batch, heads, keys, 5), *[None] * 3]
    options = {"is_causal": seed % 2, "qk_matmul_output_mode": int(rng.integers(1, 4))}
    if rng.random() < 0.5:
        inputs[:3] = map(packed, inputs[:3])
        options |= {"q_num_heads": heads * group, "kv_num_heads": heads}
    if rng.random() < 0.4:
        inputs[4:] = random(batch, heads, past, 4, seed=2), random(batch, heads, past, 5, seed=2)
        keys += past
    elif opset > 23 and rng.random() < 0.6:
        inputs.append(rng.integers(0, keys + 1, batch))
    if rng.random() < 0.7:
        columns = keys - (opset > 23 and rng.random() < 0.3)
        shape = [rng.choice([1, batch]), heads * group, queries, columns][rng.integers(3) :]
        visible = rng.random(shape) < 0.6
        inputs[3] = visible if seed % 5 < 2 else np.where(visible, random(*shape), -np.inf)
    if opset == 25:
        options["left_window_size"], options["right_window_size"] = rng.integers(-1, 3, 2).tolist()
    if rng.random() < 0.4:
        options |= {"softcap": 1.5, "scale": 0.3}
    model, feeds = node_model("Attention", inputs, opset, outputs=4, **options)
    assert_like_reference(model, [feeds])


def test_the_first_mode_shows_scores_before_the_cap():
    q = random(1, 1, 3, 4)
    scores = run_node("Attention", [q, q, q], 23, outputs=4, softcap=0.1)[3]
    assert_close(scores, q @ q.swapaxes(2, 3) / 2)


def test_a_mask_of_one_column_broadcasts_until_opset_24():
    q, v, mask = random(1, 1, 3, 4), random(1, 1, 3, 5), np.ones((3, 1), bool)
    assert_close(run_node("Attention", [q, q, v, mask], 23), run_node("Attention", [q, q, v], 23))
    assert_close(run_node("Attention", [q, q, v, mask], 24)[0], v[:, :, [0, 0, 0]])


@pytest.mark.parametrize("hidden", [False, np.float32(-np.inf)])
def test_hidden_keys_have_no_effect_and_blind_queries_give_zero(engine, hidden):
    q, k, v = random(1, 1, 2, 4), random(1, 1, 3, 4), random(1, 1, 3, 5)
    k[:, :, 1:] = np.nan
    mask = np.full((2, 3), hidden)
    mask[0, 0] = 1
    (y,) = run_node("Attention", [q, k, v, mask], 23, engine=engine)
    assert_close(y, v[:, :, :2] * np.float32([[1], [0]]))


def test_float16_scores_do_not_overflow(engine):
    q, v = np.full((1, 1, 2, 64), 200, np.float16), np.float16([[[[1], [3]]]])
    assert run_node("Attention", [q, q, v], 23, engine=engine)[0].ravel().tolist() == [2, 2]


def test_a_growing_cache_needs_two_compilations(engine):
    def inputs(past):
        new = [random(1, 4, 1, 8), random(1, 2, 1, 8), random(1, 2, 1, 8, seed=1)]
        return [*new, None, random(1, 2, past, 8, seed=2), random(1, 2, past, 8, seed=3)]

    cases = [node_model("Attention", inputs(n), 23, outputs=3, is_causal=1) for n in (0, 5, 6, 30)]
    assert_follows_sizes(cases[0][0], [feeds for _, feeds in cases], engine=engine, compilations=2)


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ([random(1, 2, 4)] * 3, "number of heads"),
        ([random(1, 3, 2, 4), random(1, 2, 2, 4), random(1, 2, 2, 4)], "no multiple"),
        ([random(1, 2, 2, 4), random(1, 2, 2, 5), random(1, 2, 2, 4)], "K has shape"),
        ([*[random(1, 2, 2, 4)] * 3, random(3, 2)], "broadcast"),
        ([*[random(1, 2, 2, 4)] * 3, None, random(1, 2, 2, 4)], "go together"),
    ],
)
def test_attention_refuses_misfits(inputs, complaint):
    with pytest.raises(onnx_plaidml.ModelError, match=complaint):
        run_node("Attention", inputs, 24)


def flex_model(body, outer_nodes=""):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "ai.onnx.preview" : 1]>
        g (float[B,4,L,8] q, float[B,2,L,8] k, float[N] bias, int64[4] shape) => (y) {{
            {outer_nodes}
            y = ai.onnx.preview.FlexAttention<score_mod = m (s) => (t) {{ {body} }}>(q, k, k)
        }}""")


def flex_feeds(length):
    feeds = {"q": random(2, 4, length, 8), "k": random(2, 2, length, 8), "bias": random(4 * length)}
    return feeds | {"shape": ints(1, 4, 1, length)}


def test_a_score_modifier_reads_outer_values_and_sizes(engine):
    body = """
        two = Constant<value = float {2}>()
        four = Mul(two, two)
        spread = Reshape(renamed, shape)
        scaled = Mul(spread, four)
        t = Add(s, scaled)"""
    model = flex_model(body, "squashed = Tanh(bias)  renamed = Identity(squashed)")
    rep = backend.prepare(model, engine=engine)
    for feeds in map(flex_feeds, (5, 7, 10)):
        mask = np.tanh(feeds["bias"]).reshape(feeds["shape"]) * 4
        want = run_node("Attention", [feeds["q"], feeds["k"], feeds["k"], mask], 23)
        assert_close(rep.run(feeds), want)
    assert rep._runtime.compilations == 2
    assert "host" not in rep._runtime.placement.values()


def test_a_host_step_in_a_modifier_is_folded_or_refused():
    folded = 'text = Constant<value_string = "2">()  two = Cast<to = 1>(text)  t = Mul(s, two)'
    feeds = flex_feeds(3)
    want = run_node("Attention", [feeds["q"] * 2, feeds["k"], feeds["k"]], 23)
    assert_close(backend.run_model(flex_model(folded), feeds, engine="numpy"), want)
    with pytest.raises(onnx_plaidml.UnsupportedError, match=r"FlexAttention.*RandomNormalLike"):
        backend.run_model(flex_model("t = RandomNormalLike(s)"), feeds, engine="numpy")


def test_a_modifier_must_keep_the_shape():
    with pytest.raises(onnx_plaidml.ModelError, match="result of score_mod has shape"):
        backend.run_model(flex_model("t = Flatten(s)"), flex_feeds(3), engine="numpy")


def rotary_case(seed, length=3):
    turned = [8, 4][seed % 2]
    options = {"interleaved": seed // 2 % 2, "rotary_embedding_dim": turned % 8}
    x, rows, positions = random(2, 3, length, 8), (2, length), None
    if seed // 4 % 2:
        x, options["num_heads"] = packed(x), 3
    if seed // 8:
        rows, positions = (20,), np.random.default_rng(seed).integers(0, 20, (2, length))
    return [x, random(*rows, turned // 2), random(*rows, turned // 2, seed=1), positions], options


@pytest.mark.parametrize("seed", range(16))
def test_rotary_embedding_matches_onnxruntime(seed):
    inputs, options = rotary_case(seed)
    assert_like_oracle("RotaryEmbedding", inputs, 23, **options)


def test_rotary_embedding_follows_sizes(engine):
    cases = [rotary_case(15, length) for length in (3, 5, 9)]
    models = [node_model("RotaryEmbedding", inputs, 23, **options) for inputs, options in cases]
    assert_follows_sizes(models[0][0], [f for _, f in models], engine=engine, compilations=2)


def test_a_position_beyond_the_cache_names_the_node():
    inputs, options = rotary_case(8)
    inputs[3][0, 0] = 20
    with pytest.raises(onnx_plaidml.InputError, match=r"'subject' \(RotaryEmbedding"):
        run_node("RotaryEmbedding", inputs, 23, **options)


def linear_case(seed, length):
    rng = np.random.default_rng(seed)
    rule = ["linear", "gated", "delta", "gated_delta"][seed % 4]
    q_heads, k_heads, v_heads = [(2, 2, 0), (6, 2, 0), (2, 2, 4)][seed % 3]
    heads = v_heads or k_heads
    inputs = [random(2, length, q_heads * 3), random(2, length, k_heads * 3, seed=1) / 3]
    inputs += [random(2, length, heads * 5), random(2, heads, 3, 5) if seed % 5 else None]
    inputs += [-abs(random(2, length, heads * rng.choice([1, 3]))) / 9 if "gated" in rule else None]
    inputs += [abs(random(2, length, rng.choice([1, heads]))) / 3 if "delta" in rule else None]
    options = {"q_num_heads": q_heads, "kv_num_heads": k_heads, "v_num_heads": v_heads}
    return node_model(
        "LinearAttention", inputs, 29, update_rule=rule, outputs=2 + (seed > 23), **options
    )


@pytest.mark.parametrize("seed", range(30))
@needs_all_opsets
def test_linear_attention_matches_the_reference(seed):
    model, feeds = linear_case(seed, [0, 1, 7, 70, 128][seed % 7 % 5])
    assert_like_reference(model, [feeds])


@needs_all_opsets
def test_linear_attention_follows_lengths(engine):
    cases = [linear_case(7, length) for length in (9, 20, 33, 70, 200)]
    assert_like_reference(cases[0][0], [feeds for _, feeds in cases], engine, compilations=3)


def test_a_rule_needs_its_inputs():
    with pytest.raises(onnx_plaidml.ModelError, match="decay"):
        run_node("LinearAttention", [random(1, 2, 4)] * 3, 27, q_num_heads=1, kv_num_heads=1)


@pytest.mark.parametrize(("taps", "dilation"), [(1, 1), (4, 1), (3, 3)])
@needs_all_opsets
def test_causal_convolution_continues_across_calls(taps, dilation):
    x, w, bias = random(2, 3, 11), random(3, 1, taps), random(3)
    options = {"dilation": dilation, "activation": "silu", "outputs": 2}
    model, feeds = node_model("CausalConvWithState", [x, w, bias], 29, **options)
    state, pieces = None, []
    for piece in np.split(x, [1, 1, 7], 2):
        y, state = run_node("CausalConvWithState", [piece, w, bias, state], 29, **options)
        pieces.append(y)
    assert_close([np.concatenate(pieces, 2), state], ReferenceEvaluator(model).run(None, feeds))
