"""Operators that add or remove cells at the ends of axes."""

from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import axes_of, require, require_one_of
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.registry.bounds import require_bounded
from onnx_plaidml.ops.standard.ranking import index_type
from onnx_plaidml.tile import Function, Shape, Size, Tensor


@operator("Pad", since=11, sizes=["pads", "axes"], any_size=True)
def pad(
    x: Tensor,
    pads: Shape,
    value: Tensor | None = None,
    axes: Shape | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    require_one_of("mode", mode, ("constant", "reflect", "edge", "wrap"))
    chosen = axes_of(range(x.rank) if axes is None else axes, x.rank)
    count = len(chosen)
    require(len(pads) == 2 * count, f"pads has {len(pads)} entries; expected {2 * count}")
    margins = dict(zip(chosen, zip(pads[:count], pads[count:], strict=True), strict=True))
    if mode == "constant":
        return _framed(x, margins, value)
    for axis, (before, after) in margins.items():
        x = _continued(x, axis, before, after, mode)
    return x


@operator("Pad", since=2, any_size=True)
def pad_by_attributes(
    x: Tensor, *, pads: Shape, mode: str = "constant", value: float = 0.0
) -> Tensor:
    is_held = dtypes.is_float(x.dtype) or (
        dtypes.is_arithmetic(x.dtype) and dtypes.lowest(x.dtype) <= value <= dtypes.highest(x.dtype)
    )
    require(is_held, f"value is {value}, which {dtypes.name_of(x.dtype)} cannot hold")
    return pad(x, pads, tile.constant(value, x.dtype), mode=mode)


@operator("Pad", since=1, any_size=True)
def pad_by_paddings(
    x: Tensor, *, paddings: Shape, mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad_by_attributes(x, pads=paddings, mode=mode, value=value)


@operator("CenterCropPad", since=18, sizes=["shape"])
def center_crop_pad(x: Tensor, shape: Shape, *, axes: Sequence[int] | None = None) -> Tensor:
    chosen = axes_of(axes or range(x.rank), x.rank)
    require(len(shape) == len(chosen), f"shape has {len(shape)} entries; expected {len(chosen)}")
    margins = {}
    for axis, size in zip(chosen, shape, strict=True):
        growth = size - x.shape[axis]
        before = growth // 2 if growth >= 0 else -(-growth // 2)
        margins[axis] = (before, growth - before)
    return _framed(x, margins)


def _framed(x: Tensor, margins: dict[int, tuple[Size, Size]], fill: Tensor | None = None) -> Tensor:
    """`x` amid `fill`, with a margin before and after each of some axes."""
    if fill is None or fill.size == 0:
        fill = tile.zeros((), x.dtype)
    require(fill.size == 1, f"constant_value has shape {tile.describe(fill.shape)}")
    ends = [_near(size, *margins.get(axis, (0, 0))) for axis, size in enumerate(x.shape)]
    cell = tile.indexes("i", map(tile.total, zip(x.shape, *zip(*ends, strict=True), strict=True)))
    return tile.view(cell, x[[i - before for i, (before, _) in zip(cell, ends, strict=True)]], fill)


def _near(size: Size, before: Size, after: Size) -> tuple[Size, Size]:
    """Margins for the same result, of which neither removes more than the whole axis."""
    if isinstance(before, int) and before < 0 and size + before < 0:
        return -size, after + before + size
    if isinstance(after, int) and after < 0 and size + after < 0:
        return before + after + size, -size
    return before, after


def _continued(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """One axis, cropped where a margin is negative and then continued from what remains."""
    size = x.shape[axis] + min(before, 0) + min(after, 0)
    require(size >= 0, f"the pads remove more than all of axis {axis}")
    x = tile.narrow(x, axis, -min(before, 0), size)
    before, after = max(before, 0), max(after, 0)
    if before + after == 0:
        return x
    require(size, f"axis {axis} is empty, so mode {mode!r} has no values")
    require_bounded("a padded axis", [before + size + after], x.dtype)
    positions = tile.iota(before + size + after) - before
    if mode == "wrap":
        positions = _remainder(_remainder(positions, size) + size, size)
    elif mode == "reflect":
        period = 2 * (size - 1)
        positions = _remainder(abs(positions), period)
        positions = tile.minimum(positions, period - positions)
    return tile.take(x, tile.cast(tile.clamp(positions, 0, size - 1), index_type(size)), axis)


def _remainder(positions: Tensor, period: Size) -> Tensor:
    return tile.apply(Function.REM, positions, period)
