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


@pytest.mark.parametrize("seed", range(120))
def test_conv_transpose_matches_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    rank, group = rng.integers(1, 4), int(rng.integers(1, 4))
    channels, features = rng.integers(1, 4, 2)
    image, kernel = rng.integers(1, 5, rank), rng.integers(1, 6, rank)
    strides, dilations = rng.integers(1, 5, rank), rng.integers(1, 1 + seed % 5 + 1, rank)
    options = {"strides": strides, "dilations": dilations}
    whole = (image - 1) * strides + (kernel - 1) * dilations + 1
    if seed % 4 == 0:
        options["output_shape"] = whole - rng.integers(0, np.minimum(whole, strides))
    elif seed % 4 == 1:
        kernel = np.maximum(kernel, strides)
    else:
        options["pads"] = rng.integers(0, np.tile((whole + 1) // 2, 2))
        options["output_padding"] = rng.integers(0, strides)
    options = {name: values.tolist() for name, values in options.items()}
    if seed % 4 < 2 and seed % 12:
        options["auto_pad"] = ["SAME_UPPER", "SAME_LOWER"][seed // 4 % 2]
    x, w = random(2, group * channels, *image), random(group * channels, features, *kernel)
    inputs = [x, w, random(group * features)]
    assert_like_oracle("ConvTranspose", inputs, [7, 11, 22][seed % 3], group=group, **options)


def test_same_padding_multiplies_the_size_even_by_a_wide_stride():
    x, w = np.float32([[[1, 2]]]), np.float32([[[3]]])
    (y,) = run_node("ConvTranspose", [x, w], 11, auto_pad="SAME_UPPER", strides=[3])
    assert_close(y, np.float32([[[3, 0, 0, 6, 0, 0]]]))


def test_an_infinity_reaches_only_its_own_window():
    x, w = np.float32([[[1, np.inf, 1]]]), np.ones((1, 1, 3), np.float32)
    (y,) = run_node("ConvTranspose", [x, w], 11, strides=[2])
    np.testing.assert_array_equal(y[0, 0], [1, 1, np.inf, np.inf, np.inf, 1, 1])


@pytest.mark.parametrize(("kernel", "dilation"), [(4, 1), (3, 1), (3, 3)])
def test_changing_sizes(engine, kernel, dilation):
    inputs = [random(2, 8, 5, 5), random(8, 12, kernel, kernel), random(12)]
    options = {"strides": [2, 2], "pads": [1, 1, 1, 1], "dilations": [1, dilation]}
    model, _ = node_model("ConvTranspose", inputs, 11, constants=[1, 2], **options)
    feeds = [{"x0": random(2, 8, h, w)} for h, w in [(5, 5), (6, 9), (11, 4), (16, 16)]]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"group": 3}, "do not fit 3 group"),
        ({"pads": [4, 4]}, "pads are larger"),
        ({"output_shape": [4, 4]}, "output_shape has 2 entries"),
        ({"kernel_shape": [2]}, "kernel_shape"),
    ],
)
def test_bad_nodes_are_refused(options, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node("ConvTranspose", [random(1, 4, 3), random(4, 2, 3)], 11, **options)
