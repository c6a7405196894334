import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    parse,
    random,
    run_node,
)


@pytest.mark.parametrize("seed", range(30))
def test_reshape_matches_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    x = random(*rng.integers(1, 4, rng.integers(0, 10)))
    shape = np.append(rng.permutation(ints(*x.shape)), 1)
    shape[:-1][shape[:-1] == x.shape] = 0
    shape[rng.integers(len(shape))] = -1
    assert_like_oracle("Reshape", [x, shape], [5, 13, 14, 21][seed % 4], constants=[1][: seed % 2])


def test_pixel_shuffle(engine):
    model = parse(
        """g (float[N, 18, H, W] x) => (float[N, 2, A, B] y) {
            s = Shape(x) h = Gather(s, two) w = Gather(s, three)
            apart = Concat<axis = 0>(head, h, w) blocks = Reshape(x, apart)
            mixed = Transpose<perm = [0, 1, 4, 2, 5, 3]>(blocks)
            tall = Mul(h, three) together = Concat<axis = 0>(zeros, tall, rest)
            y = Reshape(mixed, together)
        }""",
        9,
        two=ints(2),
        three=ints(3),
        head=ints(0, -1, 3, 3),
        zeros=ints(0, 0),
        rest=ints(-1),
    )
    feeds = [{"x": random(n, 18, h, w)} for n, h, w in [(2, 4, 5), (3, 6, 7), (5, 9, 2), (2, 3, 3)]]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


def test_reshape_and_transpose_at_rank_nine(engine):
    model = parse(
        """g (float[24, 36] x) => (float[N] y) {
            a = Reshape(x, wide) b = Transpose<perm = [8, 1, 5, 0, 3, 7, 2, 6, 4]>(a)
            y = Reshape(b, flat)
        }""",
        wide=ints(2, 3, 2, 2, 1, 3, 2, -1, 2),
        flat=ints(-1),
    )
    assert_follows_sizes(model, [{"x": random(24, 36)}], engine=engine)


def test_allowzero_makes_an_empty_axis(engine):
    inputs = [random(0, 3, 4), ints(3, 4, 0)]
    assert_like_oracle("Reshape", inputs, 14, engine=engine, allowzero=1)
    with pytest.raises(ModelError, match="cannot reshape"):
        run_node("Reshape", inputs, 14, engine=engine)


def test_minus_one_beside_a_copied_empty_axis():
    (y,) = run_node("Reshape", [random(0, 3, 4), ints(0, -1, 2)], 13)
    assert y.shape == (0, 6, 2)


def test_minus_one_when_two_sizes_are_equal_only_at_times():
    model = parse(
        """g (float[N, 12] x, float[M] other) => (int64[1] y) {
            s = Shape(other) n = Sub(s, one) t = Concat<axis = 0>(n, rest) r = Reshape(x, t)
            y = Shape<start = 1, end = 2>(r)
        }""",
        one=ints(1),
        rest=ints(-1, 2),
    )
    pairs = [(4, 5), (6, 7), (9, 10), (4, 9), (7, 8)]
    assert_follows_sizes(model, [{"x": random(n, 12), "other": random(m)} for n, m in pairs])


def test_first_reshape_takes_an_attribute():
    x = random(2, 3, 4)
    assert_close(run_node("Reshape", [x], 1, shape=[0, -1]), [x.reshape(2, 12)])


@pytest.mark.parametrize("axis", range(-3, 4))
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 0, 4)])
def test_flatten(shape, axis):
    assert_like_oracle("Flatten", [random(*shape)], 13, axis=axis)


@pytest.mark.parametrize("operator", ["Squeeze", "Unsqueeze"])
@pytest.mark.parametrize("axes", [[0], [-1, 0], [3, 2], [-2]])
def test_axes_as_attribute_and_as_input(operator, axes):
    x = random(1, 3, 1, 1)
    assert_like_oracle(operator, [x], 11, axes=axes)
    assert_like_oracle(operator, [x, ints(*axes)], 13)


@pytest.mark.parametrize("opset", [1, 13])
def test_squeeze_without_axes_drops_every_one(opset):
    assert_like_oracle("Squeeze", [random(1, 3, 1, 2)], opset)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, object, ml_dtypes.float8_e5m2])
def test_transpose_moves_any_type(dtype):
    x = np.arange(24).reshape(2, 3, 4)
    x = (x.astype(str) if dtype is object else x).astype(dtype)
    assert_close(run_node("Transpose", [x], 21), [x.T])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("blocksize", [1, 2, 3])
def test_depth_to_space_and_back(mode, blocksize):
    x, options = random(2, 36, 3, 4), {"blocksize": blocksize, "mode": mode}
    assert_like_oracle("DepthToSpace", [x], 13, **options)
    assert_close(
        run_node("SpaceToDepth", run_node("DepthToSpace", [x], 28, **options), 28, **options), [x]
    )


def test_blocks_follow_changing_sizes(engine):
    model = parse("""g (float[N, 3, H, W] x) => (float[N, 3, H, W] y) {
        a = SpaceToDepth<blocksize = 2>(x) y = DepthToSpace<blocksize = 2, mode = "CRD">(a)
    }""")
    feeds = [{"x": random(2, 3, h, w)} for h, w in [(4, 6), (8, 10), (12, 4), (6, 6)]]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize(
    ("operator", "extra", "attributes", "complaint"),
    [
        ("Reshape", [ints(5, -1)], {}, r"cannot reshape \[2, 3, 4, 1\] to \[5, -1\]"),
        ("Reshape", [ints(-1, -1)], {}, "ambiguous"),
        ("Reshape", [ints(-2, -12)], {}, "cannot reshape"),
        ("Reshape", [ints(0, -1)], {"allowzero": 1}, "ambiguous"),
        ("Reshape", [ints(1, 1, 1, 24, 0)], {}, "no axis 4"),
        ("Flatten", [], {"axis": 5}, "out of range"),
        ("Squeeze", [ints(1)], {}, "do not have size 1"),
        ("Unsqueeze", [ints(0, -6)], {}, "twice"),
        ("Transpose", [], {"perm": [0, 1, 1, 2]}, "not an order"),
        ("DepthToSpace", [], {"blocksize": 2}, "do not fill"),
        ("SpaceToDepth", [], {"blocksize": 2}, "does not divide"),
    ],
)
def test_bad_nodes_are_refused(operator, extra, attributes, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node(operator, [random(2, 3, 4, 1), *extra], 17, **attributes)
