"""How long each axis of a resized tensor is, and where its cells lie in the input.

Lengths and nearest cells depend on rounding. They follow float32 arithmetic, as in onnxruntime.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT64, DType
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.registry import Ratio
from onnx_plaidml.tile import Size, Tensor
from onnx_plaidml.tile.conditions import Scaled
from onnx_plaidml.tile.sizes import confirmed, derived, may_be_small

TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


@dataclass(frozen=True)
class Stretch:
    """One axis, resized from `size` to `length` at the scale `numerator / denominator`."""

    size: Size
    length: Size
    numerator: Size
    denominator: Size
    region: tuple[Tensor, Tensor] | None = None
    """Where a crop starts and ends, as shares of the axis. None is all of it."""

    @property
    def changes(self) -> bool:
        return self.region is not None or not tile.same(self.numerator, self.denominator)

    @property
    def may_stay(self) -> bool:
        """Whether data decides the scale, so that it is now and then 1."""
        return self.region is None and may_be_small(self.numerator - self.denominator)

    def scale(self, dtype: DType) -> Tensor:
        return tile.scalar(self.numerator, dtype) / tile.scalar(self.denominator, dtype)

    def coordinates(self, transform: str, dtype: DType) -> Tensor:
        """For each cell of the result, its place along the input's axis."""
        cells, scale = tile.iota(self.length, dtype), self.scale(dtype)
        last, several = self.size - 1, tile.scalar(self.length, dtype) > 1
        gaps = tile.greatest(self.length - 1, 1)
        if transform == "asymmetric":
            return cells / scale
        if transform == "tf_half_pixel_for_nn":
            return (cells + 0.5) / scale
        if transform == "align_corners":
            return cells * last / gaps
        if transform == "tf_crop_and_resize":
            start, end = (tile.cast(tile.scalar(e, dtype), dtype) for e in self.region or (0, 1))
            spread = start * last + cells * (end - start) * last / gaps
            return tile.where(several, spread, 0.5 * (start + end) * last)
        if transform == "half_pixel_symmetric":
            size = tile.scalar(self.size, dtype)
            offset = size / 2 * (1 - self.length / (scale * size))
            offset, cells, scale = (tile.cast(part, FLOAT64) for part in (offset, cells, scale))
            return tile.cast(offset + (cells + 0.5) / scale - 0.5, dtype)
        centres = (cells + 0.5) / scale - 0.5
        return tile.where(several, centres, 0) if transform == "pytorch_half_pixel" else centres


def by_scale(size: Size, scale: float) -> Stretch:
    """As in ONNX's shape inference, and unlike its text, a crop does not shorten the result."""
    require(0 < scale < 2**31, f"a scale is {scale}; expected a positive number below 2**31")
    simple = Fraction(scale).limit_denominator(1000)
    ratio = scale.as_integer_ratio()
    formula = size * simple.numerator // simple.denominator
    return Stretch(size, size if scale == 1 else confirmed(formula, Scaled(size, *ratio)), *ratio)


def by_ratio(size: Size, scale: Ratio) -> Stretch:
    ratio = scale.numerator, scale.denominator
    if tile.same(*ratio):
        return Stretch(size, size, 1, 1)
    return Stretch(size, derived(Scaled(size, *ratio)), *ratio)


def by_lengths(sizes: Sequence[Size], lengths: Sequence[Size], policy: str) -> list[Stretch]:
    pairs = list(zip(lengths, sizes, strict=True))
    complaint = f"cannot resize axes of {tile.describe(sizes)} to {tile.describe(lengths)}"
    require(all(length >= 0 and (size or not length) for length, size in pairs), complaint)
    if policy == "stretch":
        return [Stretch(size, length, length, size) for length, size in pairs]
    numerator, denominator = next((pair for pair in pairs if pair[1]), (1, 1))
    for length, size in pairs:
        excess = length * denominator - numerator * size
        if excess < 0 if policy == "not_larger" else excess > 0:
            numerator, denominator = length, size
    return [
        Stretch(size, _rounded_length(size, numerator, denominator), numerator, denominator)
        for size in sizes
    ]


def _rounded_length(size: Size, numerator: Size, denominator: Size) -> Size:
    formula = (2 * size * numerator + denominator) // (2 * denominator)
    return confirmed(formula, Scaled(size, numerator, denominator, 0.5))
