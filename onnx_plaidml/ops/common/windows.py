"""The geometry of sliding windows, which convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.tolerating import tolerate
from onnx_plaidml.ops.registry.bounds import require_bounded
from onnx_plaidml.tile import Index, Shape, Size, Tensor

AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
_OVERHANG = "the window is larger than the padded input, and is cut to it"


@dataclass(frozen=True)
class Window:
    outputs: tuple[Index, ...]
    """Which window, along each spatial axis."""
    taps: tuple[Index, ...]
    """Which cell of the window."""
    positions: Shape
    """The input cell that an output and a tap select; out of range in the padding."""
    before: Shape
    after: Shape
    may_overhang: bool = False
    """Whether a window may reach past the padding."""


def per_axis(name: str, values: Sequence[int] | None, count: int, default: int) -> Sequence[int]:
    """An attribute with `count` entries, none below its default."""
    values = values or (default,) * count
    require(len(values) == count, f"{name} has {len(values)} entries; expected {count}")
    require(min(values, default=default) >= default, f"{name} must be at least {default}")
    require(max(values, default=0) < 2**31, f"{name} must be less than 2**31")
    return values


def require_kernel(x: Tensor, w: Tensor, kernel_shape: Sequence[int] | None) -> str:
    """Refuse weights without the spatial axes of `x`. Returns both shapes, for other complaints."""
    shapes = f"input {tile.describe(x.shape)} and weights {tile.describe(w.shape)}"
    require(x.rank == w.rank >= 3, f"{shapes} must have one rank, 3 or more")
    fits = tile.same_shape(kernel_shape or w.shape[2:], w.shape[2:])
    require(fits, "kernel_shape is not the weights'")
    return shapes


def slide(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    ceil_mode: int = 0,
    is_pooling: bool = False,
) -> Window:
    rank = len(sizes)
    require_one_of("auto_pad", auto_pad, AUTO_PADS)
    require(len(kernel) == rank, f"the kernel has {len(kernel)} axes but the input has {rank}")
    require(all(size >= 1 for size in kernel), "the kernel is empty")
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads if auto_pad in ("NOTSET", "") else None, 2 * rank, 0)
    before: list[Size] = list(pads[:rank])
    after: list[Size] = list(pads[rank:])
    counts, may_overhang = [], bool(ceil_mode)
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if auto_pad.startswith("SAME"):
            count = tile.ceil_divide(size, stride)
            needed = tile.greatest((count - 1) * stride + span - size, 0)
            before[axis] = (needed + (auto_pad == "SAME_LOWER")) // 2
            after[axis] = needed - before[axis]
        else:
            slack = size + before[axis] + after[axis] - span
            count = slack // stride + 1
            if ceil_mode:  # a last, partial window counts unless it starts in the padding
                starts = tile.ceil_divide(size + before[axis], stride)
                count = tile.least(tile.ceil_divide(slack, stride) + 1, starts)
            elif is_pooling and tolerate(-stride < slack < 0 < size, _OVERHANG):
                count, may_overhang = 1, True
            # Runtimes round a negative slack differently, unless it leaves exactly no window.
            fits = count >= (0 if size == 0 else 1) or tile.same(slack, -stride)
            require(fits, "the window is larger than the padded input")
        counts.append(count)
    padded = map(tile.total, zip(before, sizes, after, strict=True))
    require_bounded("the padded image", list(padded), FLOAT32)
    outputs, taps = tile.indexes("y", counts), tile.indexes("r", kernel)
    positions = tuple(
        outputs[axis] * strides[axis] + taps[axis] * dilations[axis] - before[axis]
        for axis in range(rank)
    )
    return Window(outputs, taps, positions, tuple(before), tuple(after), may_overhang)
