"""The geometry of sliding windows, which convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_plaidml import tile
from onnx_plaidml.ops.checks import require, require_one_of
from onnx_plaidml.tile import Index, Shape, Size

AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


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


def per_axis(name: str, values: Sequence[int] | None, count: int, default: int) -> Sequence[int]:
    """An attribute with `count` entries, none below its default."""
    values = values or (default,) * count
    require(len(values) == count, f"{name} has {len(values)} entries; expected {count}")
    require(min(values, default=default) >= default, f"{name} must be at least {default}")
    return values


def slide(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    ceil_mode: int = 0,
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
    counts = []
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
            # Runtimes round a negative slack differently, unless it leaves exactly no window.
            fits = count >= (0 if size == 0 else 1) or tile.same(slack, -stride)
            require(fits, "the window is larger than the padded input")
        counts.append(count)
    outputs, taps = tile.indexes("y", counts), tile.indexes("r", kernel)
    positions = tuple(
        outputs[axis] * strides[axis] + taps[axis] * dilations[axis] - before[axis]
        for axis in range(rank)
    )
    return Window(outputs, taps, positions, tuple(before), tuple(after))
