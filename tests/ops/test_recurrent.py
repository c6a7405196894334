import numpy as np
import pytest

import onnx_plaidml
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    node_model,
    random,
    run_node,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
PARAMETERS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1}
PARAMETERS |= {"Elu": 1, "ThresholdedRelu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


def layer(kind, direction="bidirectional", steps=5, batch=3, hidden=4):
    """All of an operator's inputs, and its attributes."""
    d, units = 1 + (direction == "bidirectional"), GATES[kind] * hidden
    lengths = np.resize(np.int32([steps, steps // 2, 0, min(steps, 1)]), batch)
    inputs = [random(steps, batch, 6), random(d, units, 6) / 3, random(d, units, hidden) / 3]
    inputs += [random(d, 2 * units) / 3, lengths, random(d, batch, hidden)]
    if kind == "LSTM":
        inputs += [random(d, batch, hidden, seed=1), random(d, 3 * hidden) / 3]
    return inputs, {"direction": direction, "hidden_size": hidden, "outputs": 2 + (kind == "LSTM")}


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("kind", GATES)
def test_matches_onnxruntime(kind, seed):
    rng = np.random.default_rng(seed)
    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    inputs, options = layer(kind, direction, *rng.integers(1, 6, 3).tolist())
    inputs[3:] = [x if rng.random() < 0.6 else None for x in inputs[3:]]
    if rng.random() < 0.4:
        options["clip"] = 0.7
    if kind != "RNN":
        options["linear_before_reset" if kind == "GRU" else "input_forget"] = seed % 2
    if rng.random() < 0.6:
        names = rng.choice(list(PARAMETERS), ACTIVATIONS[kind] * len(inputs[1])).tolist()
        options["activations"] = names
        for needs, key in enumerate(["activation_alpha", "activation_beta"], 1):
            if any(PARAMETERS[name] >= needs for name in names):
                options[key] = rng.uniform(0.2, 0.7, 6).tolist()
    assert_like_oracle(kind, inputs, [7, 14, 22][seed // 3 % 3], share=1e-4, **options)


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_layout_is_a_transposition(kind):
    inputs, options = layer(kind)
    y, *states = run_node(kind, inputs, 14, **options)
    swapped = [x.swapaxes(0, 1) if n in (0, 5, 6) else x for n, x in enumerate(inputs)]
    want = [np.moveaxis(y, 2, 0), *(state.swapaxes(0, 1) for state in states)]
    assert_close(run_node(kind, swapped, 14, layout=1, **options), want)


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_steps_and_batch_stay_symbolic(engine, kind):
    inputs, options = layer(kind, hidden=16)
    model, feeds = node_model(
        kind, inputs, 14, constants=[1, 2, 3, 7][: len(inputs) // 2], **options
    )
    feed_sets = []
    for steps, batch in [(5, 3), (9, 4), (7, 2), (30, 5)]:
        inputs, _ = layer(kind, steps=steps, batch=batch, hidden=16)
        feed_sets.append({name: inputs[int(name[1:])] for name in feeds})
    assert_follows_sizes(model, feed_sets, engine=engine, compilations=2)


def test_padding_cannot_reach_the_results():
    inputs, options = layer("LSTM")
    want = run_node("LSTM", inputs, 14, **options)
    inputs[0][np.arange(5)[:, None] >= inputs[4]] = np.nan
    assert_close(run_node("LSTM", inputs, 14, **options), want)


def test_no_steps_leave_the_initial_state():
    inputs, options = layer("GRU", steps=0)
    inputs[4] = None
    y, h = run_node("GRU", inputs, 14, **options)
    assert y.shape == (0, 2, 3, 4)
    assert_close(h, inputs[5])


def test_float16_keeps_its_state_in_float32(engine):
    # In float16, the sum would stay at 2048.
    ones = np.ones((8, 1, 1), np.float16)
    options = {"activations": ["Relu"], "outputs": 2, "engine": engine}
    inputs = [ones, ones[:1], ones[:1], None, None, ones[:1] * 2048]
    assert run_node("RNN", inputs, 14, **options)[1].tolist() == [[[2056]]]


def test_first_versions():
    inputs, options = layer("GRU", "forward")
    want = run_node("GRU", inputs, 14, **options)
    assert_close(run_node("GRU", inputs, 1, output_sequence=1, **options), want)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"hidden_size": 5}, "W has shape"),
        ({"direction": "up"}, "direction"),
        ({"activations": ["Tanh"]}, "activations has 1"),
        ({"activations": ["Cube"] * 6}, "'cube'"),
    ],
)
def test_bad_attributes_are_refused(options, complaint):
    inputs, usual = layer("LSTM")
    with pytest.raises(onnx_plaidml.ModelError, match=complaint):
        run_node("LSTM", inputs, 14, **usual | options)


def test_a_length_out_of_range_names_the_node():
    inputs, options = layer("RNN")
    inputs[4][0] = 6
    with pytest.raises(onnx_plaidml.InputError, match=r"'subject' \(RNN.*length is out of range"):
        run_node("RNN", inputs, 14, **options)
