"""3x3 convolutions with fewer multiplications, by Winograd's minimal filtering.

The image is cut into patches of 4x4 (or 2x2) results. Each patch's input is transformed to 36 (or
16) numbers per channel; each of those goes through an ordinary product with transformed weights;
a last transform gives the results. That takes 4 (or 2.25) times fewer multiplications. Errors are
near 5e-6 of the largest result, and a NaN or infinity spreads over its whole patch.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onnx_plaidml.dtypes import FLOAT32, Array
from onnx_plaidml.engines.opencl import values as v
from onnx_plaidml.engines.opencl.kernel import SCRATCH_BYTES, Kernel, KernelBuilder
from onnx_plaidml.engines.opencl.schedules import product, spreading
from onnx_plaidml.engines.opencl.schedules.panels import constant_cells
from onnx_plaidml.engines.opencl.schedules.product import Product
from onnx_plaidml.engines.opencl.schedules.register_tile import row_reader
from onnx_plaidml.engines.opencl.schedules.winograd_transforms import TRANSFORMS, Transform
from onnx_plaidml.engines.opencl.stages import Reduction, Stage
from onnx_plaidml.engines.opencl.target import Target
from onnx_plaidml.engines.opencl.values import Buffer
from onnx_plaidml.engines.opencl.vectors import has_unit_stride, vectorise
from onnx_plaidml.tile import Aggregate, Index, Size, ceil_divide, integers, least
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.sizes import estimate, unravel

# Costs, in multiplications that a product does in the same time.
_COST_PER_TRANSFORMED_CELL = 12
_COST_PER_WEIGHT_FROM_MEMORY = 9
_ROW_PADDING = 16  # keeps neighbouring patches out of each other's cache sets
_PATCHES_PER_TILE = 6


@dataclass(frozen=True)
class Convolution:
    """A product whose rows end in (y, x) and whose data depends only on y + r and x + s."""

    problem: Product
    taps: tuple[Index, Index]
    channel: Index
    filters: Callable[[], Array]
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
        for form in (_forms(problem) if target.winograd else ())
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
    return [Convolution(problem, (r, s), channel, filters, transform) for transform in TRANSFORMS]


def schedule(conv: Convolution, target: Target) -> list[Kernel | Stage]:
    chunk = _patches_per_item(conv, target)
    return [_in_one_kernel(conv, chunk, target)] if chunk else in_three_steps(conv, target)


def in_three_steps(conv: Convolution, target: Target) -> list[Kernel | Stage]:
    """Two transforming kernels, and between them a product that reads each weight once."""
    inputs, sums = (Buffer(FLOAT32, conv.patches * conv.patch_size(w)) for w in conv.widths)
    kernels = []
    for name, emit, buffer in (("in", _transform_input, inputs), ("out", _transform_output, sums)):
        k = KernelBuilder()
        patch = k.parallel("patch", conv.patches)
        emit(k, conv, patch, buffer, patch, target)
        kernels.append(k.finish(f"winograd_{name}", conv.problem.stage.origins))
    return [kernels[0], products(conv, conv.patches, inputs, sums), kernels[1]]


def _patches_per_item(conv: Convolution, target: Target) -> int:
    """How many patches a work item takes through all three steps; 0 if that is slower."""
    patch_bytes = 4 * sum(map(conv.patch_size, conv.widths))
    weight_bytes = 4 * conv.points * math.prod(conv.widths)
    patches = estimate(conv.patches)
    tiles = min(SCRATCH_BYTES // patch_bytes, patches // (8 * target.cores)) // _PATCHES_PER_TILE
    if not target.is_cpu or not tiles:
        return 0
    if weight_bytes <= target.cache_bytes // 2:  # then staying in the nearest cache is what counts
        tiles = max(1, min(tiles, SCRATCH_BYTES // 4 // patch_bytes // _PATCHES_PER_TILE))
    return tiles * _PATCHES_PER_TILE


def _in_one_kernel(conv: Convolution, chunk: int, target: Target) -> Kernel:
    k = KernelBuilder()
    first, count = spreading.parallel_chunks(k, k.index("patches", conv.patches), chunk)
    inputs, sums = (k.private(FLOAT32, chunk * conv.patch_size(width)) for width in conv.widths)
    with k.loop("slot", chunk) as slot:  # a short last chunk repeats its last patch
        patch = k.let("patch", least(first + slot, conv.patches - 1), conv.patches)
        _transform_input(k, conv, patch, inputs, slot, target)
    problem = product.recognise(products(conv, chunk, inputs, sums))
    assert problem
    with k.serially():
        product.emit(k, problem, target)
    with k.loop("slot", count, chunk) as slot:
        _transform_output(k, conv, k.let("patch", first + slot, conv.patches), sums, slot, target)
    k.multiplications = products(conv, conv.patches, inputs, sums).multiplications
    return k.finish("winograd", conv.problem.stage.origins)


def products(conv: Convolution, patches: Size, inputs: Buffer, sums: Buffer) -> Stage:
    """Both buffers hold [patch, point, channel]."""
    channels, features = conv.widths
    point, patch = Index("point", conv.points), Index("patch", patches, is_axis=False)
    c, f = Index("c", channels), Index("f", features)
    contents = functools.partial(conv.transform.filters, conv.filters)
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


def _channel_runs(k: KernelBuilder, width: int, target: Target) -> Iterator[tuple[Size, int]]:
    return spreading.vector_runs(k, 0, width, width, target.lanes(FLOAT32, width))


def _transform_input(
    k: KernelBuilder, conv: Convolution, patch: Size, buffer: Buffer, slot: Size, target: Target
) -> None:
    """Transform the patch's columns into the buffer, and then its rows in place."""
    size, channels = conv.transform.inputs, conv.widths[0]
    outer, top, left = corner_of(k, conv, patch)
    y, x = conv.problem.rows[-2:]
    zero = v.literal(0, conv.problem.data.dtype)

    def address(row: Size, column: Size, channel: Size) -> Size:
        return slot * conv.patch_size(channels) + (row * size + column) * channels + channel

    with k.loop("column", size) as column:
        cells = []
        for row in range(size):
            at = outer | {y: top + row, x: left + column} | dict.fromkeys(conv.taps, 0)
            needed = [axis.extent + 1 - at[axis] for axis in (y, x)]  # an edge patch overhangs
            value = v.guarded(needed, v.substitute(conv.problem.data, at), zero)
            cells.append(row_reader(k, value, conv.channel))
        for channel, lanes in _channel_runs(k, channels, target):
            vectors = [v.cast(vectorise(c, conv.channel, channel, lanes), FLOAT32) for c in cells]
            for row, value in enumerate(conv.transform.input(vectors)):
                k.store(buffer, address(row, column, channel), value, lanes)
    with k.loop("row", size) as line:
        for channel, lanes in _channel_runs(k, channels, target):
            addresses = [address(line, n, channel) for n in range(size)]
            _in_place(k, buffer, addresses, lanes, conv.transform.input)


