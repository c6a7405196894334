"""ConvTranspose, as ordinary convolutions whose results interleave.

Along one axis, input `i` and tap `k` reach output `i * stride + k * dilation`. Taps that are a
`period` apart reach outputs of one remainder modulo the stride: they form a phase. Each phase is
a convolution of stride 1, so no zero is stuffed into the input or the weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import INT64
from onnx_plaidml.errors import UnsupportedError
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.windows import AUTO_PADS, per_axis, require_kernel
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.registry.bounds import require_bounded
from onnx_plaidml.ops.standard.convolution import with_bias
from onnx_plaidml.tile import Index, Size, Tensor

_MOST_PRODUCTS = 64


@dataclass(frozen=True)
class _Phases:
    """Neighbouring phases with equally many taps, which can share one product."""

    first: int
    count: int
    taps: int


@dataclass(frozen=True)
class _Axis:
    """Step `q` of phase `p` is cell `q * stride + p * dilation` of the output before cropping."""

    kernel: int
    stride: int
    dilation: int
    start: Size
    """Where the cropped output begins."""
    length: Size

    @property
    def period(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def phases(self) -> list[_Phases]:
        taps, longer = divmod(self.kernel, self.period)
        runs = _Phases(0, longer, taps + 1), _Phases(longer, self.period - longer, taps)
        return [run for run in runs if run.count]

    @property
    def first_step(self) -> Size:
        overshoot = (self.period - 1) * self.dilation // self.stride
        return self.start // self.stride - overshoot

    @property
    def steps(self) -> Size:
        return tile.ceil_divide(self.start + self.length, self.stride) - self.first_step


@register("ConvTranspose", since=1, any_batch=True)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    shapes = require_kernel(x, w, kernel_shape)
    fits = group >= 1 and tile.same(x.shape[1], w.shape[0]) and not w.shape[0] % group
    require(fits, f"the channels of {shapes} do not fit {group} group(s)")
    kernel, rank = [int(size) for size in w.shape[2:]], x.rank - 2
    require(0 not in kernel, "the kernel is empty")
    require_one_of("auto_pad", auto_pad, AUTO_PADS)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    output_padding = per_axis("output_padding", output_padding, rank, 0)
    pads = per_axis("pads", pads if auto_pad in ("NOTSET", "") else None, 2 * rank, 0)
    if output_shape:  # some exporters include the batch and the channels
        wanted = output_shape[2:] if len(output_shape) == x.rank else output_shape
        output_shape = per_axis("output_shape", wanted, rank, 0)
    axes = []
    for n, size in enumerate(x.shape[2:]):
        whole = (size - 1) * strides[n] + (kernel[n] - 1) * dilations[n] + 1 + output_padding[n]
        start: Size = pads[n]
        length = whole - pads[n] - pads[rank + n]
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[n] if output_shape else size * strides[n]
            start = (tile.greatest(whole - length, 0) + (auto_pad != "SAME_UPPER")) // 2
        require(length >= 0, "the pads are larger than the output")
        axes.append(_Axis(kernel[n], strides[n], dilations[n], start, length))
    require_bounded("the uncropped image", [axis.steps * axis.stride for axis in axes], x.dtype)
    if math.prod(len(axis.phases) for axis in axes) > _MOST_PRODUCTS:
        raise UnsupportedError(f"strides along {rank} axes are not implemented")
    y = _all_phases(x, w, group, axes, ())
    for n, axis in enumerate(axes):
        y = _interleaved(y, 2 + n, axis)
    return with_bias(y, bias)


def _all_phases(
    x: Tensor, w: Tensor, groups: int, axes: Sequence[_Axis], chosen: Sequence[_Phases]
) -> Tensor:
    """The result as (batch, feature, step, phase, step, phase, ...)."""
    if len(chosen) == len(axes):
        return _convolved(x, w, groups, axes, chosen)
    runs = axes[len(chosen)].phases
    pieces = [_all_phases(x, w, groups, axes, (*chosen, run)) for run in runs]
    return tile.concat(pieces, 3 + 2 * len(chosen))


def _convolved(
    x: Tensor, w: Tensor, groups: int, axes: Sequence[_Axis], runs: Sequence[_Phases]
) -> Tensor:
    n, g = Index("n", x.shape[0]), Index("g", groups)
    c, f = Index("c", w.shape[0] // groups), Index("f", w.shape[1])
    phases = tile.indexes("p", (run.count for run in runs))
    taps = tile.indexes("r", (run.taps for run in runs))
    steps = tile.indexes("y", (axis.steps for axis in axes))
    in_kernel, in_image = [], []
    for axis, run, phase, tap, step in zip(axes, runs, phases, taps, steps, strict=True):
        back = run.taps - 1 - tap
        in_kernel.append(run.first + phase + back * axis.period)
        in_image.append(
            axis.first_step + step - back * (axis.period * axis.dilation // axis.stride)
        )
    # The phases become further features, in weights that fold when they are constant.
    channel = g * c.extent + c
    column = Index("j", tile.product(index.extent for index in (*phases, f)))
    weights = tile.view((g, *phases, f, c, *taps), w[channel, f, *in_kernel])
    weights = tile.reshape(weights, [index.extent for index in (g, column, c, *taps)])
    y = tile.sum_over(
        (n, g, column, *steps), x[n, channel, *in_image] * weights[g, column, c, *taps]
    )
    cell = (n, g, *phases, f, *steps)
    paired = [index for pair in zip(steps, phases, strict=True) for index in pair]
    y = tile.view((n, g, f, *paired), tile.reshape(y, [index.extent for index in cell])[cell])
    return tile.reshape(y, (n.extent, groups * f.extent, *y.shape[3:]))


def _interleaved(y: Tensor, at: int, axis: _Axis) -> Tensor:
    """Merge the step and phase axes at `at` into the cropped output axis."""
    y = tile.reshape(y, (*y.shape[:at], y.shape[at] * axis.period, *y.shape[at + 2 :]))
    start = axis.start - axis.first_step * axis.stride
    if axis.stride == 1 or axis.dilation == 1:
        return tile.narrow(y, at, start, axis.length)
    # Dilation shuffles the phases, and a factor that it shares with the stride leaves gaps.
    require_bounded("the table of phases", [axis.stride], INT64)
    phase_at = np.full(axis.stride, -1, INT64)
    numbers = np.arange(axis.period, dtype=INT64)
    phase_at[numbers * axis.dilation % axis.stride] = numbers
    cells = tile.iota(axis.length) + start
    remainders = tile.apply(tile.Function.REM, cells, axis.stride)
    phases = tile.take(tile.constant(phase_at, cells.dtype), remainders, 0)
    sources = (cells - phases * axis.dilation) / axis.stride * axis.period + phases
    return tile.where(tile.along(phases >= 0, at, y.rank), tile.take(y, sources, at), 0)
