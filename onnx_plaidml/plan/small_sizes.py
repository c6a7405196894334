"""Where a size may stay an expression while it is 0 or 1.

A batch is often 1, a cache starts empty, and a segment may see several counts that data decides.
A compilation for each combination would never end, so one program serves them all. That is right
only for lowerings that use `size == 1` and `size == 0` as shortcuts, or fail without them.

Every built-in operator is such for 1. For 0, and from a plug-in, it takes the trait `any_size`.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onnx_plaidml import ops, tile
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.graph import Node
from onnx_plaidml.tile import Program, Shape, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import proves_nonnegative
from onnx_plaidml.tile.conditions import Guard
from onnx_plaidml.tile.integers import SMALLEST_SYMBOLIC, Poly
from onnx_plaidml.tile.sizes import Dimensions

_FAILURES = ModelError, UnsupportedError, ZeroDivisionError


def with_small_sizes(
    lower: Callable[[Sequence[Any]], list[Any]],
    node: Node,
    arguments: Sequence[Any],
    dimensions: Dimensions,
) -> list[Any]:
    """`lower(arguments)`. If that fails, as few sizes of 0 or 1 as possible become plain ints.

    Those are the sizes whose value decides the meaning, as in broadcasting.
    """
    if dimensions.smallest >= SMALLEST_SYMBOLIC:
        return lower(arguments)
    known = dimensions.condition_count
    try:
        return _attempt(lower, node, arguments, dimensions)
    except _FAILURES:
        sizes = dict.fromkeys(size for argument in arguments for size in _sizes_in(argument))
        small = [s for s in sizes if isinstance(s, Poly) and 0 <= dimensions.example(s) <= 1]
        if not small or node.subgraphs:  # what a subgraph has lowered cannot be taken back
            raise
    for size in small:
        dimensions.forget_since(known)
        with contextlib.suppress(*_FAILURES):
            return _attempt(lower, node, _fixed(arguments, [size]), dimensions)
    dimensions.forget_since(known)
    with _at_least(SMALLEST_SYMBOLIC, dimensions):
        return lower(_fixed(arguments, small))


def _attempt(
    lower: Callable[[Sequence[Any]], list[Any]],
    node: Node,
    arguments: Sequence[Any],
    dimensions: Dimensions,
) -> list[Any]:
    implementation = ops.resolve(node)
    if ops.for_node(implementation.any_size, node):
        return lower(arguments)
    caches = implementation.caches
    floor = 1 if implementation.is_built_in else SMALLEST_SYMBOLIC
    shapes = [
        argument.shape
        for position, argument in enumerate(arguments)
        if isinstance(argument, t.Tensor)
        and not (caches and implementation.input_parameter(position) in caches)
    ]
    if implementation.any_batch:
        shapes[0] = shapes[0][1:]
    if any(isinstance(size, Poly) and size < floor for shape in shapes for size in shape):
        raise UnsupportedError("it must know which of its sizes are 0 or 1")
    with _at_least(0 if implementation.any_batch or caches else floor, dimensions):
        return lower(arguments)


@contextlib.contextmanager
def _at_least(floor: int, dimensions: Dimensions) -> Iterator[None]:
    usual = dimensions.smallest
    dimensions.smallest = max(usual, floor)
    try:
        yield
    finally:
        dimensions.smallest = usual


def _sizes_in(argument: Any) -> Sequence[Size]:
    if isinstance(argument, t.Tensor):
        return argument.shape
    return argument if isinstance(argument, tuple) else ()


def _fixed(arguments: Sequence[Any], sizes: Sequence[Size]) -> list[Any]:
    """The arguments, with plain ints for these sizes. The program then relies on their values."""

    def fixed(argument: Any) -> Any:
        given = tuple(_sizes_in(argument))
        changed = tuple(int(size) if size in sizes else size for size in given)
        if changed == given:
            return argument
        return tile.reshape(argument, changed) if isinstance(argument, t.Tensor) else changed

    return list(map(fixed, arguments))


def may_be_empty(node: Node, name: str) -> bool:
    """Whether a node takes this input with a size that is an expression and 0."""
    implementation = ops.resolve(node)
    is_cache = name in implementation.inputs_among(node, implementation.caches)
    return is_cache or ops.for_node(implementation.any_size, node)


def require_cells_to_read(program: Program, dimensions: Dimensions) -> None:
    """Hold the program to the sizes at which no statement has work to do on an empty operand."""
    pairs = dict.fromkeys(pair for x in program.all_tensors for pair in _work_and_needs(x))
    for work, needed in pairs:
        cells = tile.product(size for size in work if not proves_nonnegative(size - 1))
        for size in needed:
            if isinstance(size, int) or size in work or proves_nonnegative(size - 1):
                continue
            lack = tile.least(size, 1) - tile.least(cells, 1)
            if isinstance(lack, Poly) and not dimensions.passes(Guard(lack, ">=", True)):
                raise UnsupportedError("a statement reads an empty tensor")


def _work_and_needs(tensor: t.Tensor) -> list[tuple[Shape, Shape]]:
    match tensor:
        case t.Concat() | t.Elementwise() | t.Reshape() | t.Scan() | t.Outcome():
            return []
        case t.View(read=t.Read(tensor=t.Input()), fill=t.Tensor()):
            return []  # every read is out of range
        case t.Scatter():
            return [(tensor.updates.shape, operand.shape) for operand in tensor.operands]
        case t.Contraction(reads=[read]) if read.is_whole:
            return []  # with no terms, a reduction gives its identity
    return [(tensor.shape, operand.shape) for operand in tensor.operands]
