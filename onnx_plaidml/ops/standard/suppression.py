"""Non-maximum suppression of overlapping boxes.

Boxes are held as five rows: the two low coordinates, the two high ones, and the area. Each pair of
image and class is a group, and groups with about as many candidates are judged together.
"""

from collections.abc import Iterator

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import INT64, Array
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.host_values import one_integer, one_real, require_data, require_floats
from onnx_plaidml.ops.registry import host_step

_BLOCK = 128
"""How many candidates of a group are judged together."""
_IS_LATER = np.triu(np.ones((_BLOCK, _BLOCK), bool), 1)
_MOST_PAIRS = 2**20
_FEW_PAIRS = 2**14
"""Up to here, NumPy's cost for each call matters more than that for each pair."""


@host_step("NonMaxSuppression", since=10, counted_axes=[0])
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    require_one_of("center_point_box", center_point_box, (0, 1))
    require(
        scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
        f"boxes are {list(boxes.shape)} and scores {list(scores.shape)}; "
        "expected [batch, count, 4] and [batch, classes, count]",
    )
    require_floats("boxes", boxes)
    require_floats("scores", scores)
    limit = 0 if max_per_class is None else one_integer("the box limit", max_per_class)
    most_overlap = 0.0 if iou_threshold is None else one_real("iou_threshold", iou_threshold)
    require_data(0 <= most_overlap <= 1, f"iou_threshold is {most_overlap}; expected 0 to 1")
    scores = scores.astype(dtypes.widened(scores.dtype), copy=False)
    if limit <= 0 or not scores.size:
        return np.empty((0, 3), INT64)
    if score_threshold is None:
        found = np.arange(scores.size)
    else:
        found = np.flatnonzero(scores > one_real("score_threshold", score_threshold))
    boxes = boxes.astype(dtypes.widened(boxes.dtype), copy=False).reshape(-1, 4)
    _, classes, count = scores.shape
    groups = found // count
    ends = np.searchsorted(groups, groups, "right") if len(found) <= _FEW_PAIRS else None
    if ends is not None and (later := ends - np.arange(1, len(found) + 1)).sum() <= _FEW_PAIRS:
        cells = found[np.lexsort((-scores.take(found), groups))]
        table = _as_rows(boxes.take(groups // classes * count + cells % count, 0), center_point_box)
        return _as_triples(cells[_few_survivors(table, later, most_overlap, limit)], scores.shape)
    selected = [found[:0]]
    for cells, is_real in _ranked_groups(found, scores.ravel(), count):
        numbers = cells // (classes * count) * count + cells % count
        kept = _survivors(boxes, numbers, is_real, center_point_box, most_overlap, limit)
        selected.append(cells[kept])
    cells = np.concatenate(selected)
    return _as_triples(cells[np.argsort(cells // count, kind="stable")], scores.shape)


def _as_triples(cells: Array, shape: tuple[int, ...]) -> Array:
    return np.array(np.unravel_index(cells, shape), INT64).T.copy()


def _few_survivors(boxes: Array, later: Array, most_overlap: float, limit: int) -> Array:
    """For all groups end to end, pair by pair. Each box has so many `later` ones in its group."""
    places = np.arange(len(later))
    rivals = places.repeat(later)
    victims = np.arange(len(rivals)) + (places + 1 + later - later.cumsum()).repeat(later)
    clashing = _overlap(boxes.take(rivals, 1), boxes.take(victims, 1)) > most_overlap
    alive = _settled(np.ones(len(later), bool), rivals[clashing], victims[clashing])
    if later.max(initial=0) >= limit:
        ends, before = places + later, alive.cumsum() - alive
        alive &= before - before[np.searchsorted(ends, ends)] < limit
    return alive


def _ranked_groups(found: Array, scores: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """Tables with a group's cells of `scores` in each row, best first, and which are no padding."""
    bounds = np.searchsorted(found, np.arange(0, scores.size + 1, count))
    starts, sizes = bounds[:-1], np.diff(bounds)
    waiting = np.flatnonzero(sizes)
    while waiting.size:
        width = int(sizes[waiting].max())
        # Padding all the rest is quicker than another pass, if they are few and short.
        is_alike = sizes[waiting] * 2 > (width if waiting.size * width**2 > 2**16 else 0)
        is_alike[np.flatnonzero(is_alike)[_MOST_PAIRS // (min(width, _BLOCK) * _BLOCK) :]] = False
        groups, waiting = waiting[is_alike], waiting[~is_alike]
        places = np.arange(width)
        is_real = places < sizes[groups, None]
        first = starts[groups, None]
        values = np.where(is_real, scores[found.take(first + places, mode="clip")], np.nan)
        yield found.take(first + _best_first(values), mode="clip"), is_real


def _best_first(scores: Array) -> Array:
    """The order along each row. Of equal scores the earlier is first, and NaN is last."""
    if scores.dtype != np.float32:
        return np.argsort(-scores, kind="stable")
    # A plain sort of keys that hold their positions is ten times as fast as a stable one.
    bits = (0 - scores).view(np.int32)
    keys = np.where(np.isnan(scores), 2**31 - 1, bits ^ (bits >> 31 & 2**31 - 1)).astype(INT64)
    return np.sort(keys << 32 | np.arange(scores.shape[1])) & 2**32 - 1


def _as_rows(boxes: Array, centred: int) -> Array:
    columns = np.ascontiguousarray(boxes.transpose(-1, *range(boxes.ndim - 1)))
    first, second = columns[:2], columns[2:]
    if centred:
        low, high, sides = first - second / 2, first + second / 2, second
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
        sides = high - low
    return np.concatenate([low, high, sides[:1] * sides[1:]])


def _survivors(
    boxes: Array, numbers: Array, is_real: Array, centred: int, most_overlap: float, limit: int
) -> Array:
    """In each row of boxes' numbers, the first `limit` that no survivor before them suppresses."""
    survives, counts = np.zeros(numbers.shape, bool), np.zeros(len(numbers), INT64)
    groups = np.arange(len(numbers))
    kept = np.empty((5, len(groups), 0), boxes.dtype)
    for start in range(0, numbers.shape[1], _BLOCK):
        span = groups, slice(start, start + _BLOCK)
        block, alive = _as_rows(boxes.take(numbers[span], axis=0), centred), is_real[span]
        for first in range(0, kept.shape[2], 4 * _BLOCK):
            rivals = kept[:, :, first : first + 4 * _BLOCK]
            alive.flat[_clashes(rivals, block, most_overlap)[1]] = False
        block[0, ~alive] = np.nan  # which touches nothing
        alive = _settled(alive, *_clashes(block, block, most_overlap))
        alive &= counts[groups, None] + alive.cumsum(1) <= limit
        survives[span] = alive
        counts[groups] += alive.sum(1)
        goes_on = (counts[groups] < limit) & is_real[
            groups, min(start + _BLOCK, numbers.shape[1]) - 1
        ]
        if start + _BLOCK >= numbers.shape[1] or not goes_on.any():
            break
        block[0, ~alive] = np.nan
        groups = groups[goes_on]
        kept = _packed(np.concatenate([kept[:, goes_on], block[:, goes_on]], 2))
    return survives


def _packed(boxes: Array) -> Array:
    """With as few as possible of the boxes that touch nothing."""
    is_void = np.isnan(boxes[0])
    order = np.argsort(is_void, kind="stable")[:, : boxes.shape[2] - is_void.sum(1).min()]
    return boxes.reshape(5, -1).take(order + np.arange(len(order))[:, None] * boxes.shape[2], 1)


def _settled(alive: Array, rivals: Array, victims: Array) -> Array:
    """Each pass settles at least one more box of every group, and usually nearly all."""
    fates = alive
    while rivals.size:
        before, fates = fates, alive.copy()
        fates.flat[victims[before.take(rivals)]] = False
        if np.array_equal(before, fates):
            break
    return fates


def _clashes(a: Array, b: Array, most_overlap: float) -> tuple[Array, Array]:
    """The flat positions of a box in `a` and one of its group in `b` that overlap too much.

    Within one table, only a box and a later one count.
    """
    # Few pairs touch at all, and comparisons find those far more cheaply than areas do.
    rows, columns = a[..., None], b[:, :, None]
    touching = rows[0] < columns[2]
    touching &= rows[1] < columns[3]
    touching &= rows[2] > columns[0]
    touching &= rows[3] > columns[1]
    if a is b:
        touching &= _IS_LATER[: a.shape[2], : a.shape[2]]
    pairs = np.flatnonzero(touching)
    in_a = pairs // b.shape[2]
    in_b = pairs + (in_a // a.shape[2] - in_a) * b.shape[2]
    a, b = a.reshape(5, -1).take(in_a, axis=1), b.reshape(5, -1).take(in_b, axis=1)
    clashing = _overlap(a, b) > most_overlap
    return in_a[clashing], in_b[clashing]


def _overlap(a: Array, b: Array) -> Array:
    """Intersection over union."""
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    return shared / (a[4] + b[4] - shared)
