"""Which 16-bit floats are stored as float32, so that a trip through memory does not round them.

A CPU computes in float32 anyway, and would convert each cell every time a product reads it. So
there, a network is float32 throughout. A GPU's products are faster on 16-bit operands, which
are therefore rounded, unless they are powers, statistics or running sums.
"""

from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.tile import Aggregate, Function, Program, constant
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.precision import (
    function_of,
    in_float32,
    is_narrow,
    only_moves,
    rounds_operands,
)

_SUMS = (Function.ADD, Function.SUB)
_CHOICES = (Function.MIN, Function.MAX, Function.NEG, Function.ABS, Function.SELECT)


def widen_floats(program: Program) -> Program:
    """The program for a CPU."""
    has_products = any(_is_product(x) and is_narrow(x) for x in program.tensors)
    return in_float32(program).rewritten(_with_wide_weights) if has_products else program


def _with_wide_weights(tensor: t.Tensor) -> t.Tensor:
    if function_of(tensor) is Function.CAST and tensor.dtype == FLOAT32:
        (source,) = tensor.operands
        if isinstance(source, t.Constant) and is_narrow(source):
            return constant(source.array, FLOAT32)
    return tensor


def with_more_digits(program: Program) -> set[t.Tensor]:
    """The 16-bit tensors that have float32 digits, and a reader that is to get them."""
    narrow = list(filter(is_narrow, program.tensors))
    if not narrow:
        return set()
    multiplied: set[t.Tensor] = set()
    computed_with: set[t.Tensor] = set()
    for tensor in reversed(narrow):
        for user in program.users[tensor]:
            if _is_product(user) or (only_moves(user) and user in multiplied):
                multiplied.add(tensor)
            if user in computed_with if only_moves(user) else _is_formula(user):
                computed_with.add(tensor)
    kept = _of_any_size(program) | (_running_sums(narrow) & computed_with)
    found: set[t.Tensor] = set()
    for tensor in narrow:
        is_exact = not tensor.operands or rounds_operands(tensor)
        is_exact |= _chooses(tensor) and found.isdisjoint(tensor.operands)
        if not is_exact and tensor in (kept if tensor in multiplied else computed_with):
            found.add(tensor)
    return found


def _is_product(tensor: t.Tensor) -> bool:
    return isinstance(tensor, t.Contraction) and len(tensor.reads) > 1


def _is_formula(tensor: t.Tensor) -> bool:
    return not _is_product(tensor) and not rounds_operands(tensor)


def _chooses(tensor: t.Tensor) -> bool:
    """Whether a statement makes no digits of its own."""
    if isinstance(tensor, t.Contraction | t.Cumulate):
        return tensor.aggregate in (Aggregate.MIN, Aggregate.MAX)
    return only_moves(tensor) or function_of(tensor) in _CHOICES


def _of_any_size(program: Program) -> set[t.Tensor]:
    """Powers and sums along axes, also when scaled. They pass 65504 for ordinary inputs."""
    found: set[t.Tensor] = set()
    for tensor in program.tensors:
        function, operands = function_of(tensor), tensor.operands
        if isinstance(tensor, t.Contraction | t.Cumulate):
            is_large = not _is_product(tensor) and not _chooses(tensor)
        elif function is Function.MUL:
            is_large = operands[0] is operands[1] or not found.isdisjoint(operands)
        elif function in (Function.DIV, Function.DEMOTE):
            is_large = operands[0] in found
        else:
            is_large = function is Function.POW
            is_large |= only_moves(tensor) and not found.isdisjoint(operands)
        if is_large:
            found.add(tensor)
    return found


def _running_sums(tensors: list[t.Tensor]) -> set[t.Tensor]:
    """Sums of earlier sums, such as a residual stream. Their roundings would add up."""
    sums: set[t.Tensor] = set()
    found: set[t.Tensor] = set()
    for tensor in tensors:
        function, operands = function_of(tensor), tensor.operands
        decays = function is Function.MUL and any(o.size == 1 for o in operands)
        follows = not sums.isdisjoint(operands)
        if function in _SUMS or (follows and (decays or only_moves(tensor))):
            sums.add(tensor)
        if function in _SUMS and follows:
            found.add(tensor)
    return found
