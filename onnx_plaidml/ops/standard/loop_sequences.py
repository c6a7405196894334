"""Sequences around an inlined loop that are only the rows of a tensor."""

from onnx_plaidml import tile
from onnx_plaidml.dtypes import Array
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import axis_of, require
from onnx_plaidml.ops.common.host_values import require_one_type
from onnx_plaidml.ops.registry import Inlined
from onnx_plaidml.ops.registry.inlining import Site, form, inliner, is_one, stage
from onnx_plaidml.ops.standard.gathering import gather
from onnx_plaidml.tile import Tensor


@form(on_host=True)
def extended(sequence: list[Array], rows: Array) -> list[Array]:
    require(isinstance(sequence, list), "its first input is not a sequence")
    added = [rows[number, ...] for number in range(len(rows))]
    require_one_type([*sequence[:1], *added[:1]])
    return [*sequence, *added]


@inliner("ConcatFromSequence")
def inline_concatenation(node: Node, site: Site) -> list[Node] | None:
    """The sequence need not exist if it is only the rows of a loop."""
    where, source = site.source(node.inputs[0])
    if where is not site or not isinstance(source, Inlined) or source.form != extended.__name__:
        return None
    _, start = site.source(source.inputs[0])
    if not isinstance(start, Node) or start.operator != "SequenceEmpty":
        return None
    return [stage(node, joined_rows, source.inputs[1:], node.outputs, **node.attributes)]


@form()
def joined_rows(rows: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    require(rows.shape[0] > 0, "the sequence is empty")
    axis = axis_of(axis, rows.rank - (not new_axis))
    stack = tile.move_axis(rows, 0, axis)
    if new_axis:
        return stack
    shape = stack.shape
    return tile.reshape(stack, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


@inliner("SequenceAt")
def inline_lookup(node: Node, site: Site) -> list[Node] | None:
    if not site.is_nested or not (split := _into_rows(node.inputs[0], site)):
        return None
    inputs = split.inputs[0], node.inputs[1]
    return [stage(node, row_at, inputs, node.outputs, **split.attributes)]


@inliner("SequenceLength")
def inline_length(node: Node, site: Site) -> list[Node] | None:
    if not (split := _into_rows(node.inputs[0], site)):
        return None
    return [stage(node, row_count, split.inputs[:1], node.outputs, **split.attributes)]


def _into_rows(sequence: str, site: Site) -> Node | None:
    """The node that has cut a tensor into this sequence, one row a piece."""
    where, split = site.source(sequence)
    if not isinstance(split, Node) or split.operator != "SplitToSequence":
        return None
    whole, *lengths = filter(None, split.inputs)
    is_hidden = site.source(whole)[0] is not where.source(whole)[0]
    return None if is_hidden or not all(is_one(name, where, 0) for name in lengths) else split


@form()
def row_at(x: Tensor, position: Tensor, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    return gather(x, tile.reshape(position, [1] * keepdims), axis=axis)


@form(shapes=["x"])
def row_count(x: Tensor, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    return tile.size_tensor([x.shape[axis_of(axis, x.rank)]], ())
