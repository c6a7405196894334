"""Find the results in which the last digit is likely to matter.

A direct sum of small integers is exact, and a sum of zeros is zero. Winograd's method keeps
neither, which nobody notices unless the result is then compared, rounded or divided.
"""

from collections.abc import Sequence

from onnx_plaidml import dtypes
from onnx_plaidml.tile import Aggregate, Program
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.functions import COMPARISONS

_KEEP_EXACT_VALUES = {F.NEG, F.ABS, F.ADD, F.SUB, F.MUL, F.DIV, F.MIN, F.MAX, F.SELECT}
_KEEP_EXACT_VALUES |= {F.CAST, F.DEMOTE}
_JUMP_OR_HAVE_A_POLE = {F.FLOOR, F.CEIL, F.RINT, F.REM, F.BITCAST, F.SQRT, F.LOG, F.POW}
_MAX_LOOKBACK = 6


def sensitive_tensors(program: Program) -> set[t.Tensor]:
    """Those that reach such a step by way of plain arithmetic, moves and maxima."""
    sensitive: set[t.Tensor] = set()
    for tensor in reversed(program.tensors):
        if tensor in sensitive and _passes_values_on(tensor):
            sensitive.update(x for x in tensor.operands if dtypes.is_float(x.dtype))
        if isinstance(tensor, t.Elementwise) and _magnifies_errors(tensor, program.users[tensor]):
            sensitive.update(tensor.operands[-1:] if _normalises(tensor) else tensor.operands)
    return sensitive


def _passes_values_on(tensor: t.Tensor) -> bool:
    if isinstance(tensor, t.Elementwise):
        return tensor.function in _KEEP_EXACT_VALUES
    return not isinstance(tensor, t.Contraction) or tensor.aggregate is not Aggregate.SUM


def _magnifies_errors(step: t.Elementwise, users: Sequence[t.Tensor]) -> bool:
    if step.function in COMPARISONS:
        return not _only_bends(step, users)
    if step.function is F.CAST:
        return not dtypes.is_float(step.dtype)
    return step.function is F.DIV or step.function in _JUMP_OR_HAVE_A_POLE


def _only_bends(comparison: t.Elementwise, users: Sequence[t.Tensor]) -> bool:
    """Whether it picks between two functions of its operand that meet at 0, as in LeakyRelu."""
    varying = [x for x in comparison.operands if not _is_zero(x)]
    if comparison.function is F.EQUAL or len(varying) != 1 or not users:
        return False
    return all(
        isinstance(user, t.Elementwise)
        and user.function is F.SELECT
        and all(_vanishes_with(branch, varying[0]) for branch in user.operands[1:])
        for user in users
    )


def _vanishes_with(tensor: t.Tensor, x: t.Tensor, lookback: int = _MAX_LOOKBACK) -> bool:
    if tensor is x or _is_zero(tensor):
        return True
    if not (lookback and isinstance(tensor, t.Elementwise)):
        return False
    if tensor.function is F.DIV and isinstance(tensor.operands[1], t.Constant):
        return _vanishes_with(tensor.operands[0], x, lookback - 1)
    keeps_zero = tensor.function in (F.MUL, F.NEG, F.EXPM1, F.TANH)
    return keeps_zero and any(_vanishes_with(each, x, lookback - 1) for each in tensor.operands)


def _is_zero(tensor: t.Tensor) -> bool:
    return isinstance(tensor, t.Constant) and tensor.size == 1 and not tensor.array.any()


def _normalises(step: t.Elementwise) -> bool:
    """Whether it divides by constants, roots and exponentials, as norms and activations do."""

    def is_tame(tensor: t.Tensor, lookback: int) -> bool:
        if isinstance(tensor, t.Elementwise) and tensor.function in (F.EXP, F.SQRT, F.POW):
            return True
        if not (lookback and tensor.operands and _passes_values_on(tensor)):
            return isinstance(tensor, t.Constant)
        return all(is_tame(operand, lookback - 1) for operand in tensor.operands)

    return step.function is F.DIV and is_tame(step.operands[1], _MAX_LOOKBACK)
