"""Winograd's method on a CPU: transforms with vectors along the channels."""

import math
from collections.abc import Callable, Iterator, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import SCRATCH_BYTES, Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.schedules.common import spreading
from onnx_plaidml.compiler.schedules.common.convolutions import Convolution, corner_of, products
from onnx_plaidml.compiler.schedules.common.products import recognise
from onnx_plaidml.compiler.schedules.common.vectors import vectorise
from onnx_plaidml.compiler.schedules.cpu import product
from onnx_plaidml.compiler.schedules.cpu.register_tile import row_reader
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.tile import Size, least
from onnx_plaidml.tile.sizes import estimate

_PATCHES_PER_TILE = 6


def schedule(conv: Convolution, target: Target) -> list[Kernel | Stage]:
    chunk = _patches_per_item(conv, target)
    return [_in_one_kernel(conv, chunk, target)] if chunk else _in_three_steps(conv, target)


def _in_three_steps(conv: Convolution, target: Target) -> list[Kernel | Stage]:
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
    if not tiles:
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
    problem = recognise(products(conv, chunk, inputs, sums))
    assert problem
    with k.serially():
        product.emit(k, problem, target)
    with k.loop("slot", count, chunk) as slot:
        _transform_output(k, conv, k.let("patch", first + slot, conv.patches), sums, slot, target)
    k.multiplications = products(conv, conv.patches, inputs, sums).multiplications
    return k.finish("winograd", conv.problem.stage.origins)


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
