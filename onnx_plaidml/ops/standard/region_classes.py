"""Boxes in classes by size, so that a large one does not set the work for all the others."""

from collections.abc import Callable, Sequence

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32, INT64
from onnx_plaidml.tile import Aggregate, Shape, Size, Tensor
from onnx_plaidml.tile.integers import SMALLEST_SYMBOLIC

_FEW_BOXES = 8
"""A fixed number below this is one class."""


def classes_of(needs: Sequence[Tensor]) -> Tensor:
    """For each class, largest first: its boxes, and the most that they need along each axis.

    `needs` are [box, bin, 1] tables for the two axes.
    """
    most = [_for_each_box(need) for need in needs]
    side, count = tile.maximum(*most), most[0].shape[0]
    members = [side >= 0]
    if not (isinstance(count, int) and count < _FEW_BOXES):
        # No box of the last class takes more than twice the mean work.
        usual = tile.sqrt(_over_boxes(Aggregate.SUM, side * side) * 2 / tile.greatest(count, 1))
        large = tile.sqrt(usual * _over_boxes(Aggregate.MAX, side))
        is_usual = side <= usual
        members = [~is_usual & (side > large), ~is_usual & (side <= large), is_usual]
    numbers = []
    for is_member in members:
        numbers.append(_over_boxes(Aggregate.SUM, tile.cast(is_member, INT64)))
        for need in most:
            # Raised to a size that needs no compilation of its own.
            top = _over_boxes(Aggregate.MAX, tile.where(is_member, need, 0))
            numbers.append(tile.cast(tile.maximum(top, SMALLEST_SYMBOLIC), INT64))
    return tile.concat(numbers, 0)


def by_classes(
    pool: Callable[[Tensor, Tensor, Shape], Tensor],
    rois: Tensor,
    images: Tensor,
    needs: Sequence[Tensor],
    classes: Shape,
) -> Tensor:
    """What `pool` gives for each class's boxes, images and room, in the order of `rois`."""
    if len(classes) == 3:
        return pool(rois, images, classes[1:])
    count = rois.shape[0]
    order = tile.top_k(tile.maximum(*map(_for_each_box, needs)), count)
    parts = []
    start: Size = 0
    for first in range(0, len(classes), 3):
        size, *room = classes[first : first + 3]
        chosen = tile.narrow(order, 0, start, count - start if first + 3 == len(classes) else size)
        parts.append(pool(tile.take(rois, chosen, 0), tile.take(images, chosen, 0), tuple(room)))
        start += size
    (box,) = tile.indexes("box", [count])
    places = tile.scatter(tile.zeros([count], INT64), [order[box]], tile.iota(count)[box])
    return tile.take(tile.concat(parts, 0), places, 0)


def _for_each_box(need: Tensor) -> Tensor:
    known = tile.cast(tile.where(need > 0, need, 0), FLOAT32)
    return tile.reduce(Aggregate.MAX, known, (1, 2), keep_axes=False)


def _over_boxes(aggregate: Aggregate, vector: Tensor) -> Tensor:
    return tile.reduce(aggregate, vector, [0])
