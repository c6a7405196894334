import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    node_model,
    random,
    run_node,
)

SHAPES = [(3, 6, 5), (2, 6, 3, 4), (1, 6, 2, 3, 2)]


def parameters(count, *shape):
    return [abs(random(*shape, seed=seed)) for seed in range(count)]


@pytest.mark.parametrize("opset", [7, 9, 14, 15])
@pytest.mark.parametrize("shape", [(4, 6), *SHAPES])
def test_batch_normalization(shape, opset):
    inputs = [random(*shape), *parameters(4, 6)]
    assert_like_oracle("BatchNormalization", inputs, opset, epsilon=0.01, constants=[1, 2, 3, 4])


@pytest.mark.parametrize("shape", SHAPES)
def test_batch_normalization_in_training(shape):
    inputs = [random(*shape), *parameters(4, 6)]
    assert_like_oracle("BatchNormalization", inputs, 15, outputs=3, training_mode=1, momentum=0.7)
    *first, mean, variance = run_node("BatchNormalization", inputs, 9, outputs=5)
    assert_close(first, run_node("BatchNormalization", inputs, 15, outputs=3, training_mode=1))
    channels = inputs[0].swapaxes(0, 1).reshape(6, -1)
    assert_close([mean, variance], [channels.mean(1), channels.var(1)])


def test_batch_normalization_for_each_activation():
    assert_like_oracle("BatchNormalization", [random(2, 3, 4), *parameters(4, 3, 4)], 7, spatial=0)


@pytest.mark.parametrize("axis", [0, 1, -2, -1])
@pytest.mark.parametrize("shape", SHAPES)
def test_layer_and_rms_normalization(shape, axis):
    x, (scale, bias) = random(*shape) + 1, parameters(2, *shape[axis:])
    assert_like_oracle("LayerNormalization", [x, scale, bias], 17, outputs=3, axis=axis)
    assert_like_oracle("RMSNormalization", [x, scale], 23, axis=axis, epsilon=0.1)


def test_layer_normalization_far_from_zero_in_float16(engine):
    x = (random(3, 4096) * 500 + 20000).astype(np.float16)
    y, mean = run_node(
        "LayerNormalization", [x, np.ones(4096, np.float16)], 17, engine=engine, outputs=2
    )
    wide = x.astype(float)
    assert_close(mean, wide.mean(1, keepdims=True).astype(np.float32))
    assert_close(y, ((wide - mean) / wide.std(1, keepdims=True)).astype(np.float16))


@pytest.mark.parametrize("shape", SHAPES)
def test_normalizations_by_channel(shape):
    x = random(*shape)
    assert_like_oracle("InstanceNormalization", [x, *parameters(2, 6)], 11, epsilon=0.1)
    for groups in (1, 3, 6):
        assert_like_oracle("GroupNormalization", [x, *parameters(2, 6)], 21, num_groups=groups)


def test_group_normalization_18_scales_whole_groups():
    x, by_group = random(2, 6, 4), parameters(2, 3)
    want = run_node("GroupNormalization", [x, *(p.repeat(2) for p in by_group)], 21, num_groups=3)
    assert_close(run_node("GroupNormalization", [x, *by_group], 18, num_groups=3), want)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("axis", [0, -1])
def test_lp_normalization_leaves_zero_vectors(p, axis):
    assert_like_oracle("LpNormalization", [np.pad(random(3, 4), 1)], 11, p=p, axis=axis)


@pytest.mark.parametrize("axes", [None, [1], [-1, 0]])
def test_mean_variance_normalization(axes):
    x, over = random(2, 6, 3, 4), tuple(axes or (0, 2, 3))
    want = (x - x.mean(over, keepdims=True)) / x.std(over, keepdims=True)
    assert_close(run_node("MeanVarianceNormalization", [x], 13, axes=axes), [want])


@pytest.mark.parametrize(("size", "beta"), [(1, 0.5), (3, 0.75), (5, 1.0), (9, 0.6)])
def test_local_response_normalization(size, beta):
    assert_like_oracle("LRN", [random(2, 6, 3, 4)], 13, size=size, alpha=0.8, beta=beta, bias=2.0)


def test_an_even_response_window_reaches_further_up():
    (y,) = run_node("LRN", [np.float32([[3, 4, 0]])], 13, size=2, alpha=2.0, beta=1.0, bias=1.0)
    assert_close(y, np.float32([[3 / 26, 4 / 17, 0]]))


def test_groups_follow_changing_sizes():
    inputs = [random(2, 6, 3, 4), *parameters(2, 6)]
    model, _ = node_model("GroupNormalization", inputs, 21, constants=[1, 2], num_groups=2)
    feeds = [{"x0": random(n, 6, n + 1, n + 2)} for n in (2, 3, 5, 8)]
    assert_follows_sizes(model, feeds, compilations=2)


@pytest.mark.parametrize(
    ("name", "extra", "options", "complaint"),
    [
        ("BatchNormalization", parameters(4, 5), {}, r"scale has shape \[5\]"),
        ("InstanceNormalization", parameters(2, 1), {}, r"scale has shape \[1\]"),
        ("GroupNormalization", parameters(2, 6), {"num_groups": 4}, "do not form 4"),
        ("LayerNormalization", parameters(1, 2, 1, 1, 5), {}, "does not broadcast"),
        ("LayerNormalization", parameters(1, 5), {"stash_type": 7}, "stash_type is int64"),
        ("LpNormalization", [], {"p": 3}, "p is 3"),
    ],
)
def test_bad_nodes_are_refused(name, extra, options, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node(name, [random(3, 6, 5), *extra], 21, **options)
