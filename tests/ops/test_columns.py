import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import (
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)


@pytest.mark.parametrize("seed", range(30))
def test_col2im_matches_onnxruntime(seed):
    rng, rank = np.random.default_rng(seed), 2 + seed % 2
    block, strides, dilations = rng.integers(1, 4, (3, rank))
    image, pads = rng.integers(7, 10, rank), rng.integers(0, 3, (2, rank))
    if rank > 2:  # there onnxruntime is wrong with pads
        pads[:] = 0
    counts = (image + pads.sum(0) - (block - 1) * dilations - 1) // strides + 1
    options = {"strides": strides, "dilations": dilations, "pads": pads.ravel()}
    inputs = [random(2, 2 * block.prod(), counts.prod()), image, block]
    assert_like_oracle("Col2Im", inputs, 18, **{k: v.tolist() for k, v in options.items()})


def test_col2im_follows_the_image_size():
    inputs = [random(1, 1, 1), ints(1, 1), ints(3, 3)]
    model, _ = node_model("Col2Im", inputs, 18, constants=[2], strides=[2, 1])
    images = [(5, 6), (8, 9), (11, 7), (6, 12)]
    feeds = [{"x0": random(1, 18, (h - 1) // 2 * (w - 2)), "x1": ints(h, w)} for h, w in images]
    assert_follows_sizes(model, feeds, compilations=2)


def test_a_wrong_number_of_blocks_is_refused():
    with pytest.raises(ModelError, match=r"does not hold \[3, 3\] blocks"):
        run_node("Col2Im", [random(1, 4, 8), ints(4, 4), ints(2, 2)], 18)