def _transform_output(
    k: KernelBuilder, conv: Convolution, patch: Size, buffer: Buffer, slot: Size, target: Target
) -> None:
    """Transform the patch's columns and rows in place, and finish the stage's cells from them."""
    size, outputs, features = conv.transform.inputs, conv.transform.outputs, conv.widths[1]
    outer, top, left = corner_of(k, conv, patch)
    y, x = conv.problem.rows[-2:]

    def address(row: Size, column: Size, feature: Size) -> Size:
        return slot * conv.patch_size(features) + (row * size + column) * features + feature

    with k.loop("column", size) as column:
        for feature, lanes in _channel_runs(k, features, target):
            addresses = [address(n, column, feature) for n in range(size)]
            _in_place(k, buffer, addresses, lanes, conv.transform.output)
    with k.loop("row", least(y.extent - top, outputs), outputs) as row:
        for feature, lanes in _channel_runs(k, features, target):
            addresses = [address(row, n, feature) for n in range(size)]
            _in_place(k, buffer, addresses, lanes, conv.transform.output)
        with k.loop("column", least(x.extent - left, outputs), outputs) as column:
            cell = {y: k.let("y", top + row, y.extent), x: k.let("x", left + column, x.extent)}
            stage = conv.problem.stage.finishing_at(outer | cell)
            for feature, lanes in _channel_runs(k, features, target):
                result = v.load(buffer, address(row, column, feature), lanes)
                spreading.finish_run(k, stage, result, conv.problem.column, feature, lanes)


def _in_place(
    k: KernelBuilder,
    buffer: Buffer,
    addresses: Sequence[Size],
    lanes: int,
    transform: Callable[[Sequence[v.Value]], Sequence[v.Value]],
) -> None:
    cells = [k.variable("cell", v.load(buffer, address, lanes)) for address in addresses]
    for address, value in zip(addresses, transform(cells), strict=False):
        k.store(buffer, address, value)
