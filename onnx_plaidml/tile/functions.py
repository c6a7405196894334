"""The elementwise functions and the aggregations of Tile, and the types that they take."""

from collections.abc import Sequence
from enum import Enum

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import BOOL, DType
from onnx_plaidml.errors import ModelError


class Function(Enum):
    """An elementwise function. `engines/numpy/functions.py` states what each one means."""

    NEG = "neg"
    ABS = "abs"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"  # integers round toward zero, and division by zero gives 0
    REM = "rem"  # has the sign of the dividend, as in C; 0 for an integer divisor of 0
    MIN = "min"  # MIN and MAX return NaN if either operand is NaN
    MAX = "max"

    POW = "pow"
    SQRT = "sqrt"
    EXP = "exp"
    EXPM1 = "expm1"
    LOG = "log"
    LOG1P = "log1p"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    SINH = "sinh"
    COSH = "cosh"
    TANH = "tanh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"
    ERF = "erf"
    FLOOR = "floor"
    CEIL = "ceil"
    RINT = "rint"  # to the nearest integer, ties to even

    EQUAL = "equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"

    NOT = "not"  # NOT to XOR are logical on bool and bitwise on integers
    AND = "and"
    OR = "or"
    XOR = "xor"
    SHIFT_LEFT = "shift_left"  # a count outside the type's width shifts every bit out
    SHIFT_RIGHT = "shift_right"

    SELECT = "select"
    CAST = "cast"
    BITCAST = "bitcast"
    DEMOTE = "demote"  # float32 to a 16-bit float that keeps its digits; see `precision.py`


F = Function
COMPARISONS = frozenset({F.EQUAL, F.LESS, F.LESS_EQUAL})
LOGIC = frozenset({F.NOT, F.AND, F.OR, F.XOR})
SHIFTS = frozenset({F.SHIFT_LEFT, F.SHIFT_RIGHT})
ARITHMETIC = frozenset({F.NEG, F.ABS, F.ADD, F.SUB, F.MUL, F.DIV, F.REM})
DISCONTINUOUS = COMPARISONS | {F.FLOOR, F.CEIL, F.RINT, F.CAST, F.BITCAST}
"""Extra digits in an argument of one of these can change its result altogether."""
_ANY_NUMBER = COMPARISONS | {F.MIN, F.MAX}


def result_type(function: Function, operands: Sequence[DType]) -> DType:
    """The type of a call to anything but a cast. Nothing is promoted: operands must agree."""
    if function is F.SELECT:
        if operands[0] != BOOL:
            raise ModelError(f"a condition must be bool, not {dtypes.name_of(operands[0])}")
        operands = operands[1:]
    dtype = common_type(operands)
    if not _accepts(function, dtype):
        raise ModelError(f"'{function.value}' is not defined for {dtypes.name_of(dtype)}")
    return BOOL if function in COMPARISONS else dtype


def common_type(operands: Sequence[DType]) -> DType:
    if any(dtype != operands[0] for dtype in operands):
        names = " and ".join(dict.fromkeys(map(dtypes.name_of, operands)))
        raise ModelError(f"operands must have one type, but have {names}")
    return operands[0]


def _accepts(function: Function, dtype: DType) -> bool:
    if function is F.SELECT or (function is F.EQUAL and dtype == dtypes.STRING):
        return True
    if function in _ANY_NUMBER:
        return dtypes.is_arithmetic(dtype)
    if function in LOGIC | SHIFTS:
        return dtypes.is_integer(dtype) or (dtype == BOOL and function in LOGIC)
    return dtypes.is_float(dtype) or (dtypes.is_integer(dtype) and function in ARITHMETIC)


class Aggregate(Enum):
    """How many terms become one. Values are Tile's own signs."""

    SUM = "+"
    PRODUCT = "*"
    MAX = ">"
    MIN = "<"

    @property
    def function(self) -> Function:
        return {"+": F.ADD, "*": F.MUL, ">": F.MAX, "<": F.MIN}[self.value]

    def identity(self, dtype: DType) -> float:
        """The result for no terms at all."""
        if self is Aggregate.MAX:
            return dtypes.lowest(dtype)
        if self is Aggregate.MIN:
            return dtypes.highest(dtype)
        return 0 if self is Aggregate.SUM else 1
