"""Non-maximum suppression of overlapping boxes.

Boxes are held as five rows: the two low coordinates, the two high ones, and the area.
"""

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import INT64, Array
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.host_values import one_integer, one_real, require_data, require_floats
from onnx_plaidml.ops.registry import host_step

_BLOCK = 128
"""How many candidates are judged together."""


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
    eligible = np.full(scores.shape, limit > 0)
    if score_threshold is not None:
        eligible &= scores > one_real("score_threshold", score_threshold)
    table = _as_rows(boxes.astype(dtypes.widened(boxes.dtype), copy=False), center_point_box)
    selected = [np.empty((0, 3), INT64)]
    for batch, label in np.argwhere(eligible.any(axis=2)):
        order = np.flatnonzero(eligible[batch, label])
        order = order[np.argsort(-scores[batch, label, order], kind="stable")]
        kept = order[_survivors(table[:, batch].take(order, axis=1), most_overlap, limit)]
        selected.append(np.stack(np.broadcast_arrays(batch, label, kept), axis=1))
    return np.concatenate(selected, dtype=INT64)


def _as_rows(boxes: Array, centred: int) -> Array:
    first, second = np.split(np.moveaxis(boxes, 2, 0), 2)
    if centred:
        low, high, sides = first - second / 2, first + second / 2, second
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
        sides = high - low
    return np.stack([*low, *high, sides[0] * sides[1]])


def _survivors(boxes: Array, most_overlap: float, limit: int) -> Array:
    """The positions of the first `limit` boxes that no surviving box before them suppresses."""
    kept = np.empty(0, INT64)
    for start in range(0, boxes.shape[1], _BLOCK):
        block = boxes[:, start : start + _BLOCK]
        alive = np.ones(block.shape[1], bool)
        alive[_clashes(block, boxes.take(kept, axis=1), most_overlap)[0]] = False
        places = np.flatnonzero(alive)
        block = block.take(places, axis=1)
        rivals, victims = _clashes(block, block, most_overlap)
        rivals, victims = places[rivals[rivals < victims]], places[victims[rivals < victims]]
        # The pairs come in order of rival, so a rival's own fate is settled before it counts.
        fates = alive.tolist()
        for rival, victim in zip(rivals.tolist(), victims.tolist(), strict=True):
            if fates[rival]:
                fates[victim] = False
        kept = np.concatenate([kept, start + np.flatnonzero(fates)])
        if len(kept) >= limit:
            break
    return kept[:limit]


def _clashes(a: Array, b: Array, most_overlap: float) -> tuple[Array, Array]:
    """The pairs of a box in `a` and one in `b` whose intersection over union is too large."""
    # Few pairs touch at all, and comparisons find those far more cheaply than areas do.
    touching = a[0, :, None] < b[2]
    touching &= a[1, :, None] < b[3]
    touching &= a[2, :, None] > b[0]
    touching &= a[3, :, None] > b[1]
    in_a, in_b = np.divmod(np.flatnonzero(touching), b.shape[1])
    a, b = a.take(in_a, axis=1), b.take(in_b, axis=1)
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    clashing = shared / (a[4] + b[4] - shared) > most_overlap
    return in_a[clashing], in_b[clashing]
