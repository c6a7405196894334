"""Col2Im: adding overlapping blocks back into an image."""

from collections.abc import Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import require, require_rank
from onnx_plaidml.ops.common.windows import per_axis, slide
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Aggregate, Index, Shape, Tensor


@operator("Col2Im", since=18, sizes=["image", "block"])
def col2im(
    columns: Tensor,
    image: Shape,
    block: Shape,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require_rank("the input", columns, 3)
    window = slide(image, block, dilations=dilations, pads=pads, strides=strides)
    batch, depth, length = columns.shape
    counts = [index.extent for index in window.outputs]
    fits = tile.same(length, tile.product(counts)) and not depth % tile.product(block)
    expected = f"{tile.describe(counts)} blocks of {tile.describe(block)}"
    require(fits, f"the input {tile.describe(columns.shape)} does not hold {expected}")
    n, c = Index("n", batch), Index("c", depth // tile.product(block))
    blocks = tile.reshape(columns, (batch, c.extent, *block, *counts))
    for axis, dilation in enumerate(per_axis("dilations", dilations, len(image), 1), 2):
        blocks = _spread(blocks, axis, dilation)
    # Cell `step*stride + phase` gets tap `phase + back*stride` of the block `back` steps earlier.
    axes, taps, origins, padded = [], [], [], []
    for axis, stride in enumerate(per_axis("strides", strides, len(image), 1)):
        step = Index(f"y{axis}", tile.ceil_divide(window.before[axis] + image[axis], stride))
        phase = Index(f"p{axis}", stride)
        back = Index(f"r{axis}", tile.ceil_divide(blocks.shape[2 + axis], stride))
        axes += [step, phase]
        taps.append(phase + back * stride)
        origins.append(step - back)
        padded.append(step.extent * stride)
    aggregate = Aggregate.MAX if columns.dtype == dtypes.BOOL else Aggregate.SUM
    y = tile.contract(aggregate, (n, c, *axes), blocks[n, c, *taps, *origins])
    y = tile.reshape(y, (batch, c.extent, *padded))
    for axis, (start, size) in enumerate(zip(window.before, image, strict=True), 2):
        y = tile.narrow(y, axis, start, size)
    return y


def _spread(x: Tensor, axis: int, dilation: int) -> Tensor:
    """`x` with `dilation - 1` zeros after each cell of one axis."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    cell = tile.indexes("i", (*before, dilation, *after))
    spaced = tile.view(cell, tile.reshape(x, (*before, 1, *after))[cell], 0)
    return tile.reshape(spaced, (*before[:-1], before[-1] * dilation, *after))
