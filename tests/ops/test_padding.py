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

MODES = ["constant", "reflect", "edge", "wrap"]


def cropped_then_padded(x, pads, mode):
    before, after = np.reshape(pads, (2, -1))
    kept = tuple(map(slice, np.maximum(-before, 0), x.shape + np.minimum(after, 0)))
    return np.pad(x[kept], np.maximum([before, after], 0).T, mode)


@pytest.mark.parametrize("mode", MODES)
def test_every_axis_can_grow_and_shrink(engine, mode):
    x, pads = random(3, 4, 5, 6), ints(1, 2, -1, 3, 2, -1, 2, -2)
    assert_like_oracle("Pad", [x, pads], 19, engine=engine, constants=[1], mode=mode)


@pytest.mark.parametrize("seed", range(60))
def test_pads_may_be_larger_than_the_axis(seed):
    rng, mode = np.random.default_rng(seed), MODES[seed % 4]
    x = random(
        *rng.integers(1, 5, rng.integers(1, 4)), dtype=[np.float32, np.int64, bool][seed % 3]
    )
    pads = rng.integers(np.tile(-((ints(*x.shape) - 1) // 2), 2), 11)
    assert_close(run_node("Pad", [x, pads], 19, mode=mode), [cropped_then_padded(x, pads, mode)])


@pytest.mark.parametrize("mode", MODES[:3])
def test_attribute_versions(mode):
    x, pads = random(2, 3, 4), [1, 0, 2, 0, 2, 1]
    assert_like_oracle("Pad", [x], 2, pads=pads, mode=mode, value=1.5)
    first = run_node("Pad", [x], 1, paddings=pads, mode=mode, value=1.5)
    assert_close(first, run_node("Pad", [x], 2, pads=pads, mode=mode, value=1.5))


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 0)])
@pytest.mark.parametrize("value", [ints(2**62 + 1), np.array(-7), None])
def test_value_and_axes(shape, value):
    inputs = [random(*shape, dtype=np.int64), ints(1, 2, 0, 1), value, np.int32([-1, 0])]
    assert_like_oracle("Pad", inputs, 18)


def test_strings_are_padded_with_empty_ones():
    got = run_node("Pad", [np.array(["a"], object), ints(1, 0)], 13)
    assert_close(got, [np.array(["", "a"], object)])


@pytest.mark.parametrize("mode", MODES)
def test_sizes_and_pads_change_without_compiling(mode):
    model, _ = node_model("Pad", [random(5, 6), ints(0, 0, 0, 0)], 19, mode=mode)
    cases = [(5, 6, 2), (7, 9, 3), (12, 8, 4), (6, 11, 2)]
    feeds = [{"x0": random(h, w), "x1": ints(p, -1, 1, p)} for h, w, p in cases]
    assert_follows_sizes(model, feeds, compilations=2)


def test_center_crop_pad_follows_sizes():
    model, _ = node_model(
        "CenterCropPad", [random(1, 1, 1), ints(7, 6)], 18, constants=[1], axes=[-1, 0]
    )
    feeds = [{"x0": random(h, 2, w)} for h in (3, 4, 6, 9, 10) for w in (2, 5, 8, 11)]
    assert_follows_sizes(model, feeds, compilations=8)


@pytest.mark.parametrize(
    ("shape", "pads", "mode", "complaint"),
    [
        ((2, 3), (1, 1), "constant", "pads has 2 entries; expected 4"),
        ((2,), (-2, -1), "constant", "negative"),
        ((2,), (-3, 4), "edge", "more than all"),
        ((0,), (1, 1), "reflect", "empty"),
        ((2,), (1, 1), "mirror", "mode is 'mirror'"),
    ],
)
def test_bad_nodes_are_refused(shape, pads, mode, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node("Pad", [random(*shape), ints(*pads)], 19, mode=mode)
