"""Tile's functions as LLVM instructions, none of which may trap or give poison."""

import math
from collections.abc import Callable, Sequence

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT16, UINT64, DType
from onnx_plaidml.engines.native import short_floats
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.native.spelling import (
    number,
    overload,
    stored_type,
    value_type,
    with_lanes,
)
from onnx_plaidml.tile import Function as F

_OF_FLOATS = {F.ADD: "fadd", F.SUB: "fsub", F.MUL: "fmul", F.DIV: "fdiv"}
_OF_FLOATS |= {F.EQUAL: "fcmp oeq", F.LESS: "fcmp olt", F.LESS_EQUAL: "fcmp ole"}
_OF_INTEGERS = {F.ADD: "add", F.SUB: "sub", F.MUL: "mul", F.AND: "and", F.OR: "or", F.XOR: "xor"}
_OF_INTEGERS |= {F.EQUAL: "icmp eq", F.LESS: "icmp {}lt", F.LESS_EQUAL: "icmp {}le"}
_INTRINSICS = {F.ABS: "fabs", F.SQRT: "sqrt", F.FLOOR: "floor", F.CEIL: "ceil", F.RINT: "rint"}


class Named(Value):
    """What an instruction has already computed, so that a formula can go on from it."""

    def __init__(self, name: str, dtype: DType, lanes: int) -> None:
        super().__init__(dtype, lanes)
        self.name = name


