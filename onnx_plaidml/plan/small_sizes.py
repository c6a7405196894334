"""Where a size may stay an expression while it is 0 or 1.

A count that data decides is often 0 or 1, and a segment may see several such counts at once.
A compilation for each combination would never end, so one program serves them all. That is right
only for lowerings that use `size == 1` and `size == 0` as shortcuts, or fail without them.
An operator says so with the trait `any_size` or `any_batch`.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping

from onnx_plaidml import ops
from onnx_plaidml.errors import UnsupportedError
from onnx_plaidml.graph import Node
from onnx_plaidml.tile import Program, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import SMALLEST_SYMBOLIC, Poly, evaluate
from onnx_plaidml.tile.sizes import Dimensions


@contextlib.contextmanager
def sizes_for(node: Node, inputs: Iterable[t.Tensor], dimensions: Dimensions) -> Iterator[None]:
    """Sizes 0 and 1 are plain ints again while an operator that needs that is lowered."""
    allowed = dimensions.allows_small
    if allowed:
        shapes = [tensor.shape for tensor in inputs]
        implementation = ops.resolve(node)
        if ops.for_node(implementation.any_size, node):
            shapes = []
        elif implementation.any_batch:
            shapes[0] = shapes[0][1:]
        else:
            dimensions.allows_small = False
        if any(isinstance(n, Poly) and n < SMALLEST_SYMBOLIC for shape in shapes for n in shape):
            raise UnsupportedError("it must know which of its sizes are 0 or 1")
    try:
        yield
    finally:
        dimensions.allows_small = allowed


def require_cells_to_read(program: Program, dimensions: Dimensions) -> None:
    """Hold the program to the sizes at which no statement has work to do on an empty operand."""
    pairs = dict.fromkeys(pair for x in program.all_tensors for pair in _work_and_needs(x))
    for work, needed in pairs:
        always = isinstance(needed, int) or work == needed
        if not always and not dimensions.passes(functools.partial(_is_served, work, needed)):
            raise UnsupportedError("a statement reads an empty tensor")


def _work_and_needs(tensor: t.Tensor) -> list[tuple[Size, Size]]:
    match tensor:
        case t.Concat() | t.Elementwise() | t.Reshape() | t.Scan() | t.Outcome():
            return []
        case t.Scatter():
            return [(tensor.updates.size, operand.size) for operand in tensor.operands]
        case t.Contraction(reads=[read]) if _reads_whole_axes(read):
            return []  # with no terms, a reduction gives its identity
    return [(tensor.size, operand.size) for operand in tensor.operands]


def _reads_whole_axes(read: t.Read) -> bool:
    extents = tuple(index.extent for index in read.indexes)
    return read.positions == read.indexes and extents == read.tensor.shape


def _is_served(work: Size, needed: Size, sizes: Mapping[str, int]) -> bool:
    return not evaluate(work, sizes) or evaluate(needed, sizes) > 0
