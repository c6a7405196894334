"""Rewrite a program of fixed sizes into the part of Tile that PlaidML 0.7 computes correctly.

What has no such form stays as it is: a `Scan`, and the statements that `needs_host` accepts.
docs/plaidml.md lists the defects that each rule avoids.
"""

from onnx_plaidml.engines.plaidml.legalise import (
    contractions,
    copies,
    functions,
    lookups,
    products,
    storage,
)
from onnx_plaidml.engines.plaidml.legalise.simplify import simplified
from onnx_plaidml.tile import Program
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.layout import choose_layouts

__all__ = ["legalise", "needs_host", "storage"]


def legalise(program: Program) -> Program:
    """An equal program, whose inputs and outputs have their `storage` types."""
    program = choose_layouts(storage.in_storage_types(program))
    # Lookups become contractions, and both become functions that may need expanding in turn.
    for rule in (lookups.expanded, contractions.expanded, functions.expanded):
        program = program.rewritten(rule)
    return simplified(program).rewritten(copies.expanded).rewritten(products.with_distinct_reads)


def needs_host(tensor: t.Tensor) -> bool:
    """Whether PlaidML cannot compute this statement of a legalised program."""
    if not all(storage.is_native(other.dtype) for other in (tensor, *tensor.operands)):
        return True
    if isinstance(tensor, t.Elementwise):
        return tensor.function not in functions.NATIVE
    return isinstance(tensor, t.TopK | t.Scatter)
