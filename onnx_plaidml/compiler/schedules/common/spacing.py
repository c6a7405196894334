"""Vectors of cells that are not side by side: with a short stride, reversed, or partly padding."""

import functools
import operator

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import INT32
from onnx_plaidml.tile import Index, Size, greatest, least
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.integers import substitute

_MOST_VECTORS = 4
"""That the cells of one vector may be spread over."""
_FAR = 2**20


def in_spaced_loads(value: Value, lane: Index, lanes: int) -> Value | None:
    """A load or a guarded value for every `lane`, if it has such a form."""
    if isinstance(value, v.Load):
        return _spaced(value, lane, lanes, None)
    if not isinstance(value, v.Guarded) or lane in value.outside.indexes:
        return None
    uniform, masks = [], []
    for condition in value.conditions:
        slope = coefficient(condition, lane)
        if not isinstance(slope, int) or abs(slope) > _MOST_VECTORS:
            return None
        if slope:
            masks.append(_mask(condition - slope * lane, slope, lanes))
        else:
            uniform.append(condition)
    if not masks:
        return None
    mask = functools.reduce(operator.and_, masks)
    replacements: dict[Value, Value] = {}
    for part in v.subvalues(value.inside):
        if part.sizes:
            # Any other read would be made even where no lane may make it.
            is_own = isinstance(part, v.Load) and coefficient(part.address, lane) not in (0, None)
            if not is_own or not (load := _spaced(part, lane, lanes, mask)):
                return None
            replacements[part] = load
    inside = v.select(mask, v.replace(value.inside, replacements), value.outside)
    return v.guarded(uniform, inside, value.outside)


def _spaced(load: Value, lane: Index, lanes: int, mask: Value | None) -> Value | None:
    assert isinstance(load, v.Load)
    if any(lane in lookup.indexes for lookup in v.lookups_in(load.address)):
        return None
    first, offsets = substitute(load.address, {lane: 0}), []
    for number in range(lanes):
        offset = substitute(load.address, {lane: number}) - first
        if not isinstance(offset, int) or abs(offset) >= _MOST_VECTORS * lanes:
            return None
        offsets.append(offset)
    if max(offsets) - min(offsets) >= _MOST_VECTORS * lanes:
        return None
    return v.Spaced(load.buffer, first, tuple(offsets), mask)


def _mask(first: Size, slope: int, lanes: int) -> Value:
    """Where `first + slope * lane` is not negative."""
    bounded = v.cast(v.Integer(least(greatest(first, -_FAR), _FAR)), INT32)
    return v.Vector(tuple(v.literal(-1 - slope * n, INT32) for n in range(lanes))) < bounded
