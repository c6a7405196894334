"""3x3 convolutions with fewer multiplications, by Winograd's minimal filtering.

The image is cut into patches of 4x4 (or 2x2) results. Each patch's input is transformed to 36 (or
16) numbers per channel; each of those goes through an ordinary product with transformed weights;
a last transform gives the results. That takes 4 (or 2.25) times fewer multiplications. Errors are
near 5e-6 of the largest result, and a NaN or infinity spreads over its whole patch. So
it is not for filters that count or smooth, nor for results that `lower.exactness` finds.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import constant_cells
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.recipes import Recipe, Transformed, ask
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.common.products import Product
from onnx_plaidml.compiler.schedules.common.vectors import has_unit_stride
from onnx_plaidml.compiler.schedules.common.winograd_transforms import TRANSFORMS, Transform
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT32, Array
from onnx_plaidml.tile import Aggregate, Index, Size, ceil_divide, integers
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.sizes import estimate, unravel

# Costs, in multiplications that a product does in the same time.
_COST_PER_TRANSFORMED_CELL = 12
_COST_PER_WEIGHT_FROM_MEMORY = 9
_ROW_PADDING = 16  # keeps neighbouring patches out of each other's cache sets
_FINEST_FRACTION = 256
_SAMPLED_CHANNELS = 2


@dataclass(frozen=True)
class Convolution:
    """A product whose rows end in (y, x) and whose data depends only on y + r and x + s."""

    problem: Product
    taps: tuple[Index, Index]
    channel: Index
    filters: Recipe
    """As [r, s, channel, feature]."""
    transform: Transform

    @property
    def grid(self) -> list[Size]:
        """The extents of the rows' axes, counted in patches."""
        *outer, y, x = (axis.extent for axis in self.problem.rows)
        return [*outer, *(ceil_divide(size, self.transform.outputs) for size in (y, x))]

    @property
    def patches(self) -> Size:
        return integers.product(self.grid)

    @property
    def points(self) -> int:
        return self.transform.inputs**2

    @property
    def widths(self) -> tuple[int, int]:
        return int(self.channel.extent), int(self.problem.column.extent)

    def patch_size(self, width: int) -> int:
        return self.points * width + _ROW_PADDING

    def largest_buffer(self) -> int:
        """In bytes."""
        transformed = estimate(self.patches) * self.patch_size(max(self.widths))
        return 4 * max(transformed, self.points * math.prod(self.widths))

    def cost(self) -> float:
        patches, (channels, features) = estimate(self.patches), self.widths
        per_weight = math.hypot(patches, _COST_PER_WEIGHT_FROM_MEMORY)
        moving = patches * (channels + features) * _COST_PER_TRANSFORMED_CELL
        return self.points * (channels * features * per_weight + moving)


@dataclass(frozen=True)
class _Patch:
    side: int
    """Results along a side; 1 for no transform."""


def choose(problem: Product, target: Target) -> Convolution | None:
    """The product as a convolution, if it is one for which a transform pays.

    On a GPU only the tuner can tell.
    """
    forms = {
        _Patch(form.transform.outputs): form
        for form in (_forms(problem) if target.options.winograd else ())
        if form.largest_buffer() <= target.largest_buffer
    }
    if not forms:
        return None
    best = min(forms, key=lambda patch: forms[patch].cost())
    per_weight = math.hypot(estimate(problem.row_count), _COST_PER_WEIGHT_FROM_MEMORY)
    pays = (
        target.is_cpu and forms[best].cost() < 0.9 * 9 * math.prod(forms[best].widths) * per_weight
    )
    patches = [*forms, _Patch(1)]
    default = best if pays else _Patch(1)
    return forms.get(target.choose("winograd", default, patches.__contains__, patches.copy))


def _forms(problem: Product) -> list[Convolution]:
    if problem.batch or len(problem.rows) < 2 or len(problem.depth) != 3:
        return []
    if problem.reduction.is_sensitive:
        return []
    load = problem.data.inside if isinstance(problem.data, v.Guarded) else problem.data
    if not isinstance(load, v.Load) or problem.reduction.dtype != FLOAT32:
        return []
    r, s, channel = problem.depth
    filters = constant_cells(problem.weights, (r, s, channel, problem.column))
    sizes = [size for value in v.subvalues(problem.data) for size in value.sizes]
    slides = all(
        coefficient(size, tap) is not None and coefficient(size, tap) == coefficient(size, axis)
        for tap, axis in zip((r, s), problem.rows[-2:], strict=True)
        for size in sizes
    )
    if not (
        filters and slides and r.extent == s.extent == 3 and has_unit_stride(load.address, channel)
    ):
        return []
    if ask(filters, _has_designed_filter):
        return []
    return [Convolution(problem, (r, s), channel, filters, transform) for transform in TRANSFORMS]


def _has_designed_filter(filters: Array) -> bool:
    """Whether any feature's weights are simple fractions, or all of one size, and not all 0.

    Trained weights are neither, which their first channels show at little cost.
    """

    def are_designed(cells: Array) -> Array:
        sizes = np.abs(cells.astype(FLOAT32).reshape(-1, cells.shape[-1]))
        are_equal = ((sizes == sizes.max(0)) | (sizes == 0)).all(0)
        return are_equal | (sizes * _FINEST_FRACTION % 1 == 0).all(0)

    with np.errstate(all="ignore"):
        suspects = filters[..., are_designed(filters[:, :, :_SAMPLED_CHANNELS])]
        return bool(suspects.size and (are_designed(suspects) & suspects.any((0, 1, 2))).any())


def products(conv: Convolution, patches: Size, inputs: Buffer, sums: Buffer) -> Stage:
    """Both buffers hold [patch, point, channel]."""
    channels, features = conv.widths
    point, patch = Index("point", conv.points), Index("patch", patches, is_axis=False)
    c, f = Index("c", channels), Index("f", features)
    contents = Transformed(conv.filters, conv.transform.filter)
    weights = Buffer(FLOAT32, conv.points * channels * features, contents)
    factors = (
        v.load(inputs, patch * conv.patch_size(channels) + point * channels + c),
        v.load(weights, (point * channels + c) * features + f),
    )
    reduction = Reduction(Aggregate.SUM, (c,), factors)
    address = patch * conv.patch_size(features) + point * features + f
    origins = conv.problem.stage.origins
    stage = Stage(origins, (point, patch, f), sums, address, reduction.result, reduction)
    return stage.at({patch: 0} if patches == 1 else {})


def corner_of(
    k: KernelBuilder, conv: Convolution, patch: Size
) -> tuple[dict[Index, Size], Size, Size]:
    """A patch's position along the outer axes, and its first row and column."""
    cell = unravel(patch, conv.grid)
    *outer, y, x = (k.let("at", p, extent) for p, extent in zip(cell, conv.grid, strict=True))
    step = conv.transform.outputs
    return dict(zip(conv.problem.rows[:-2], outer, strict=True)), y * step, x * step
