"""Operators that keep every cell, and change only the shape or the order of the axes."""

from collections.abc import Sequence

from onnx_plaidml import tile
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import axes_of, axis_of, require, require_one_of, require_rank
from onnx_plaidml.ops.common.tolerating import tolerate
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Shape, Size, Tensor
from onnx_plaidml.tile.sizes import agree


@operator("Identity", since=1, any_size=True)
def identity(x: Tensor) -> Tensor:
    return x


@operator("Reshape", since=5, sizes=["shape"], any_size=True)
def reshape(x: Tensor, shape: Shape, *, allowzero: int = 0) -> Tensor:
    complaint = f"cannot reshape {tile.describe(x.shape)} to {tile.describe(shape)}"
    require(all(size >= -1 for size in shape), complaint)
    # A size that is the input's own means the same whether or not it is 0.
    own = {axis for axis, size in enumerate(shape) if (size,) == x.shape[axis : axis + 1]}
    copied = {
        axis for axis, size in enumerate(shape) if not allowzero and (axis in own or not size)
    }
    last = max(copied, default=-1)
    require(last < x.rank, f"{complaint}: there is no axis {last} for the 0 to copy")
    target = [x.shape[axis] if axis in copied else size for axis, size in enumerate(shape)]
    if open_axes := [axis for axis, size in enumerate(target) if size < 0]:
        # Leaving the copied axes out gives the -1 a value even when one of them is empty.
        source = tuple(size for axis, size in enumerate(x.shape) if axis not in copied)
        given = [size for axis, size in enumerate(shape) if axis not in copied and size >= 0]
        require(len(open_axes) == 1 and all(given), f"{complaint}: the -1 is ambiguous")
        target[open_axes[0]] = _remaining(source, given)
        require(tile.same(tile.product(target), x.size), complaint)
    return tile.reshape(x, target)


@operator("Reshape", since=1, any_size=True)
def reshape_by_attribute(x: Tensor, *, shape: Shape = ()) -> Tensor:
    return reshape(x, shape)


def _remaining(source: Shape, given: Sequence[Size]) -> Size:
    """The size that, with the `given` ones, holds as many cells as `source`."""
    if tile.product(source) % tile.product(given) == 0:
        return tile.product(source) // tile.product(given)
    # Two formulas may be one size. Cancelling them keeps a quotient out of every later shape.
    factors, divisor = list(source), tile.product([])
    for size in given:
        twins = (f for f in factors if isinstance(f, type(size)) and agree(f, size))
        if (twin := size if size in factors else next(twins, None)) is not None:
            factors.remove(twin)
        else:
            divisor *= size
    return tile.product(factors) // divisor


@operator("Flatten", since=1, any_size=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return tile.reshape(x, (tile.product(x.shape[:axis]), tile.product(x.shape[axis:])))


def _names_its_axes(node: Node) -> bool:
    """A Squeeze that does not drops whichever axes have size 1."""
    return any(node.inputs[1:]) or bool(node.attributes.get("axes"))


@operator("Squeeze", since=13, sizes=["axes"], any_size=_names_its_axes)
def squeeze(x: Tensor, axes: Shape | None = None) -> Tensor:
    named = {axis_of(axis, x.rank) for axis in axes or range(x.rank)}
    tolerate(axes == (), "axes is empty, which counts as left out")
    tolerate(axes and len(named) < len(axes), "an axis is named twice")
    ones = {axis for axis in named if tile.same(x.shape[axis], 1)}
    dropped = named if axes else ones
    complaint = f"axes {sorted(dropped - ones)} of {tile.describe(x.shape)} do not have size 1"
    require(dropped <= ones, complaint)
    return tile.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Squeeze", since=1, any_size=_names_its_axes)
def squeeze_by_attribute(x: Tensor, *, axes: Shape | None = None) -> Tensor:
    return squeeze(x, axes or None)


@operator("Unsqueeze", since=13, sizes=["axes"], any_size=True)
def unsqueeze(x: Tensor, axes: Shape) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return tile.reshape(x, shape)


@operator("Unsqueeze", since=1, any_size=True)
def unsqueeze_by_attribute(x: Tensor, *, axes: Shape) -> Tensor:
    return unsqueeze(x, axes)


@operator("Transpose", since=1, any_size=True)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return tile.transpose(x, perm or range(x.rank)[::-1])


@operator("DepthToSpace", since=1)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    require(not depth % blocksize**2, f"the channels do not fill blocks of {blocksize}x{blocksize}")
    channels = depth // blocksize**2
    cell = tile.indexes("i", (batch, channels, height, blocksize, width, blocksize))
    n, c, y, row, z, column = cell
    within = row * blocksize + column
    channel = within * channels + c if mode == "DCR" else c * blocksize**2 + within
    blocks = tile.view(cell, x[n, channel, y, z])
    return tile.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth", since=1)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    fits = not height % blocksize and not width % blocksize
    require(fits, f"{tile.describe(x.shape)} does not divide into blocks of {blocksize}")
    image = (height // blocksize, width // blocksize)
    n, c, row, column, y, z = tile.indexes("i", (batch, channels, blocksize, blocksize, *image))
    depth = (row, column, c) if mode == "DCR" else (c, row, column)
    blocks = tile.view((n, *depth, y, z), x[n, c, y * blocksize + row, z * blocksize + column])
    return tile.reshape(blocks, (batch, channels * blocksize**2, *image))


def _require_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require_rank("the input", x, 4)
    require(blocksize >= 1, f"blocksize is {blocksize}; expected at least 1")
    require_one_of("mode", mode, ("DCR", "CRD"))
