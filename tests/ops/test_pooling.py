import numpy as np
import pytest

from onnx_plaidml import Error
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)


def random_pooling(seed):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 4)
    kernel = rng.integers(2, 4, rank)
    options = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, kernel + 1).tolist()}
    if seed % 4:
        options["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
        options["dilations"] = rng.integers(1, 3, rank).tolist()
        options["ceil_mode"] = int(rng.integers(2))
    else:
        options["auto_pad"] = ["SAME_UPPER", "SAME_LOWER", "VALID"][seed // 4 % 3]
    return random(2, 3, *rng.integers(5, 9, rank)), options


@pytest.mark.parametrize("seed", range(40))
def test_max_pool_and_its_indices_among_ties(seed):
    x, options = random_pooling(seed)
    x = x.round().astype(["float32", "int8"][seed % 5 == 0])
    assert_like_oracle("MaxPool", [x], 12, outputs=2, storage_order=seed % 3 % 2, **options)


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize("seed", range(30))
def test_average_pool(seed, count_include_pad):
    x, options = random_pooling(seed)
    assert_like_oracle("AveragePool", [x], 19, count_include_pad=count_include_pad, **options)


@pytest.mark.parametrize("seed", range(20))
def test_lp_pool(seed):
    x, options = random_pooling(seed)
    assert_like_oracle("LpPool", [x], 18, p=seed % 3 + 1, **options)


@pytest.mark.parametrize("name", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
@pytest.mark.parametrize("image", [(5,), (1, 1), (2, 3, 4)])
def test_global_pools(name, image):
    assert_like_oracle(name, [random(2, 3, *image)], 11)


def test_padding_never_wins_over_minus_infinity(engine):
    x = np.float32([[[-np.inf, -np.inf, 0, np.nan]]])
    y, offsets = run_node(
        "MaxPool", [x], 12, engine=engine, outputs=2, kernel_shape=[2], pads=[1, 1]
    )
    np.testing.assert_array_equal(y[0, 0], [-np.inf, -np.inf, 0, np.nan, np.nan])
    assert_close(offsets[0, 0], ints(0, 0, 2, 3, 3))


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
def test_an_image_one_cell_too_small_gives_an_empty_result(name):
    assert_like_oracle(name, [random(1, 1, 2)], 19, kernel_shape=[3])


def test_float16_averages_do_not_overflow():
    x = np.full((1, 1, 4, 4), 6e4, np.float16)
    assert_close(run_node("AveragePool", [x], 11, kernel_shape=[4, 4]), [x[..., :1, :1]])


@pytest.mark.parametrize(("name", "outputs"), [("MaxPool", 2), ("AveragePool", 1)])
def test_changing_sizes(engine, name, outputs):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    model, _ = node_model(name, [random(2, 3, 7, 7)], 19, outputs=outputs, **window)
    feeds = [{"x0": random(2, 3, h, w)} for h, w in [(7, 7), (8, 11), (13, 10), (20, 9)]]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize("side", [6, 7])
def test_unpooling_returns_the_maxima_to_their_places(side):
    x, window = random(2, 3, side, side), {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, offsets = run_node("MaxPool", [x], 12, outputs=2, **window)
    shape = [ints(*x.shape)] if side % 2 else []
    (z,) = run_node("MaxUnpool", [y, offsets, *shape], 11, **window)
    assert_close(z, np.where(np.isin(x, y), x, 0))


@pytest.mark.parametrize(
    ("name", "extra", "options", "complaint"),
    [
        ("MaxPool", [], {"kernel_shape": [2, 2]}, "kernel has 2 axes"),
        ("MaxPool", [], {"kernel_shape": [2], "strides": [0]}, "strides must be at least 1"),
        ("MaxPool", [], {"kernel_shape": [5]}, "window is larger"),
        ("LpPool", [], {"kernel_shape": [2], "p": 0}, "p is 0"),
        ("MaxUnpool", [ints(0, 3).reshape(1, 1, 2)], {"kernel_shape": [2]}, "outside the output"),
    ],
)
def test_bad_nodes_are_refused(name, extra, options, complaint):
    with pytest.raises(Error, match=complaint):
        run_node(name, [random(1, 1, 2), *extra], 18, **options)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("size, stride, dilation", [(9, 1, 1), (13, 2, 1), (3, 3, 1), (7, 1, 2)])
def test_wide_and_strided_windows_over_planes(op_type, size, stride, dilation, engine):
    window = {"kernel_shape": [size, size - 1], "pads": [size // 2, 1, 0, size // 2]}
    window |= {"strides": [stride] * 2, "dilations": [dilation] * 2, "ceil_mode": int(stride == 3)}
    assert_like_oracle(op_type, [random(2, 3, 21, 71)], 19, engine=engine, **window)
