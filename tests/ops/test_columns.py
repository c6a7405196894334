import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_plaidml import ModelError, backend
from tests.support import (
    assert_close,
    assert_follows_sizes,
    ints,
    node_model,
    oracle,
    random,
    run_node,
)


@pytest.mark.parametrize("seed", range(30))
def test_col2im(seed):
    rng, rank = np.random.default_rng(seed), 3 if seed < 4 else 2
    block, strides, dilations = rng.integers(1, 4, (3, rank))
    image, pads = rng.integers(7, 9, rank), rng.integers(0, 3, (2, rank))
    counts = (image + pads.sum(0) - (block - 1) * dilations - 1) // strides + 1
    options = {"strides": strides, "dilations": dilations, "pads": pads.ravel()}
    inputs = [random(2, 2 * block.prod(), counts.prod()), image, block]
    model, feeds = node_model("Col2Im", inputs, 18, **{k: v.tolist() for k, v in options.items()})
    # onnxruntime is wrong on most of the cases in three dimensions.
    want = oracle(model, feeds) if rank == 2 else ReferenceEvaluator(model).run(None, feeds)
    assert_close(backend.run_model(model, feeds, engine="numpy"), want)


def test_col2im_follows_the_image_size():
    inputs = [random(1, 1, 1), ints(1, 1), ints(3, 3)]
    model, _ = node_model("Col2Im", inputs, 18, constants=[2], strides=[2, 1])
    images = [(5, 6), (8, 9), (11, 7), (6, 12)]
    feeds = [{"x0": random(1, 18, (h - 1) // 2 * (w - 2)), "x1": ints(h, w)} for h, w in images]
    assert_follows_sizes(model, feeds, compilations=2)


def test_a_wrong_number_of_blocks_is_refused():
    with pytest.raises(ModelError, match=r"does not hold \[3, 3\] blocks"):
        run_node("Col2Im", [random(1, 4, 8), ints(4, 4), ints(2, 2)], 18)
