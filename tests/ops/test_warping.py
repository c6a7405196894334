import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("opset", "mode", "rank"),
    [(16, "bilinear", 2), (16, "bicubic", 2), (20, "nearest", 2), (20, "linear", 3)],
)
def test_grid_sample(opset, mode, rank, padding_mode, align_corners):
    inputs = [random(2, 3, *(4, 5, 2)[:rank]), random(2, *(6, 3, 2)[:rank], rank) * 1.5]
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_like_oracle("GridSample", inputs, opset, **options)


def test_grid_sample_follows_sizes(engine):
    model, _ = node_model("GridSample", [random(1, 1, 1, 1)] * 2, 20)
    feeds = [{"x0": random(2, 3, n, n + 2), "x1": random(2, n + 1, 4, 2)} for n in (3, 5, 8)]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize(("padding_mode", "want"), [("zeros", [0, 0, 0]), ("border", [1, 2, 2])])
def test_grid_sample_far_outside(padding_mode, want):
    inputs = [np.float32([[[1, 2]]]), np.float32([[[-np.inf], [1e30], [np.inf]]])]
    assert_close(
        run_node("GridSample", inputs, 20, padding_mode=padding_mode), [np.float32([[want]])]
    )


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("image", [(4, 5), (3, 2, 4)])
def test_affine_grid(image, align_corners):
    inputs = [random(2, len(image), len(image) + 1), ints(2, 3, *image)]
    assert_like_oracle("AffineGrid", inputs, 20, align_corners=align_corners)


@pytest.mark.parametrize("seed", range(8))
def test_deform_conv(seed):
    rng = np.random.default_rng(seed)
    group, offset_group = 1 + seed % 2, 1 + seed % 3
    options = {"strides": rng.integers(1, 3, 2).tolist(), "pads": rng.integers(0, 3, 4).tolist()}
    options |= {"dilations": rng.integers(1, 3, 2).tolist(), "group": group}
    x, w = random(2, 6, 5, 6), random(4, 6 // group, 2, 3)
    counts = run_node("Conv", [x, w], 19, **options)[0].shape[2:]
    mask = random(2, offset_group * 6, *counts) if seed < 5 else None
    inputs = [x, w, 2 * random(2, offset_group * 12, *counts), random(4), mask]
    assert_like_oracle("DeformConv", inputs, 19, offset_group=offset_group, **options)


def test_deform_conv_with_whole_offsets_is_a_shifted_conv():
    x, w = random(1, 2, 4, 5, 6), random(3, 2, 2, 2, 2)
    offset = np.zeros((8, 3, 3, 4, 5), np.float32)
    offset[:, 2] = 1
    shifted = np.pad(x[..., 1:], [(0, 0)] * 4 + [(0, 1)])
    got = run_node("DeformConv", [x, w, offset.reshape(1, 24, 3, 4, 5)], 22)
    assert_close(got, run_node("Conv", [shifted, w], 22))


@pytest.mark.parametrize(
    ("operator", "inputs", "complaint"),
    [
        ("GridSample", [random(1, 2, 3, 4), random(1, 2, 2, 3)], "does not fit"),
        ("AffineGrid", [random(1, 2, 3), ints(2, 1, 4, 4)], "does not fit"),
        ("DeformConv", [random(1, 1, 3, 3), random(1, 1, 2, 2), random(1, 4, 2, 2)], "offset has"),
    ],
)
def test_bad_shapes_are_refused(operator, inputs, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node(operator, inputs, 20)
