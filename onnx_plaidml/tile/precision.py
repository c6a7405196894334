"""What 16-bit floats mean: a result keeps its float32 digits and range until it must be rounded.

That is at a cast to anything but a wider float, at a comparison or a rounding, and at an output.
"""

import dataclasses
from collections.abc import Sequence

from onnx_plaidml.dtypes import FLOAT32, FLOAT64, widened
from onnx_plaidml.tile import build
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.functions import DISCONTINUOUS, Function
from onnx_plaidml.tile.program import Program, label


def is_narrow(tensor: t.Tensor) -> bool:
    return widened(tensor.dtype) != tensor.dtype


def function_of(tensor: t.Tensor) -> Function | None:
    return tensor.function if isinstance(tensor, t.Elementwise) else None


def only_moves(tensor: t.Tensor) -> bool:
    """Whether each cell is a copy of a cell of an operand."""
    if isinstance(tensor, t.Scatter):
        return tensor.aggregate is None
    return isinstance(tensor, t.View | t.Reshape | t.Concat | t.Gather)


def rounds_operands(tensor: t.Tensor) -> bool:
    if function_of(tensor) is Function.CAST:
        return tensor.dtype not in (FLOAT32, FLOAT64)
    return function_of(tensor) in DISCONTINUOUS or isinstance(tensor, t.TopK | t.Scan | t.Outcome)


def in_float32(program: Program) -> Program:
    """An equal program, whose 16-bit floats are only those that have been rounded."""
    if not any(map(is_narrow, program.tensors)):
        return program
    wide: dict[t.Tensor, t.Tensor] = {}
    exact: dict[t.Tensor, t.Tensor] = {}  # in their own type, which keeps the bits of a NaN
    for tensor in program.tensors:
        operands = tensor.operands
        moves_exact_cells = only_moves(tensor) and all(o in exact for o in operands)
        if not operands or moves_exact_cells or rounds_operands(tensor):
            rounded = [exact[o] if o in exact else build.cast(wide[o], o.dtype) for o in operands]
            exact[tensor] = label(tensor.with_operands(rounded), tensor.origin)
            result = build.cast(exact[tensor], widened(tensor.dtype))
        else:
            result = widened_statement(tensor, [wide[o] for o in operands])
        wide[tensor] = label(result, tensor.origin)
        if not is_narrow(tensor):
            exact[tensor] = result
    outputs = (
        exact[x] if x in exact else label(build.demote(wide[x], x.dtype), x.origin)
        for x in program.outputs
    )
    return Program(program.inputs, tuple(outputs))


def widened_statement(tensor: t.Tensor, operands: Sequence[t.Tensor]) -> t.Tensor:
    """A statement that does not round its operands, given those in float32."""
    dtype = widened(tensor.dtype)
    if function_of(tensor) in (Function.CAST, Function.DEMOTE):
        return build.cast(operands[0], dtype)
    return dataclasses.replace(tensor.with_operands(operands), dtype=dtype)
