import numpy as np
import pytest

from onnx_plaidml import Error, ModelError
from tests.support import (
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    node_model,
    random,
    run_node,
)


@pytest.mark.parametrize("constants", [[], [1]])
@pytest.mark.parametrize(
    "indices",
    [0, -1, [], [2], [3, 2, 1], [-1, -3], [1, 1], [-1, 0, 1], [[0, 1], [2, 3]], [3, 0, -2]],
)
def test_gather_matches_onnxruntime_as_sizes_change(indices, constants):
    inputs = [random(1, 1, 1), np.array(indices, np.int32)]
    model, feeds = node_model("Gather", inputs, 13, constants=constants, axis=-2)
    feeds = [feeds | {"x0": random(2, n, n + 1)} for n in (4, 6, 9, 5)]
    assert_follows_sizes(model, feeds, compilations=2)


@pytest.mark.parametrize("seed", range(20))
def test_gather_elements(seed):
    rng = np.random.default_rng(seed)
    x = random(*rng.integers(1, 5, rng.integers(1, 4)))
    axis = int(rng.integers(-x.ndim, x.ndim))
    shape = rng.integers(1, ints(*x.shape) + 1)
    shape[axis] = rng.integers(7)
    indices = rng.integers(-x.shape[axis], x.shape[axis], shape)
    assert_like_oracle("GatherElements", [x, indices], [11, 13][seed % 2], axis=axis)


@pytest.mark.parametrize("seed", range(20))
def test_gather_nd(seed):
    rng = np.random.default_rng(seed)
    x = random(*rng.integers(1, 5, rng.integers(1, 5)))
    batch = int(rng.integers(x.ndim))
    sizes = ints(*x.shape[batch : rng.integers(batch, x.ndim) + 1])
    shape = (*x.shape[:batch], *rng.integers(1, 4, seed % 3), len(sizes))
    assert_like_oracle("GatherND", [x, rng.integers(-sizes, sizes, shape)], 13, batch_dims=batch)


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_names_the_node(engine, operator):
    x = random(3, 4)
    assert_like_oracle(operator, [x, ints(-3, 2)[None]], 13, engine=engine)
    for index in (3, -4, 2**32, -(2**63)):
        with pytest.raises(Error, match=rf"'subject' \({operator}.*out of range"):
            run_node(operator, [x, ints(index, 0)[None]], 13, engine=engine)


@pytest.mark.parametrize("constants", [[], [1]])
@pytest.mark.parametrize("size", [0, 3])
def test_no_index_fits_beyond_the_axis(size, constants):
    with pytest.raises(Error, match="out of range"):
        run_node("Gather", [random(size, 2), ints(size)], 13, constants=constants)


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis):
    x = np.moveaxis(random(5, 3, 2), 0, time_axis)
    options = {"time_axis": time_axis, "batch_axis": 1 - time_axis}
    assert_like_oracle("ReverseSequence", [x, ints(5, 1, 3)], 10, **options)
    with pytest.raises(Error, match="length is out of range"):
        run_node("ReverseSequence", [x, ints(6, 1, 3)], 10, **options)


@pytest.mark.parametrize(
    ("operator", "indices", "attributes", "complaint"),
    [
        ("Gather", np.float32([0]), {}, "must be integers"),
        ("GatherElements", ints(0), {}, "do not fit"),
        ("GatherElements", ints(0, 0, 0, 0)[None], {}, "do not fit"),
        ("GatherND", ints(0, 0, 0), {}, "do not fit"),
        ("GatherND", ints(0)[None], {"batch_dims": 1}, "do not share"),
    ],
)
def test_bad_nodes_are_refused(operator, indices, attributes, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node(operator, [random(2, 3), indices], 13, **attributes)