class Instructions:
    """Each method takes the names of its operands, and gives the name of its result."""

    def __init__(
        self,
        processor: Processor,
        emit: Callable[[str], str],
        formula: Callable[[Value], str],
        declarations: dict[str, str],
    ) -> None:
        """`emit` adds one instruction, and `formula` all that a value needs. Both give a name."""
        self._processor, self._emit, self._formula = processor, emit, formula
        self._declarations = declarations

    def operation(self, value: Value, operands: Sequence[str]) -> str:
        if isinstance(value, v.MultiplyAdd):
            return self.intrinsic("fmuladd", value.dtype, value.lanes, *operands)
        assert isinstance(value, v.Call)
        return self._call(value, operands)

    def _call(self, call: v.Call, operands: Sequence[str]) -> str:
        function, lanes, dtype = call.function, call.lanes, call.parts[-1].dtype
        a, b = operands[0], operands[-1]
        if function is F.CAST:
            return self._cast(a, dtype, call.dtype, lanes)
        if function is F.BITCAST:
            source, target = stored_type(dtype, lanes), stored_type(call.dtype, lanes)
            bits = self._emit(f"bitcast {source} {self.stored(a, dtype, lanes)} to {target}")
            return self.loaded(bits, call.dtype, lanes)
        if function is F.SELECT:
            return self.select(a, operands[1], b, dtype, lanes)
        if dtypes.is_float(dtype):
            return self._of_floats(call, dtype, a, b)
        return self._of_integers(function, dtype, lanes, a, b)

    def loaded(self, cells: str, dtype: DType, lanes: int) -> str:
        """The value of cells as they lie in memory."""
        stored = stored_type(dtype, lanes)
        if dtype == BOOL:
            return self._emit(f"icmp ne {stored} {cells}, zeroinitializer")
        if dtypes.widened(dtype) == dtype:
            return cells
        if dtype == FLOAT16 and self._processor.converts_float16:
            half = with_lanes("half", lanes)
            cells = self._emit(f"bitcast {stored} {cells} to {half}")
            return self._emit(f"fpext {half} {cells} to {value_type(dtype, lanes)}")
        return self._formula(short_floats.decoded(Named(cells, UINT16, lanes), dtype))

    def stored(self, value: str, dtype: DType, lanes: int) -> str:
        """The reverse of `loaded`."""
        own, stored = value_type(dtype, lanes), stored_type(dtype, lanes)
        if dtype == BOOL:
            return self._emit(f"zext {own} {value} to {stored}")
        if dtypes.widened(dtype) == dtype:
            return value
        if dtype == FLOAT16 and self._processor.converts_float16:
            half = with_lanes("half", lanes)
            value = self._emit(f"fptrunc {own} {value} to {half}")
            return self._emit(f"bitcast {half} {value} to {stored}")
        return self._formula(short_floats.encoded(Named(value, FLOAT32, lanes), dtype))

    def intrinsic(self, name: str, dtype: DType, lanes: int, *operands: str) -> str:
        kind = value_type(dtype, lanes)
        name = f"llvm.{name}.{overload(dtype, lanes)}"
        return self._emit(self.invocation(kind, name, [(kind, x) for x in operands]))

    def invocation(self, result: str, name: str, arguments: Sequence[tuple[str, str]]) -> str:
        """A call's text. The arguments are types and names."""
        kinds = ", ".join(kind for kind, _ in arguments)
        purity = "" if name.startswith("llvm.") else " nounwind willreturn memory(none)"
        self._declarations[name] = f"declare {result} @{name}({kinds}){purity}"
        return f"call {result} @{name}({', '.join(map(' '.join, arguments))})"

    def masked_load(self, dtype: DType, lanes: int, place: str, mask: str) -> str:
        """An instruction's text. Other lanes are 0."""
        cell = stored_type(dtype)
        kind, short = f"<{lanes} x {cell}>", {"float": "f32", "double": "f64"}.get(cell, cell)
        # LLVM 22 made the alignment an attribute, but it reads this older form too.
        arguments = (
            ("ptr", place),
            ("i32", "1"),
            (f"<{lanes} x i1>", mask),
            (kind, "zeroinitializer"),
        )
        return self.invocation(kind, f"llvm.masked.load.v{lanes}{short}.p0", arguments)

    def vector(self, items: Sequence[str], dtype: DType) -> str:
        kind, item_kind, vector = value_type(dtype, len(items)), value_type(dtype), "poison"
        for lane, item in enumerate(items):
            vector = self._emit(f"insertelement {kind} {vector}, {item_kind} {item}, i64 {lane}")
        return vector

    def lanes(self, vector: str, dtype: DType, lanes: int, chosen: Sequence[int]) -> str:
        kind = value_type(dtype, lanes)
        if len(chosen) == 1:
            return self._emit(f"extractelement {kind} {vector}, i64 {chosen[0]}")
        mask = f"<{len(chosen)} x i32> <{', '.join(f'i32 {lane}' for lane in chosen)}>"
        return self._emit(f"shufflevector {kind} {vector}, {kind} poison, {mask}")

    def spread(self, scalar: str, dtype: DType, lanes: int) -> str:
        kind = value_type(dtype, lanes)
        first = self._emit(f"insertelement {kind} poison, {value_type(dtype)} {scalar}, i64 0")
        mask = f"<{lanes} x i32> zeroinitializer"
        return self._emit(f"shufflevector {kind} {first}, {kind} poison, {mask}")

    def select(self, condition: str, yes: str, no: str, dtype: DType, lanes: int) -> str:
        kind = value_type(dtype, lanes)
        return self._emit(
            f"select {value_type(BOOL, lanes)} {condition}, {kind} {yes}, {kind} {no}"
        )

    def _of_floats(self, call: v.Call, dtype: DType, a: str, b: str) -> str:
        function, lanes, kind = call.function, call.lanes, value_type(dtype, call.lanes)
        if function is F.NEG:
            return self._emit(f"fneg {kind} {a}")
        if function in _OF_FLOATS:
            return self._emit(f"{_OF_FLOATS[function]} {kind} {a}, {b}")
        if function in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[function], dtype, lanes, a)
        if self._processor.is_arm:
            return self.intrinsic("maximum" if function is F.MAX else "minimum", dtype, lanes, a, b)
        if isinstance(call.parts[0], v.Literal):
            a, b = b, a
        # This is one instruction of x86. A NaN in `a` survives it, since it loses no comparison.
        beaten = self._emit(f"fcmp {'olt' if function is F.MAX else 'ogt'} {kind} {a}, {b}")
        result = self.select(beaten, b, a, dtype, lanes)
        limits = [part.number for part in call.parts if isinstance(part, v.Literal)]
        if limits and not math.isnan(limits[0]):
            return result
        return self.select(self._emit(f"fcmp uno {kind} {b}, {b}"), b, result, dtype, lanes)

    def _of_integers(self, function: F, dtype: DType, lanes: int, a: str, b: str) -> str:
        kind, sign = value_type(dtype, lanes), "s" if dtype.kind == "i" else "u"
        if dtype == BOOL:
            function = {F.MAX: F.OR, F.MIN: F.AND}.get(function, function)
        if function in _OF_INTEGERS:
            return self._emit(f"{_OF_INTEGERS[function].format(sign)} {kind} {a}, {b}")
        x, y = Named(a, dtype, lanes), Named(b, dtype, lanes)
        match function:
            case F.MIN | F.MAX:
                return self.intrinsic(f"{sign}{function.value}", dtype, lanes, a, b)
            case F.NOT:
                ones = number(v.Literal(dtype, b"\xff" * dtype.itemsize), lanes)
                return self._emit(f"xor {kind} {a}, {ones}")
            case F.NEG:
                return self._formula(0 - x)
            case F.ABS:
                return self._formula(v.select(x < 0, 0 - x, x))
            case F.DIV | F.REM:
                traps = v.call(F.EQUAL, y, 0)
                if sign == "s":  # the lowest number over -1 overflows
                    traps |= v.call(F.EQUAL, y, -1)
                divisor = self._formula(v.select(traps, 1, y))
                result = self._emit(f"{sign}{function.value} {kind} {a}, {divisor}")
                if function is F.REM:
                    return result
                return self._formula(v.select(traps, x * y, Named(result, dtype, lanes)))
        last = number(v.Literal(dtype, dtype.type(8 * dtype.itemsize - 1).tobytes()), lanes)
        count = self.intrinsic("umin", dtype, lanes, b, last)
        if function is F.SHIFT_RIGHT and sign == "s":
            return self._emit(f"ashr {kind} {a}, {count}")
        shifted = self._emit(f"{'shl' if function is F.SHIFT_LEFT else 'lshr'} {kind} {a}, {count}")
        is_inside = self._emit(f"icmp ule {kind} {b}, {last}")
        return self.select(is_inside, shifted, "zeroinitializer", dtype, lanes)

    def _cast(self, value: str, source: DType, target: DType, lanes: int) -> str:
        if target == FLOAT16 and source == FLOAT64:
            value = self._formula(short_floats.rounded_to_odd(Named(value, source, lanes)))
            source = FLOAT32
        value = self._converted(value, dtypes.widened(source), dtypes.widened(target), lanes)
        if dtypes.widened(target) == target:
            return value
        return self.loaded(self.stored(value, target, lanes), target, lanes)

    def _converted(self, value: str, source: DType, target: DType, lanes: int) -> str:
        own, wanted = value_type(source, lanes), value_type(target, lanes)
        if own == wanted:
            return value
        if target == BOOL:
            test = "fcmp une" if dtypes.is_float(source) else "icmp ne"
            return self._emit(f"{test} {own} {value}, zeroinitializer")
        if dtypes.is_float(source) and not dtypes.is_float(target):
            return self._truncated(value, source, target, lanes)
        narrows = target.itemsize < source.itemsize
        if dtypes.is_float(source):
            instruction = "fptrunc" if narrows else "fpext"
        elif dtypes.is_float(target):
            instruction = "sitofp" if source.kind == "i" else "uitofp"
        else:
            instruction = "trunc" if narrows else "sext" if source.kind == "i" else "zext"
        return self._emit(f"{instruction} {own} {value} to {wanted}")

    def _truncated(self, value: str, source: DType, target: DType, lanes: int) -> str:
        """Through a signed type that is wide enough, so that a value out of range wraps."""
        own = value_type(source, lanes)
        through = INT32 if target.itemsize < 4 or target == INT32 else INT64
        kind = value_type(through, lanes)
        whole = self._emit(f"fptosi {own} {value} to {kind}")
        if target == UINT64:
            large = self._emit(f"fptoui {own} {value} to {kind}")
            is_negative = self._formula(Named(value, source, lanes) < 0)
            whole = self.select(is_negative, whole, large, through, lanes)
        return self._converted(self._emit(f"freeze {kind} {whole}"), through, target, lanes)
