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

LARGEST, SMALLEST = 2**63 - 1, -(2**63)


@pytest.mark.parametrize("seed", range(60))
def test_slice_matches_onnxruntime_as_sizes_change(seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([1, 1, 2, 3, -1, -2, 2**31 - 1], 2)
    starts = rng.choice([*range(-7, 8), LARGEST, SMALLEST], 2)
    ends = np.where(steps > 0, LARGEST, SMALLEST) if seed % 3 else rng.integers(-7, 8, 2)
    inputs = [random(1, 1, 1), starts, ends, rng.permutation([-1, seed % 2]), steps]
    model, _ = node_model("Slice", inputs, [11, 13][seed % 2], constants=[1, 2, 3, 4])
    assert_follows_sizes(model, [{"x0": random(*rng.integers(0, 9, 3))} for _ in range(6)])


def test_a_backward_slice_to_the_largest_end_is_empty():
    (y,) = run_node("Slice", [random(5), ints(3), ints(LARGEST), ints(0), ints(-1)], 13)
    assert y.shape == (0,)


def test_first_slice_takes_attributes():
    assert_like_oracle("Slice", [random(4, 5)], 9, starts=[1, -3], ends=[1000, -1])


def test_slice_bounds_fed_by_each_run_need_no_compilation(engine):
    model, feeds = node_model("Slice", [random(40, 3), ints(2), ints(5)], 13)
    bounds = [(2, 5), (3, 9), (7, 30), (11, 14)]
    feeds = [feeds | {"x1": ints(start), "x2": ints(end)} for start, end in bounds]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("lengths", [(2,), (1, 0, 3), (0, 0)])
def test_concat(lengths, axis):
    pieces = [np.moveaxis(random(n, 2, 3, dtype=np.int64), 0, axis) for n in lengths]
    assert_like_oracle("Concat", pieces, 13, axis=axis)


def test_first_concat_joins_axis_one():
    a, b = random(2, 3), random(2, 1)
    assert_close(run_node("Concat", [a, b], 1), [np.hstack([a, b])])


@pytest.mark.parametrize("shape", [(0,), (1, 0, 1)])
def test_concat_ignores_the_other_sizes_of_an_empty_start(shape):
    x = random(2, 3, 4)
    assert_close(run_node("Concat", [random(*shape), x], 13, axis=1), [x])


def test_concat_of_only_empty_pieces_ignores_their_other_sizes(engine):
    assert_like_oracle("Concat", [random(0, 2, 3), random(0, 4, 5)], 13, axis=1, engine=engine)


def test_concat_follows_a_start_that_is_only_sometimes_empty():
    model, _ = node_model("Concat", [random(1, 1, 1), random(2, 3, 4)], 13, axis=1)
    starts = [(1, 0, 1), (2, 3, 4), (2, 5, 4), (7, 0, 9), (0, 0, 0), (2, 1, 4)]
    assert_follows_sizes(model, [{"x0": random(*s), "x1": random(2, 3, 4)} for s in starts])


def test_concat_invents_no_cells_for_an_empty_piece():
    """onnxruntime gives shape [2, 8] here, and leaves five of the columns unwritten."""
    with pytest.raises(ModelError, match="cannot be joined"):
        run_node("Concat", [random(2, 3), random(0, 5)], 13, axis=1)


@pytest.mark.parametrize(
    ("opset", "extra", "attributes"),
    [
        (2, [], {}),
        (11, [], {"split": [1, 0, 5]}),
        (13, [], {}),
        (13, [ints(3, 2, 1)], {}),
        (18, [ints(0, 2, 4)], {}),
        (18, [], {"num_outputs": 3}),
    ],
)
def test_split(opset, extra, attributes):
    assert_like_oracle("Split", [random(2, 6), *extra], opset, outputs=3, axis=1, **attributes)


def test_first_split_takes_lengths_of_the_input_type():
    x = random(5)
    assert_close(run_node("Split", [x, np.float32([2, 3])], 1, outputs=2), [x[:2], x[2:]])


def test_uneven_split_follows_sizes():
    model, _ = node_model("Split", [random(9)], 18, outputs=3, num_outputs=3)
    assert_follows_sizes(model, [{"x0": random(n)} for n in range(9, 30)], compilations=3)


@pytest.mark.parametrize("shape", [(), (1,), (4,), (2, 1, 1), (2, 3, 4), (0, 1, 5)])
def test_expand_broadcasts_both_ways(shape):
    assert_like_oracle("Expand", [random(3, 1), ints(*shape)], 13)


@pytest.mark.parametrize("repeats", [(1, 1, 1), (2, 3, 1), (1, 2, 3), (2, 0, 1)])
def test_tile(repeats):
    assert_like_oracle("Tile", [random(2, 1, 3), ints(*repeats)], 13)


def test_first_tile_repeats_one_axis():
    x = random(2, 3)
    assert_close(run_node("Tile", [x, np.float32(2), np.float32(1)], 1), [np.tile(x, (1, 2))])


def test_a_chain_of_views_follows_sizes(engine):
    model = parse(
        """g (float[N, M] x) => (float[A, B] y) {
            s = Shape<start = 1>(x) row = Slice(x, last, end, zero) wide = Tile(row, twice)
            back = Slice(wide, last, start, one, minus_two)
            t = Concat<axis = 0>(three, s) rows = Expand(back, t) y = Concat<axis = 0>(rows, x)
        }""",
        zero=ints(0),
        one=ints(1),
        three=ints(3),
        twice=ints(1, 2),
        last=ints(-1),
        minus_two=ints(-2),
        start=ints(SMALLEST),
        end=ints(LARGEST),
    )
    feeds = [{"x": random(n, m)} for n, m in [(2, 3), (4, 5), (7, 2), (3, 12)]]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize(
    ("operator", "extra", "options", "complaint"),
    [
        ("Slice", [ints(0), ints(1), ints(0), ints(0)], {}, "step is 0"),
        ("Slice", [ints(0, 0), ints(1)], {}, "one length"),
        ("Concat", [random(3, 4)], {"axis": 0}, "cannot be joined"),
        ("Split", [], {"outputs": 2, "axis": 1}, "cannot split"),
        ("Split", [ints(3, -1)], {"outputs": 2}, "cannot split"),
        ("Split", [ints(1, 1, 0)], {"outputs": 2}, "3 parts for 2 outputs"),
        ("Expand", [ints(2, 2)], {}, "do not broadcast"),
        ("Expand", [ints(-1, 2, 3)], {}, "negative"),
        ("Tile", [ints(2)], {}, "repeats has 1 entries"),
        ("Tile", [ints(-1, -1)], {}, "negative"),
    ],
)
def test_bad_nodes_are_refused(operator, extra, options, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node(operator, [random(2, 3), *extra], 13, **options)
