"""Turn a scalar expression into one that computes several neighbouring positions at once."""

from collections.abc import Callable

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.compiler.schedules.common.spacing import in_spaced_loads
from onnx_plaidml.tile import Aggregate, Index, Size, integers
from onnx_plaidml.tile.algebra import coefficient, recombined


def vectorise(value: Value, index: Index, start: Size, lanes: int, spaced: bool = False) -> Value:
    """`value` for `index` from `start` to `start + lanes - 1`. A scalar if it does not vary.

    Only with `spaced` may it have Spaced loads.
    """
    if lanes == 1:
        return v.substitute(value, {index: start})
    lane = Index("lane", lanes)
    each_lane = [integers.Substitution({lane: n}) for n in range(lanes)]

    def one_by_one(part: Value) -> Value:
        return v.Vector(tuple(v.substitute(part, one) for one in each_lane))

    return _across(v.substitute(value, {index: start + lane}), lane, lanes, one_by_one, spaced)


def is_contiguous(value: Value, index: Index, lanes: int, spaced: bool = False) -> bool:
    """Whether vectorising along `index` needs no loads lane by lane."""
    if lanes == 1:
        return True
    lane, start = (
        Index("lane", lanes),
        Index("vector", index.extent // lanes, is_axis=False) * lanes,
    )
    value = v.substitute(value, {index: start + lane})
    vector = _across(value, lane, lanes, lambda part: v.Vector((part,) * lanes), spaced)
    vectors = (part for part in v.subvalues(vector) if isinstance(part, v.Vector))
    return all(isinstance(part.parts[0], v.Literal) for part in vectors)


def _across(
    value: Value, lane: Index, lanes: int, one_by_one: Callable[[Value], Value], spaced: bool
) -> Value:
    """`value` for every `lane`. The parts that have no vector form go to `one_by_one`."""

    def rule(value: Value, visit: Callable[[Value], Value]) -> Value:
        if lane not in value.indexes:
            return value
        if isinstance(value, v.Load) and coefficient(value.address, lane) == 1:
            return v.load(value.buffer, value.address - lane, lanes)
        # A condition that changes only between whole vectors loses the lane when divided.
        sizes = [s // lanes if lane in integers.indexes_in(s) else s for s in value.sizes]
        uniform = not any(lane in integers.indexes_in(size) for size in sizes)
        if not value.sizes or (isinstance(value, v.Guarded) and uniform):
            return value.rebuilt([visit(part) for part in value.parts], sizes)
        return (spaced and in_spaced_loads(value, lane, lanes)) or one_by_one(value)

    return v.transform(value, rule)


def has_unit_stride(address: Size, index: Index) -> bool:
    return coefficient(recombined(address), index) == 1


def across_lanes(aggregate: Aggregate, vector: Value) -> Value:
    """The aggregate of all the lanes."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        low, high = (v.Lanes(vector, tuple(range(n, n + half))) for n in (0, half))
        vector = v.call(aggregate.function, low, high)
    return vector


def lane_of(vector: Value, number: int) -> Value:
    """A scalar stands for all its lanes."""
    return v.Lanes(vector, (number,)) if vector.lanes > 1 else vector
