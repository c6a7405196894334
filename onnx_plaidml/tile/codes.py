"""Recognise the statements that turn constant codes of a byte or less into weights.

Such a *decoding* is cheaper to repeat inside its reader than to store, and a product can often
multiply the codes themselves.
"""

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import BOOL, DType
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.functions import Function as F
from onnx_plaidml.tile.integers import names_in
from onnx_plaidml.tile.precision import function_of
from onnx_plaidml.tile.program import Program, walk
from onnx_plaidml.tile.sizes import is_static

FEWEST_CODES = 256
_MOST_TENSORS = 96
_ARITHMETIC = (F.ADD, F.SUB, F.MUL, F.AND, F.SHIFT_LEFT, F.SHIFT_RIGHT, F.DEMOTE)
_CHOICES = (F.SELECT, F.EQUAL, F.LESS, F.MAX)


def is_weights(tensor: t.Tensor) -> bool:
    """Whether this is a constant, or a short decoding of constants."""
    seen, waiting = {tensor}, [tensor]
    while waiting:
        tensor = waiting.pop()
        if len(seen) > _MOST_TENSORS or not (isinstance(tensor, t.Constant) or _may_decode(tensor)):
            return False
        waiting += (operand for operand in tensor.operands if operand not in seen)
        seen.update(tensor.operands)
    return True


def is_coded(tensor: t.Tensor) -> bool:
    """Whether this is a decoding, with so many codes behind it that they are worth keeping."""
    return bool(tensor.operands) and is_weights(tensor) and any(map(_holds_codes, walk([tensor])))


def decodings_in(program: Program) -> set[t.Tensor]:
    """The statements that decode weights, or spread their scales and zero points."""
    found: set[t.Tensor] = set()
    for tensor in program.tensors:
        is_known = all(o in found or isinstance(o, t.Constant) for o in tensor.operands)
        if is_known and is_weights(tensor) and tensor.operands:
            found.add(tensor)
    coded = (tensor for tensor in found if is_coded(tensor))
    return found.intersection(walk(coded))


def _holds_codes(tensor: t.Tensor) -> bool:
    is_code = _is_code(tensor.dtype)
    return isinstance(tensor, t.Constant) and is_code and tensor.array.size >= FEWEST_CODES


def _may_decode(tensor: t.Tensor) -> bool:
    """None of these statements makes new codes from wider numbers."""
    if not is_static(tensor.shape):
        return False
    if isinstance(tensor, t.View):
        return tensor.fill is None and not any(any(names_in(p)) for p in tensor.read.positions)
    if (function := function_of(tensor)) in (F.CAST, F.BITCAST):
        source = tensor.operands[0].dtype
        is_widened = _is_code(source) and dtypes.is_integer(tensor.dtype)
        return is_widened or (function is F.CAST and dtypes.is_float(tensor.dtype))
    return isinstance(tensor, t.Reshape) or function in _ARITHMETIC + _CHOICES


def _is_code(dtype: DType) -> bool:
    return dtype.itemsize == 1 and dtype != BOOL
