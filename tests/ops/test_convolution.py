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


@pytest.mark.parametrize("seed", range(60))
def test_conv_matches_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    rank, group = rng.integers(1, 4), int(rng.integers(1, 4))
    channels, features = rng.integers(1, 4, 2)
    options = {"group": group, "strides": rng.integers(1, 4, rank).tolist()}
    if seed % 3:
        options["pads"] = rng.integers(0, 3, 2 * rank).tolist()
        options["dilations"] = rng.integers(1, 3, rank).tolist()
    else:
        options["auto_pad"] = ["SAME_UPPER", "SAME_LOWER", "VALID"][seed // 3 % 3]
    x = random(2, group * channels, *rng.integers(5, 9, rank))
    w = random(group * features, channels, *rng.integers(1, 4, rank))
    assert_like_oracle("Conv", [x, w, random(len(w))], [7, 11, 22][seed % 5 % 3], **options)


def test_same_padding_counts_dilation(engine):
    x, w = np.arange(5, dtype=np.float32).reshape(1, 1, 5), np.ones((1, 1, 3), np.float32)
    (y,) = run_node("Conv", [x, w], 11, engine=engine, auto_pad="SAME_UPPER", dilations=[2])
    assert_close(y, np.float32([[[2, 4, 6, 4, 6]]]))


def test_changing_sizes_need_two_compilations(engine):
    inputs = [random(2, 16, 9, 9), random(24, 16, 3, 3)]
    model, _ = node_model("Conv", inputs, 11, constants=[1], auto_pad="SAME_LOWER", strides=[2, 2])
    shapes = [(2, 9, 9), (3, 12, 15), (2, 13, 10), (4, 20, 31)]
    feeds = [{"x0": random(n, 16, h, w)} for n, h, w in shapes]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


def test_wrong_channel_count_names_the_node():
    with pytest.raises(onnx_plaidml.ModelError, match=r"'subject' \(Conv.*channels"):
        run_node("Conv", [random(1, 3, 5, 5), random(2, 4, 3, 3)], 11)
