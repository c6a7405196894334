import itertools

import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    parse,
    random,
    run_node,
)

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
MODES = ["nearest", "linear", "cubic"]
EMPTY = np.float32([])


def scales(*values):
    return np.float32([1, 1, *values])


def drawn_inputs(rng, transform):
    """An image, a region, and either scales or sizes."""
    x = random(2, 3, *rng.integers(5, 14, 2))
    top, left, bottom, right = rng.uniform(-0.2, 0.3, 4) + np.array([0, 0, 0.8, 0.8])
    roi = np.float32([0, 0, top, left, 1, 1, bottom, right]) if "crop" in transform else EMPTY
    if rng.random() < 0.5:
        return [x, roi, scales(*rng.choice([0.3, 0.5, 0.6, 0.75, 1.5, 1.7, 2, 3, 4], 2)), None]
    # onnxruntime ignores the region along an axis that keeps its length.
    height = rng.choice([n for n in range(1, 30) if n != x.shape[2]])
    return [x, roi, EMPTY, ints(2, 3, height, rng.integers(14, 30))]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_half_pixel_for_nn"])
def test_nearest_matches_onnxruntime(transform, rounding):
    rng, opset = np.random.default_rng(0), 11 if "for_nn" in transform else 19
    options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    for _ in range(8):
        assert_like_oracle(
            "Resize", drawn_inputs(rng, transform), opset, share=0, constants=[1, 2, 3], **options
        )


@pytest.mark.parametrize("antialias", [0, 1])
@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_interpolation_matches_onnxruntime(transform, mode, antialias):
    rng = np.random.default_rng(1)
    for exclude, a in itertools.product((0, int(mode == "cubic" or antialias)), (-0.75, -0.5)):
        assert_like_oracle(
            "Resize",
            drawn_inputs(rng, transform),
            19,
            constants=[1, 2, 3],
            antialias=antialias,
            coordinate_transformation_mode=transform,
            cubic_coeff_a=a,
            exclude_outside=exclude,
            extrapolation_value=2.5,
            mode=mode,
        )


@pytest.mark.parametrize(
    ("operator", "opset", "inputs", "attributes"),
    [
        ("Upsample", 7, [], {"scales": [1.0, 1.0, 2.0, 3.0]}),
        ("Upsample", 9, [scales(2, 1.5)], {"mode": "linear"}),
        ("Resize", 10, [scales(0.6, 2.5)], {}),
        ("Resize", 11, [EMPTY, EMPTY, ints(2, 3, 9, 4)], {"mode": "linear"}),
        ("Resize", 13, [None, scales(2, 0.5)], {"mode": "cubic"}),
        (
            "Resize",
            18,
            [None, None, ints(3, 2)],
            {"mode": "linear", "antialias": 1, "axes": [3, 2]},
        ),
    ],
)
def test_each_version_as_exporters_write_it(engine, operator, opset, inputs, attributes):
    inputs = [random(2, 3, 7, 8), *inputs]
    constants = range(1, len(inputs))
    assert_like_oracle(operator, inputs, opset, engine=engine, constants=constants, **attributes)


@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize("factors", [(2, 2), (0.5, 0.4), (1.3, 0.7), (1, 3)])
def test_resize_10(mode, factors):
    assert_like_oracle("Resize", [random(1, 2, 7, 10), scales(*factors)], 10, mode=mode)


def test_first_upsample():
    x = random(1, 2, 3, 4)
    got = run_node("Upsample", [x], 1, height_scale=2.0, width_scale=3.0, mode="bilinear")
    assert_close(got, run_node("Upsample", [x, scales(2, 3)], 9, mode="linear"))


@pytest.mark.parametrize("mode", MODES[:2])
def test_three_axes_at_once(mode):
    assert_like_oracle("Resize", [random(1, 2, 3, 4, 5), None, scales(2, 0.5, 1.4)], 13, mode=mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("factor", "compilations"), [(2, 2), (0.5, 2), (0.7, 3), (1.3, 3), (0.4142, 3)]
)
def test_lengths_round_as_in_float32_without_recompiling(mode, factor, compilations):
    inputs = [random(1, 1, 1, 1), None, scales(2, factor)]
    model, _ = node_model("Resize", inputs, 13, constants=[2], mode=mode)
    feeds = [{"x0": random(1, 1, 3, width)} for width in (11, 13, *range(10, 200, 10))]
    assert_follows_sizes(model, feeds, share=1e-4, compilations=compilations)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
@pytest.mark.parametrize("antialias", [0, 1])
def test_sizes_fed_by_each_run(policy, antialias):
    model = parse(
        f"""g (float[1, 2, H, W] x, int64[2] sizes) => (float[1, 2, A, B] y) {{
            y = Resize<mode = "linear", axes = [2, 3], antialias = {antialias},
                keep_aspect_ratio_policy = "{policy}">(x, , , sizes)
        }}""",
        18,
    )
    feeds = [
        {"x": random(1, 2, 20 + n, 31 + 2 * n), "sizes": ints(5 + n, 17 + n)} for n in range(9)
    ]
    assert_follows_sizes(model, feeds, compilations=3)


def test_a_region_fed_by_each_run_needs_no_compilation(engine):
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    inputs = [random(6, 7), np.float32([0, 0, 1, 1]), None, ints(4, 5)]
    model, feeds = node_model("Resize", inputs, 13, constants=[3], mode="linear", **options)
    regions = np.float32([[0.1, 0.2, 0.7, 0.9], [-0.2, 0.5, 0.6, 1.3], [0.9, 0.8, 0.1, 0.3]])
    assert_follows_sizes(model, [feeds | {"x1": r} for r in regions], engine=engine, compilations=1)


def test_integers_are_rounded_and_saturate():
    x, inputs = np.uint8([[0, 0, 255, 255, 100, 7]]), [None, np.float32([1, 3])]
    (real,) = run_node("Resize", [x.astype(np.float32), *inputs], 13, mode="cubic")
    assert real.min() < -1 and real.max() > 256
    want = real.round().clip(0, 255).astype(np.uint8)
    assert_close(run_node("Resize", [x, *inputs], 13, mode="cubic"), [want])


@pytest.mark.parametrize("x", [ints(2**62 + 1, -3), np.array(["a", "b"], object)])
def test_nearest_only_moves_cells(x):
    assert_close(run_node("Resize", [x, None, None, ints(3)], 13), [x[[0, 0, 1]]])


def test_an_empty_batch():
    (y,) = run_node("Resize", [random(0, 2, 3, 4), None, None, ints(0, 2, 6, 6)], 13, mode="linear")
    assert y.shape == (0, 2, 6, 6)


@pytest.mark.parametrize(
    ("inputs", "attributes", "complaint"),
    [
        ([], {}, "exactly one of scales and sizes"),
        ([None, np.float32([1, 2]), ints(2, 6)], {}, "exactly one of scales and sizes"),
        ([None, np.float32([2])], {}, "scales has 1 entries; expected 2"),
        ([None, np.float32([1, 0])], {}, "positive"),
        ([None, None, ints(2, -1)], {}, "cannot resize"),
        ([None, None, ints(2, 2)], {"mode": "area"}, "mode is 'area'"),
    ],
)
def test_bad_nodes_are_refused(inputs, attributes, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node("Resize", [random(2, 3), *inputs], 13, **attributes)
