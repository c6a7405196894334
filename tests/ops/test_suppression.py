import numpy as np
import pytest

from onnx_plaidml import Error
from tests.support import assert_close, assert_like_oracle, ints, random, run_node


@pytest.mark.parametrize("seed", range(36))
def test_suppression_matches_onnxruntime(seed):
    """Whole coordinates and coarse scores make ties, flat boxes and overlaps at the threshold."""
    rng = np.random.default_rng(seed)
    count, centred = [0, 1, 30, 700][seed % 4], seed // 4 % 2
    first, sides = rng.integers(0, 25, (2, count, 2)), rng.integers(-2, 9, (2, count, 2))
    boxes = np.concatenate([first, abs(sides) if centred else first + sides], 2).astype(np.float32)
    scores = rng.integers(-10, 10, (2, 3, count)).astype(np.float32)
    limit = ints([2**63 - 1, 5, 200][seed % 3])
    overlap = np.float32([rng.choice([0, 0.25, 0.5, 0.7, 1])])
    floor = np.float32([-3]) if seed % 5 else None
    inputs = [boxes, scores, limit, overlap, floor]
    assert_like_oracle("NonMaxSuppression", inputs, 10 + seed % 2, center_point_box=centred)


@pytest.mark.parametrize("limit", [None, ints(0), ints(-1)])
def test_without_a_positive_limit_nothing_is_selected(limit):
    got = run_node("NonMaxSuppression", [random(1, 4, 4), random(1, 1, 4), limit], 11)
    assert_close(got, [np.empty((0, 3), np.int64)])


@pytest.mark.parametrize(
    "count, overlap, complaint",
    [(3, [0.5], "expected"), (4, [1.5], "0 to 1"), (4, [0, 1], "one value")],
)
def test_misuse_is_refused(count, overlap, complaint):
    inputs = [random(1, 4, 4), random(1, 1, count), ints(2), np.float32(overlap)]
    with pytest.raises(Error, match=f"NonMaxSuppression.*{complaint}"):
        run_node("NonMaxSuppression", inputs, 11)


@pytest.mark.parametrize("limit", [3, 150, 10**6])
def test_classes_with_very_different_numbers_of_candidates(limit):
    rng = np.random.default_rng(limit)
    corners = rng.random((3, 900, 2), np.float32) * 300
    boxes = np.concatenate([corners, corners + 30], 2)
    scores = rng.random((3, 12, 900), np.float32) ** np.float32(2 ** np.arange(12))[:, None]
    inputs = [boxes, scores, ints(limit), np.float32([0.3]), np.float32([0.2])]
    assert_like_oracle("NonMaxSuppression", inputs, 11)


def test_a_long_chain_of_overlaps_keeps_every_other_box():
    boxes = np.float32([[[0, n, 1, n + 1.9] for n in range(300)]])
    scores = -np.arange(300, dtype=np.float32).reshape(1, 1, -1)
    (kept,) = run_node("NonMaxSuppression", [boxes, scores, ints(999), np.float32([0.2])], 11)
    assert kept[:, 2].tolist() == list(range(0, 300, 2))
