"""A Slice inside a loop, whose bounds move from trip to trip while its shape stays."""

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT64
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import axes_of, require
from onnx_plaidml.ops.registry.inlining import Scope, Site, form, inliner, stage
from onnx_plaidml.ops.standard.slicing import span
from onnx_plaidml.tile import Shape, Size, Tensor

_ARITHMETIC = {"Add", "Sub", "Mul", "Neg", "Cast", "Concat", "Reshape", "Squeeze", "Unsqueeze"}


@inliner("Slice")
def inline_slice(node: Node, site: Site) -> list[Node] | None:
    """What the bounds take from outside the loop, such as a window's length, becomes sizes."""
    waiting = list(node.inputs[1:3])
    if not any(map(site.varies, waiting)):
        return None
    seen, steady = set(), []
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        where, source = site.source(name)
        if not site.varies(name):
            steady.append(name)
        elif where is site and isinstance(source, Node) and source.operator in _ARITHMETIC:
            waiting += filter(None, source.inputs)
    return [stage(node, moving_slice, [*(*node.inputs, "", "")[:5], *steady], node.outputs)]


@form(sizes=["axes", "steps", "steady"])
def moving_slice(
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Shape | None,
    steps: Shape | None,
    *steady: Shape,
    scope: Scope,
) -> Tensor:
    """The shape is guessed from two trials, and each trip checks that it was right."""
    trials = [zip(*(scope.supposing(b, n) for b in (starts, ends)), strict=True) for n in (1, 2)]
    count = int(starts.size)
    chosen = axes_of(axes or range(count), x.rank)
    ways = zip(chosen, map(int, steps or [1] * count), *trials, strict=True)
    for number, (axis, step, (start, end), other) in enumerate(ways):
        size = x.shape[axis]
        low, high = (tile.reshape(tile.narrow(b, 0, number, 1), ()) for b in (starts, ends))
        first, length = _span_in_a_run(size, low, high, step)
        if (start, end) == other:
            fixed, expected = span(size, start, end, step)
            x = tile.narrow(x, axis, fixed, expected, step)
            holds = tile.equal(first, fixed) & tile.equal(length, expected)
        else:
            expected = tile.ceil_divide((end - start) * (1 if step > 0 else -1), abs(step))
            keeps_shape = tile.same(end - start, other[1] - other[0]) and 0 < expected <= size
            require(keeps_shape, "its shape changes between trips")
            x = tile.take(x, first + tile.iota(expected) * step, axis)
            holds = tile.equal(length, expected)
        x = tile.assumed(x, holds, "its shape changes between trips")
    return x


def _span_in_a_run(size: Size, start: Tensor, end: Tensor, step: int) -> tuple[Tensor, Tensor]:
    start, end = (tile.cast(bound, INT64) for bound in (start, end))
    start, end = (tile.where(bound < 0, bound + size, bound) for bound in (start, end))
    if step > 0:
        start = tile.clamp(start, 0, size)
        distance = tile.clamp(end, 0, size) - start
    else:
        start = tile.clamp(start, 0, size - 1)
        distance = start - tile.clamp(end, -1, size - 1)
    distance = tile.maximum(distance, 0)
    return start, distance if abs(step) == 1 else (distance + (abs(step) - 1)) / abs(step)
