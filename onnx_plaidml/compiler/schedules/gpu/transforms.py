"""Winograd's transforms on a GPU: a work item holds one channel of one patch in registers."""

import itertools
from collections.abc import Callable, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import Kernel, KernelBuilder
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.schedules.common.convolutions import Convolution, corner_of, products
from onnx_plaidml.compiler.schedules.common.spreading import finish_run
from onnx_plaidml.compiler.schedules.gpu.access import below
from onnx_plaidml.dtypes import FLOAT32


def schedule(conv: Convolution) -> list[Kernel | Stage]:
    inputs, sums = (Buffer(FLOAT32, conv.patches * conv.patch_size(w)) for w in conv.widths)
    middle = products(conv, conv.patches, inputs, sums)
    return [_transform_input(conv, inputs), middle, _transform_output(conv, sums)]


def _transform_input(conv: Convolution, buffer: Buffer) -> Kernel:
    k, channels, (y, x) = KernelBuilder(), conv.widths[0], conv.problem.rows[-2:]
    patch, channel = k.parallel("patch", conv.patches), k.parallel("channel", channels)
    outer, top, left = corner_of(k, conv, patch)
    fixed = outer | {conv.channel: channel} | dict.fromkeys(conv.taps, 0)
    zero = v.literal(0, conv.problem.data.dtype)

    def cell(row: int, column: int) -> Value:
        at = fixed | {y: top + row, x: left + column}
        needed = [axis.extent + 1 - at[axis] for axis in (y, x)]  # an edge patch overhangs
        return v.cast(v.guarded(needed, v.substitute(conv.problem.data, at), zero), FLOAT32)

    for point, value in enumerate(_both_ways(conv.transform.input, cell, conv.transform.inputs)):
        k.store(buffer, patch * conv.patch_size(channels) + point * channels + channel, value)
    return k.finish("winograd_in", conv.problem.stage.origins)


def _transform_output(conv: Convolution, buffer: Buffer) -> Kernel:
    k, features, (y, x) = KernelBuilder(), conv.widths[1], conv.problem.rows[-2:]
    patch, feature = k.parallel("patch", conv.patches), k.parallel("feature", features)
    outer, top, left = corner_of(k, conv, patch)
    size = conv.transform.inputs

    def cell(row: int, column: int) -> Value:
        point = row * size + column
        return v.load(buffer, patch * conv.patch_size(features) + point * features + feature)

    results = [k.variable("cell", value) for value in _both_ways(conv.transform.output, cell, size)]
    offsets = itertools.product(range(conv.transform.outputs), repeat=2)
    for (row, column), result in zip(offsets, results, strict=True):
        with k.when((*below(top + row, y.extent), *below(left + column, x.extent))):
            at = {y: k.let("y", top + row, y.extent), x: k.let("x", left + column, x.extent)}
            stage = conv.problem.stage.finishing_at(outer | at)
            finish_run(k, stage, result, conv.problem.column, feature, 1)
    return k.finish("winograd_out", conv.problem.stage.origins)


def _both_ways(
    transform: Callable[[Sequence[Value]], Sequence[Value]],
    cell: Callable[[int, int], Value],
    size: int,
) -> list[Value]:
    """A square's columns transformed, and then its rows; in row-major order."""
    columns = [transform([cell(row, column) for row in range(size)]) for column in range(size)]
    return [value for row in zip(*columns, strict=True) for value in transform(row)]
