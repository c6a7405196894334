"""Resize and Upsample, one axis after another."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, Array, DType
from onnx_plaidml.ops.common import resampling
from onnx_plaidml.ops.common.checks import (
    axes_of,
    require,
    require_one_of,
    require_rank,
    require_shape,
)
from onnx_plaidml.ops.common.host_values import require_floats
from onnx_plaidml.ops.registry import Ratio, operator, register
from onnx_plaidml.ops.standard.resize_geometry import (
    TRANSFORMS,
    Stretch,
    by_lengths,
    by_ratio,
    by_scale,
)
from onnx_plaidml.tile import Shape, Tensor
from onnx_plaidml.tile.sizes import estimate

_TIE = 1e-6
"""A coordinate this near to halfway counts as halfway, as in onnxruntime."""

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: tile.floor(at) + _is_past(at, 0.5 + _TIE),
    "round_prefer_ceil": lambda at: tile.floor(at) + _is_past(at, 0.5 - _TIE),
    "floor": tile.floor,
    "ceil": tile.ceil,
}

_REPEATING = {("asymmetric", "floor"), ("tf_half_pixel_for_nn", "floor")} | {
    (transform, rounding)
    for transform in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}
"""The modes in which a whole scale repeats every cell equally."""


@register("Resize", since=11, values=["scales"], ratios=["scales"], sizes=["sizes"], any_size=True)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Array | None = None,
    sizes: Shape | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transform = coordinate_transformation_mode
    require_one_of("mode", mode, ("nearest", "linear", "cubic"))
    require_one_of("nearest_mode", nearest_mode, _ROUNDINGS)
    require_one_of("coordinate_transformation_mode", transform, TRANSFORMS)
    stretches = _stretches(x, axes, scales, sizes, keep_aspect_ratio_policy)
    if transform == "tf_crop_and_resize":
        stretches = _cropped(stretches, roi)
    shape = [stretches[a].length if a in stretches else size for a, size in enumerate(x.shape)]
    if not all(shape):
        return tile.zeros(shape, x.dtype)
    stretches = _in_working_order(stretches)
    if mode == "nearest":
        for axis, stretch in stretches.items():
            x = _nearest(x, axis, stretch, transform, nearest_mode)
    elif stretches:
        kind = resampling.LINEAR if mode == "linear" else resampling.cubic(cubic_coeff_a)
        x = _filtered(x, stretches, transform, kind, bool(antialias), bool(exclude_outside))
    for axis, stretch in stretches.items():
        if stretch.region:
            inside = resampling.is_inside(stretch.coordinates(transform, FLOAT32), stretch.size)
            outside = _narrowed(tile.constant(extrapolation_value, FLOAT32), x.dtype)
            x = tile.where(tile.along(inside, axis, x.rank), x, outside)
    return x


@register("Resize", since=10, values=["scales"], ratios=["scales"], any_size=True)
@register("Upsample", since=9, values=["scales"], ratios=["scales"], any_size=True)
def upsample(x: Tensor, scales: Array, *, mode: str = "nearest") -> Tensor:
    require_one_of("mode", mode, ("nearest", "linear", "bilinear"))
    if mode != "nearest":
        return resize(x, None, scales, mode="linear", coordinate_transformation_mode="asymmetric")
    # These versions leave rounding open. onnxruntime rounds up on an axis that shrinks.
    for axis, stretch in _in_working_order(_stretches(x, None, scales, None, "stretch")).items():
        rounding = "ceil" if stretch.numerator < stretch.denominator else "floor"
        x = _nearest(x, axis, stretch, "asymmetric", rounding)
    return x


@operator("Upsample", since=7, any_size=True)
def upsample_by_attribute(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return upsample(x, np.array(scales, FLOAT32), mode=mode)


@operator("Upsample", since=1, any_size=True)
def upsample_image(
    x: Tensor, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Tensor:
    require_rank("X", x, 4)
    return upsample_by_attribute(x, scales=(1, 1, height_scale, width_scale), mode=mode)


def _stretches(
    x: Tensor, axes: Sequence[int] | None, scales: Array | None, lengths: Shape | None, policy: str
) -> dict[int, Stretch]:
    require_one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    chosen = axes_of(axes or range(x.rank), x.rank)
    sizes = [x.shape[axis] for axis in chosen]
    scales = np.empty(0) if scales is None else scales
    require(bool(scales.size) != bool(lengths), "exactly one of scales and sizes must be given")
    name, count = ("sizes", len(lengths)) if lengths else ("scales", scales.size)
    require(count == len(chosen), f"{name} has {count} entries; expected {len(chosen)}")
    if lengths:
        return dict(zip(chosen, by_lengths(sizes, lengths, policy), strict=True))
    if isinstance(scales.flat[0], Ratio):
        ratios: list[Any] = list(scales.flat)
        return dict(zip(chosen, map(by_ratio, sizes, ratios), strict=True))
    require_floats("scales", scales)
    return dict(zip(chosen, map(by_scale, sizes, map(float, scales.flat)), strict=True))


def _cropped(stretches: dict[int, Stretch], roi: Tensor | None) -> dict[int, Stretch]:
    if roi is None or roi.size == 0:
        return stretches
    count = len(stretches)
    require_shape("roi", roi, [2 * count])
    cropped = dict(stretches)
    for n, (axis, stretch) in enumerate(stretches.items()):
        if not isinstance(roi, tile.Constant) or roi.array[n::count].tolist() != [0, 1]:
            region = (tile.view((), roi[n]), tile.view((), roi[count + n]))
            cropped[axis] = dataclasses.replace(stretch, region=region)
    return cropped


def _in_working_order(stretches: Mapping[int, Stretch]) -> dict[int, Stretch]:
    """The axes that change, ordered so that the costly inner ones meet a small tensor."""

    def order(axis: int) -> tuple[bool, int]:
        grows = estimate(stretches[axis].length) > estimate(stretches[axis].size)
        return grows, -axis if grows else axis

    def changes(axis: int) -> bool:
        return (axis >= 2 and stretches[axis].may_stay) or stretches[axis].changes

    return {axis: stretches[axis] for axis in sorted(stretches, key=order) if changes(axis)}


def _nearest(x: Tensor, axis: int, stretch: Stretch, transform: str, rounding: str) -> Tensor:
    times = estimate(stretch.numerator) // estimate(stretch.denominator)
    if (transform, rounding) in _REPEATING and stretch.numerator == stretch.denominator * times:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        cell = tile.indexes("i", x.shape)
        copies = tile.view((*cell[: axis + 1], tile.Index("r", times), *cell[axis + 1 :]), x[cell])
        return tile.reshape(copies, (*before, stretch.size * times, *after))
    positions = _ROUNDINGS[rounding](stretch.coordinates(transform, FLOAT32))
    if stretch.may_stay:
        positions = tile.where(_stays(stretch), tile.iota(stretch.length, FLOAT32), positions)
    return tile.take(x, resampling.cells_at(positions, stretch.size), axis)


def _stays(stretch: Stretch) -> Tensor:
    return tile.equal(tile.scalar(stretch.numerator - stretch.denominator, dtypes.INT64), 0)


def _is_past(at: Tensor, fraction: float) -> Tensor:
    return tile.cast(at - tile.floor(at) > fraction, at.dtype)


def _filtered(
    x: Tensor,
    stretches: Mapping[int, Stretch],
    transform: str,
    kind: resampling.Filter,
    antialias: bool,
    exclude_outside: bool,
) -> Tensor:
    y = resampling.as_interpolated(x)
    for axis, stretch in stretches.items():
        at, before = stretch.coordinates(transform, y.dtype), y
        if antialias and stretch.numerator < stretch.denominator:
            reach = tile.ceil_divide(kind.radius * stretch.denominator, stretch.numerator)
            scale = stretch.scale(y.dtype)
            y = resampling.antialiased(y, axis, at, kind, exclude_outside, scale, reach)
        else:
            y = resampling.interpolate(y, axis, at, kind, exclude_outside)
        if stretch.may_stay:  # a weight of 0 would turn an infinite neighbour into NaN
            unchanged = tile.take(before, tile.iota(stretch.length, dtypes.INT32), axis)
            y = tile.where(_stays(stretch), unchanged, y)
    return _narrowed(y, x.dtype)


def _narrowed(y: Tensor, dtype: DType) -> Tensor:
    return resampling.saturated(tile.rint(y) if dtypes.is_integer(dtype) else y, dtype)
