"""Reading one axis of a tensor between its cells, by tables of positions and weights."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import INT32, DType
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.precision import as_real
from onnx_plaidml.tile import Aggregate, Size, Tensor


@dataclass(frozen=True)
class Filter:
    radius: int
    weight: Callable[[Tensor], Tensor]
    """The weight of a cell at a distance that is not negative."""


LINEAR = Filter(1, lambda distance: tile.maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys' cubic convolution, whose slope at distance 1 is `a`."""

    def weight(d: Tensor) -> Tensor:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return tile.where(d <= 1, near, tile.where(d < 2, far, 0))

    return Filter(2, weight)


def add_up(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def cells_at(positions: Tensor, size: Size) -> Tensor:
    """Whole-numbered floats as indexes into an axis. NaN becomes 0."""
    return tile.cast(tile.where(positions > 0, tile.minimum(positions, size - 1), 0), INT32)


def is_inside(positions: Tensor, size: Size) -> Tensor:
    return (positions >= 0) & (positions <= size - 1)


def taps_around(at: Tensor, kind: Filter) -> list[tuple[Tensor, Tensor]]:
    """The position and weight of each cell that a filter centred on `at` reaches."""
    taps = [tile.floor(at) + offset for offset in range(1 - kind.radius, 1 + kind.radius)]
    return [(tap, kind.weight(abs(tap - at))) for tap in taps]


def as_interpolated(x: Tensor) -> Tensor:
    is_number = dtypes.is_float(x.dtype) or dtypes.is_integer(x.dtype)
    require(is_number, f"{dtypes.name_of(x.dtype)} cannot be interpolated; use mode 'nearest'")
    return as_real(x)


def saturated(y: Tensor, dtype: DType) -> Tensor:
    """Floats as `dtype`. Integers do not wrap, since a cubic filter overshoots."""
    if dtypes.is_integer(dtype):
        # The largest integer of a wide type rounds up to a float that the type cannot hold.
        highest = np.nextafter(y.dtype.type(dtypes.highest(dtype) + 1), y.dtype.type(0))
        y = tile.clamp(y, dtypes.lowest(dtype), float(highest))
    return tile.demote(y, dtype)


def interpolate(x: Tensor, axis: int, at: Tensor, kind: Filter, exclude_outside: bool) -> Tensor:
    """`x` at the coordinates `at` along one axis, which continues with its edge cells."""
    size = x.shape[axis]
    taps = taps_around(at, kind)
    if exclude_outside:
        taps = [(tap, tile.where(is_inside(tap, size), weight, 0)) for tap, weight in taps]
        whole = add_up(weight for _, weight in taps)
        taps = [(tap, weight / whole) for tap, weight in taps]
    return add_up(
        tile.take(x, cells_at(tap, size), axis) * tile.along(weight, axis, x.rank)
        for tap, weight in taps
    )


def antialiased(
    x: Tensor,
    axis: int,
    at: Tensor,
    kind: Filter,
    exclude_outside: bool,
    scale: Tensor,
    reach: Size,
) -> Tensor:
    """Like `interpolate`, with the filter stretched by `1 / scale` to `reach` cells each way."""
    size, at = x.shape[axis], tile.along(at, 0, 2)
    taps = tile.floor(at) + (tile.iota(2 * reach, at.dtype) - (reach - 1))
    weights = kind.weight(abs(taps - at) * scale)
    if exclude_outside:
        weights = tile.where(is_inside(taps, size), weights, 0)
    weights = weights / tile.reduce(Aggregate.SUM, weights, [1])
    windows = tile.take(x, cells_at(taps, size), axis)
    weights = tile.reshape(weights, (*weights.shape, *[1] * (x.rank - axis - 1)))
    return tile.reduce(Aggregate.SUM, windows * weights, [axis + 1], keep_axes=False)
