import numpy as np
import pytest

from onnx_plaidml import Error, backend
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)

IMAGES = random(2, 3, 12, 15)
BINS = {"output_height": 2, "output_width": 3}


def boxes(count, largest=14):
    """Corners, of which some lie outside the image, and the image that each box is on."""
    rng = np.random.default_rng([count, largest])
    first = rng.uniform(-3, 10, (count, 2))
    corners = np.hstack([first, first + rng.uniform(0, largest, (count, 2))])
    return corners.astype(np.float32), rng.integers(0, 2, count)


def numbered_boxes(count, largest=14):
    corners, images = boxes(count, largest)
    return np.column_stack([images, corners]).astype(np.float32)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 1, 3])
@pytest.mark.parametrize(("opset", "spatial_scale"), [(10, 1.0), (10, 0.25), (16, 0.5), (16, 1.0)])
def test_roi_align(opset, spatial_scale, sampling_ratio, mode):
    options = {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": spatial_scale}
    assert_like_oracle("RoiAlign", [IMAGES, *boxes(9)], opset, **BINS, **options)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("box", [(-300, -200, 400, 500), (4, 4, 4, 4), (8, 9, 2, 3)])
def test_roi_align_on_huge_empty_and_inverted_boxes(box, mode):
    inputs = [-abs(IMAGES) if mode == "max" else IMAGES, np.float32([box]), ints(1)]
    assert_like_oracle("RoiAlign", inputs, 16, share=1e-4, mode=mode, **BINS)


def test_the_work_for_a_box_is_bounded_by_the_image():
    inputs = [np.ones((1, 1, 4, 4), np.float32), np.float32([[0, 0, 1e6, 1e6]]), ints(0)]
    assert_close(run_node("RoiAlign", inputs, 10), [np.full((1, 1, 1, 1), 16e-12, np.float32)])


@pytest.mark.parametrize(("sampling_ratio", "compilations"), [(2, 2), (0, 4)])
def test_other_boxes_need_no_compilation(engine, sampling_ratio, compilations):
    model, _ = node_model(
        "RoiAlign", [IMAGES, *boxes(1)], 16, sampling_ratio=sampling_ratio, **BINS
    )
    drawn = [boxes(5, 10), boxes(11, 30), boxes(3, 2), boxes(7, 20), boxes(4, 50)]
    feeds = [{"x0": IMAGES, "x1": corners, "x2": images} for corners, images in drawn]
    assert_follows_sizes(model, feeds, engine=engine, compilations=compilations)


@pytest.mark.parametrize("constants", [[], [1, 2], [0, 1, 2]])
@pytest.mark.parametrize("count", [0, 3])
def test_boxes_may_be_constant_or_none(count, constants):
    assert_like_oracle("RoiAlign", [IMAGES, *boxes(count)], 16, constants=constants, **BINS)


def test_a_measured_node_is_listed_once():
    model, feeds = node_model("RoiAlign", [IMAGES, *boxes(3)], 16)
    rep = backend.prepare(model, engine="numpy")
    rep.run(feeds)
    assert rep.placement() == [("subject", "RoiAlign", "device")]


@pytest.mark.parametrize("spatial_scale", [1.0, 0.5, 0.3])
def test_max_roi_pool(spatial_scale):
    options = {"pooled_shape": [2, 3], "spatial_scale": spatial_scale}
    model, _ = node_model("MaxRoiPool", [IMAGES, numbered_boxes(1)], 1, **options)
    feeds = [{"x0": IMAGES, "x1": numbered_boxes(n, n * 4)} for n in range(1, 12)]
    assert_follows_sizes(model, feeds, compilations=6)


@pytest.mark.parametrize("image", [-1, 2])
def test_a_missing_image_names_the_node(image):
    with pytest.raises(Error, match=r"'subject' \(RoiAlign.*batch index"):
        run_node("RoiAlign", [IMAGES, boxes(1)[0], ints(image)], 16)
    with pytest.raises(Error, match=r"'subject' \(MaxRoiPool.*batch index"):
        run_node("MaxRoiPool", [IMAGES, np.float32([[image, 0, 0, 2, 2]])], 1, pooled_shape=[1, 1])


@pytest.mark.parametrize("op_type", ["RoiAlign", "MaxRoiPool"])
def test_boxes_of_very_different_sizes(op_type, engine):
    rng, feed_sets = np.random.default_rng(0), []
    for count, large in ((30, 1), (30, 12), (9, 0), (1, 1)):
        corners = rng.random((count, 2), np.float32) * 8
        sides = np.where(rng.permutation(count)[:, None] < large, 50, 5) * rng.random((count, 2))
        rois = np.concatenate([corners, corners + sides], 1).astype(np.float32)
        images = rng.integers(0, 2, count)
        inputs, options = [rois, images], {"output_height": 3, "output_width": 2}
        if op_type == "MaxRoiPool":
            inputs, options = [np.insert(rois, 0, images, 1)], {"pooled_shape": [3, 2]}
        model, feeds = node_model(op_type, [random(2, 9, 60, 60), *inputs], 16, **options)
        feed_sets.append(feeds)
    assert_follows_sizes(model, feed_sets, engine=engine, compilations=6)
