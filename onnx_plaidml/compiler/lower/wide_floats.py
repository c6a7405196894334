"""Keep a 16-bit network's weights and intermediate tensors in float32, on a CPU.

A CPU computes in float32 anyway, and would convert each cell every time a product reads it.
"""

import dataclasses

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32, widened
from onnx_plaidml.tile import Function, Program
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.functions import DISCONTINUOUS
from onnx_plaidml.tile.program import label


def widen_floats(program: Program) -> Program:
    """Inputs and outputs keep their types, and a cast still rounds."""
    products = (x for x in program.tensors if isinstance(x, t.Contraction) and len(x.reads) > 1)
    if not any(map(_is_narrow, products)):
        return program
    wide: dict[t.Tensor, t.Tensor] = {}
    for tensor in program.tensors:
        wide[tensor] = label(_widened(tensor, wide), tensor.origin)
    outputs = (label(tile.cast(wide[x], x.dtype), x.origin) for x in program.outputs)
    return Program(program.inputs, tuple(outputs))


def _is_narrow(tensor: t.Tensor) -> bool:
    return widened(tensor.dtype) != tensor.dtype


def _widened(tensor: t.Tensor, wide: dict[t.Tensor, t.Tensor]) -> t.Tensor:
    if isinstance(tensor, t.Constant):
        return tile.constant(tensor.array, FLOAT32) if _is_narrow(tensor) else tensor
    operands = [wide[operand] for operand in tensor.operands]
    function = tensor.function if isinstance(tensor, t.Elementwise) else None
    if function is Function.CAST and widened(tensor.operands[0].dtype) == tensor.dtype:
        return operands[0]
    if function in DISCONTINUOUS or isinstance(tensor, t.Input | t.Scan):
        narrow = [
            tile.cast(new, old.dtype) for new, old in zip(operands, tensor.operands, strict=True)
        ]
        return tile.cast(tensor.with_operands(narrow), widened(tensor.dtype))
    return dataclasses.replace(tensor.with_operands(operands), dtype=widened(tensor.dtype))
