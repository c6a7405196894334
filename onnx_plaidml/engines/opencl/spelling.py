"""How types, numbers, memory accesses and Tile's functions are written in OpenCL C 1.2."""

import enum
import functools
import math
from collections.abc import Sequence

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir.values import HALF, Call, Dot, Literal
from onnx_plaidml.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, UINT16, DType
from onnx_plaidml.engines.opencl import rounding
from onnx_plaidml.tile import Function as F

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_INFIX = {
    F.ADD: "+",
    F.SUB: "-",
    F.MUL: "*",
    F.DIV: "/",
    F.AND: "&",
    F.OR: "|",
    F.XOR: "^",
    F.EQUAL: "==",
    F.LESS: "<",
    F.LESS_EQUAL: "<=",
}
_BUILT_IN_NAMES = {F.ABS: "fabs", F.REM: "fmod"}
_PAIRED_INSTRUCTIONS = {
    4: ("__SSE2__", "pmaddwd128"),
    8: ("__AVX2__", "pmaddwd256"),
    16: ("__AVX512BW__", "pmaddwd512"),
}


def stored_type(dtype: DType) -> str:
    """The type of a cell in memory. Types that Tile only moves are unsigned integers."""
    if dtype in (HALF, FLOAT16, FLOAT32, FLOAT64):
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return ("" if issubclass(dtype.type, np.signedinteger) else "u") + _INTEGERS[dtype.itemsize]


def value_type(dtype: DType, lanes: int = 1) -> str:
    """The type of a value. True is 1 in a scalar and -1 in a vector, as comparisons give it."""
    return _with_lanes("int" if dtype == BOOL else stored_type(dtypes.widened(dtype)), lanes)


def number(literal: Literal) -> str:
    dtype = dtypes.widened(literal.dtype)
    if dtype == HALF:
        return f"((half){number(Literal(FLOAT16, literal.number.tobytes()))})"
    if dtypes.is_float(dtype):
        real = dtype.type(literal.number)
        if math.isfinite(real):
            # `str` would obey np.set_printoptions, which can drop digits.
            text = repr(float(np.format_float_scientific(real))) + ("f" if dtype == FLOAT32 else "")
        else:
            text = "NAN" if math.isnan(real) else "INFINITY" if real > 0 else "-INFINITY"
            text = text if dtype == FLOAT32 else f"((double){text})"
        return f"({text})" if text[0] == "-" else text
    if dtype == BOOL:
        return str(int(literal.number))
    kind = dtype if dtypes.is_integer(dtype) else dtypes.unsigned_like(dtype)
    whole = int(np.asarray(literal.number).view(kind))
    if kind == dtypes.INT32 and whole >= 0:
        return str(whole)
    text = (
        "-9223372036854775807L - 1" if whole == -(2**63) else f"{whole}{'UL' if whole > 0 else 'L'}"
    )
    return f"(({stored_type(dtype)})({text}))"


def spread(text: str, dtype: DType, lanes: int) -> str:
    """A scalar in every lane."""
    return f"({value_type(dtype, lanes)})({'-' if dtype == BOOL else ''}{text})"


def _with_lanes(name: str, lanes: int) -> str:
    return name if lanes == 1 else f"{name}{lanes}"


class Dialect(enum.Enum):
    """How vectors are loaded, stored and converted."""

    BUILT_INS = enum.auto()
    OPERATORS = enum.auto()
    """For CPU drivers. The embedded PoCL does not inline built-in functions: with vload, vstore
    or convert in a loop, a product runs at a tenth of its speed."""


class Speller:
    """Spells operations, and collects the definitions that they need at the top of a program."""

    def __init__(self, dialect: Dialect, rounds_correctly: bool = True) -> None:
        """`rounds_correctly` is about the driver's float32 division and square root."""
        self._uses_operators = dialect is Dialect.OPERATORS
        self._rounds_correctly = rounds_correctly
        self.definitions: dict[str, str] = {"contraction": rounding.NO_CONTRACTION}

    def quotient(self, a: str, b: str) -> str:
        """The driver's own."""
        return f"{a} / {b}"

    def root(self, a: str) -> str:
        """The driver's own."""
        return f"sqrt({a})"

    def multiply_add(self, dtype: DType, lanes: int, a: str, b: str, c: str) -> str:
        if not self._uses_operators:
            self.definitions["MULTIPLY_ADD"] = rounding.MULTIPLY_ADD
            return f"MULTIPLY_ADD({a}, {b}, {c})"
        kind = value_type(dtype, lanes)
        parameters = f"{kind} a, {kind} b, {kind} c"
        name = self._define(f"multiply_add_{kind}", kind, parameters, rounding.CONTRACTED)
        return f"{name}({a}, {b}, {c})"

    def floor_divide(self, index_type: str) -> str:
        name = f"floor_divide_{index_type}"
        body = "return a >= 0 ? a / b : -((b - 1 - a) / b);"
        return self._define(name, index_type, f"{index_type} a, {index_type} b", body)

    def load(
        self, dtype: DType, lanes: int, space: str, array: str, address: str, aligned: bool = False
    ) -> str:
        """A GPU moves a vector in one instruction only if it is known to be `aligned`."""
        aligned = aligned and lanes > 1 and not self._uses_operators
        if self._moves_bits(dtype, lanes):
            bits = self.load(UINT16, lanes, space, f"(({space}ushort*){array})", address)
            return self._bitcast(bits, UINT16, dtype, lanes)
        if dtype == FLOAT16:
            function = _with_lanes("vloada_half" if aligned else "vload_half", lanes)
            return f"{function}(0, {array} + ({address}))"
        cells = f"{array}[{address}]"
        if lanes > 1 and self._uses_operators:
            cells = f"*(const {space}{self._unaligned(dtype, lanes)}*)&{cells}"
        elif aligned:
            cells = f"*(const {space}{stored_type(dtype)}{lanes}*)&{cells}"
        elif lanes > 1:
            cells = f"vload{lanes}(0, &{cells})"
        if dtype == BFLOAT16:
            return f"as_{value_type(dtype, lanes)}({self._convert(cells, 'uint', lanes)} << 16)"
        return f"({self._convert(cells, 'int', lanes)} != 0)" if dtype == BOOL else cells

    def store(
        self,
        dtype: DType,
        lanes: int,
        space: str,
        array: str,
        address: str,
        value: str,
        aligned: bool = False,
    ) -> str:
        aligned = aligned and lanes > 1 and not self._uses_operators
        if self._moves_bits(dtype, lanes):
            bits = self._bitcast(value, dtype, UINT16, lanes)
            return self.store(UINT16, lanes, space, f"(({space}ushort*){array})", address, bits)
        if dtype == FLOAT16:
            function = _with_lanes("vstorea_half" if aligned else "vstore_half", lanes)
            return f"{function}_rte({value}, 0, {array} + ({address}));"
        if dtype == BFLOAT16:
            value = self._convert(f"{self._bfloat_bits(lanes)}({value}) >> 16", "ushort", lanes)
        elif dtype == BOOL:
            value = self._convert(f"{value} & 1", "uchar", lanes)
        if lanes == 1:
            return f"{array}[{address}] = {value};"
        if self._uses_operators:
            return f"*({space}{self._unaligned(dtype, lanes)}*)&{array}[{address}] = {value};"
        if aligned:
            return f"*({space}{stored_type(dtype)}{lanes}*)&{array}[{address}] = {value};"
        return f"vstore{lanes}({value}, 0, &{array}[{address}]);"

    def dot_product(self, dot: Dot, lanes: int) -> str:
        """The even bytes and the odd ones are each widened to a pair of int16."""
        whole, unsigned = _with_lanes("int", lanes), _with_lanes("uint", lanes)

        def halves(name: str, dtype: DType, shift: int) -> str:
            pair = f"(as_{unsigned}({name}) >> {shift} & 0x00ff00ffu)"
            signs = f" | ({pair} & 0x00800080u) * 0x1feu" if dtype.kind == "i" else ""
            return f"as_{whole}({pair}{signs})"

        pairs = (f"{halves('a', dot.left, n)}, {halves('b', dot.right, n)}" for n in (0, 8))
        terms = "".join(f" + as_{unsigned}({self._paired_product(lanes)}({p}))" for p in pairs)
        name, parameters = f"dot_{dot.left}_{dot.right}_{lanes}", (f"{whole} {x}" for x in "tab")
        body = f"return as_{whole}(as_{unsigned}(t){terms});"
        return self._define(name, whole, ", ".join(parameters), body)

    def _paired_product(self, lanes: int) -> str:
        whole, unsigned = _with_lanes("int", lanes), _with_lanes("uint", lanes)
        a, b = (f"(as_{whole}(as_{unsigned}({x}) << 16) >> 16)" for x in "ab")
        body = f"return {a} * {b} + (a >> 16) * (b >> 16);"
        if lanes in _PAIRED_INSTRUCTIONS:
            feature, instruction = _PAIRED_INSTRUCTIONS[lanes]
            halves = f"typedef short halves __attribute__((vector_size({4 * lanes})));"
            a, b = (f"__builtin_astype({x}, halves)" for x in "ab")
            native = f"return __builtin_astype(__builtin_ia32_{instruction}({a}, {b}), {whole});"
            body = f"\n#ifdef {feature}\n  {halves}\n  {native}\n#else\n  {body}\n#endif\n"
        return self._define(f"paired_product{lanes}", whole, f"{whole} a, {whole} b", body)

    def alone(self) -> str:
        """The first statement of a work item that is its whole group.

        PoCL 7.1 puts barriers in each loop that a whole group is sure to enter, and then drops the
        loop's guards or never finishes compiling it. An exit that is never taken makes it unsure.
        Intel's CPU runtime may crash on that exit.
        """
        return self._on_pocl("ALONE", "if (get_local_id(0)) return") + ";"

    def rejoin(self) -> str:
        """The last statement of a branch that has a barrier.

        PoCL 3.1 merges the branch's end with those of the tests after its last barrier, and then
        lets the first work item decide these for all, even tests of bounds.
        """
        return self._on_pocl("REJOIN", "barrier(CLK_LOCAL_MEM_FENCE)") + ";"

    def loop_pragmas(self, is_unrolled: bool) -> list[str]:
        """Left to itself, PoCL unrolls a product's loop whole, and spills.

        It also makes gathers and scatters of a loop's accesses. LLVM 15 does not see that these
        touch a `restrict` buffer, so a read after the loop gets the cells from before it.
        """
        if is_unrolled:
            return ["#pragma unroll"]
        if self._uses_operators:
            return ["#pragma unroll 1", "#pragma clang loop vectorize(disable)"]
        # PoCL runs the GPU schedules too, and a card's compiler need not know clang's pragmas.
        unvectorised = self._on_pocl("UNVECTORISED", '_Pragma("clang loop vectorize(disable)")')
        return ["#pragma unroll 1", unvectorised]

    def prefetch(self, array: str, address: str) -> str:
        # OpenCL's own prefetch does nothing on PoCL.
        self.definitions["PREFETCH"] = (
            "#if defined(__x86_64__) || defined(__aarch64__)\n"
            "#define PREFETCH(p) __builtin_prefetch((const void*)(size_t)(p), 0, 2)\n"
            "#else\n#define PREFETCH(p)\n#endif"
        )
        return f"PREFETCH({array} + ({address}));"

    def vector(self, dtype: DType, items: Sequence[str]) -> str:
        sign = "-" if dtype == BOOL else ""
        return f"{sign}({value_type(dtype, len(items))})({', '.join(items)})"

    def call(self, call: Call, texts: Sequence[str]) -> str:
        """The call on arguments that are spelled already, with the call's lanes."""
        function, lanes, dtype = call.function, call.lanes, call.parts[-1].dtype
        a, b = texts[0], texts[-1]
        match function:
            case F.CAST:
                return self._cast(a, dtype, call.dtype, lanes)
            case F.BITCAST:
                return self._bitcast(a, dtype, call.dtype, lanes)
            case F.SELECT:
                return f"{self._mask(a, BOOL, dtype, lanes)} ? {texts[1]} : {b}"
            case F.EQUAL | F.LESS | F.LESS_EQUAL:
                a, b = (f"({a} & 1)", f"({b} & 1)") if dtype == BOOL else (a, b)
                return self._mask(f"{a} {_INFIX[function]} {b}", dtype, BOOL, lanes)
            case F.MIN | F.MAX:
                return _extreme(call, a, b)
            case F.NOT:
                return f"!{a}" if dtype == BOOL else f"~{a}"
        if dtypes.is_integer(dtype):
            return _integer_call(function, dtype, lanes, a, b)
        if function is F.NEG:
            return f"-{a}"
        if function in (F.DIV, F.SQRT):
            if not self._rounds_correctly and dtypes.widened(dtype) == FLOAT32:
                return f"{self._correctly_rounded(function, lanes)}({', '.join(texts)})"
            return self.quotient(a, b) if function is F.DIV else self.root(a)
        if function in _INFIX:
            return f"{a} {_INFIX[function]} {b}"
        return f"{_BUILT_IN_NAMES.get(function, function.value)}({', '.join(texts)})"

    def _correctly_rounded(self, function: F, lanes: int) -> str:
        name, operands = ("divide", "ab") if function is F.DIV else ("square_root", "a")
        real, suffix = value_type(FLOAT32, lanes), _with_lanes("", lanes)
        convert = functools.partial(self._convert, lanes=lanes)
        if lanes > 1 and not self._uses_operators:
            # A GPU computes lane by lane anyway, and Oclgrind gets the vector form wrong.
            scalar = self._correctly_rounded(function, 1)
            calls = [
                f"{scalar}({', '.join(f'{x}.s{n:x}' for x in operands)})" for n in range(lanes)
            ]
            body = f"return {self.vector(FLOAT32, calls)};"
        elif function is F.DIV:
            body = rounding.division(suffix, self.quotient, convert)
        else:
            body = rounding.square_root(suffix, self.root, convert)
        return self._define(name + suffix, real, ", ".join(f"{real} {x}" for x in operands), body)

    def _moves_bits(self, dtype: DType, lanes: int) -> bool:
        """PoCL 3.1's vload_half and vstore_half crash on a vector that is not aligned."""
        return dtype == FLOAT16 and lanes > 1 and self._uses_operators

    def _cast(self, text: str, source: DType, target: DType, lanes: int) -> str:
        if HALF in (source, target):
            self.definitions["half"] = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable"
        if target == BOOL:
            zero = f"({value_type(source, lanes)})(0)"
            return self._mask(f"{text} != {zero}", source, BOOL, lanes)
        if source == BOOL:
            text = f"({text} & 1)"
        if target == FLOAT16 and source == FLOAT64:  # rounding to float first could round twice
            return f"{self._round_half('double', lanes)}({text})"
        if dtypes.is_float(source) and dtypes.is_integer(target) and target.itemsize < 4:
            text = self._convert(text, "int", lanes)  # so that a value out of range wraps
        if value_type(source) != value_type(target):
            text = self._convert(text, value_type(target), lanes)
        if target == FLOAT16:
            return f"{self._round_half('float', lanes)}({text})"
        if target == BFLOAT16:
            return f"as_{value_type(target, lanes)}({self._bfloat_bits(lanes)}({text}))"
        return text

    def _bitcast(self, text: str, source: DType, target: DType, lanes: int) -> str:
        short, real = _with_lanes("ushort", lanes), value_type(FLOAT32, lanes)
        if source == FLOAT16:
            store = f"{_with_lanes('vstore_half', lanes)}_rte(x, 0, (private half*)&bits);"
            body = f"{short} bits; {store} return bits;"
            text = f"{self._define(f'half_bits{lanes}', short, f'{real} x', body)}({text})"
        elif source == BFLOAT16:
            text = self._convert(f"{self._bfloat_bits(lanes)}({text}) >> 16", "ushort", lanes)
        elif source == BOOL:
            text = self._convert(f"{text} & 1", "uchar", lanes)
        if target == FLOAT16:
            body = f"return {_with_lanes('vload_half', lanes)}(0, (private half*)&bits);"
            helper = self._define(f"half_of{lanes}", real, f"{short} bits", body)
            return f"{helper}(as_{short}({text}))"
        if target == BFLOAT16:
            return f"as_{real}({self._convert(f'as_{short}({text})', 'uint', lanes)} << 16)"
        if target == BOOL:
            return f"{self._convert(text, 'int', lanes)} != 0"
        return f"as_{value_type(target, lanes)}({text})"

    def _mask(self, text: str, source: DType, target: DType, lanes: int) -> str:
        """Vector conditions have lanes as wide as the values that they come from or choose."""
        widths = [4 if t == BOOL else dtypes.widened(t).itemsize for t in (source, target)]
        if lanes == 1 or widths[0] == widths[1]:
            return text
        return self._convert(text, _INTEGERS[widths[1]], lanes)

    def _convert(self, text: str, scalar_type: str, lanes: int) -> str:
        if lanes == 1:
            return f"({scalar_type})({text})"
        if not self._uses_operators:
            return f"convert_{scalar_type}{lanes}({text})"
        self.definitions["CONVERT"] = (
            "#ifdef __clang__\n#define CONVERT(x, T) __builtin_convertvector(x, T)\n"
            "#else\n#define CONVERT(x, T) convert_##T(x)\n#endif"
        )
        return f"CONVERT({text}, {scalar_type}{lanes})"

    def _unaligned(self, dtype: DType, lanes: int) -> str:
        vector = f"{stored_type(dtype)}{lanes}"
        name = f"any_{vector}"
        alignment = f"__attribute__((aligned({dtype.itemsize})))"
        self.definitions[name] = f"typedef {vector} {alignment} {name};"
        return name

    def _round_half(self, source: str, lanes: int) -> str:
        body = (
            f"{_with_lanes('ushort', lanes)} bits; "
            f"{_with_lanes('vstore_half', lanes)}_rte(x, 0, (private half*)&bits); "
            f"return {_with_lanes('vload_half', lanes)}(0, (private half*)&bits);"
        )
        source = _with_lanes(source, lanes)
        return self._define(f"round_half_{source}", value_type(FLOAT32, lanes), f"{source} x", body)

    def _bfloat_bits(self, lanes: int) -> str:
        """A function that gives the float32 bits of the nearest bfloat16, ties to even."""
        whole = _with_lanes("uint", lanes)
        body = (
            f"{whole} b = as_{whole}(x); "
            "return (x != x ? b | 0x400000u : b + 0x7fffu + (b >> 16 & 1u)) & 0xffff0000u;"
        )
        return self._define(f"bfloat_bits{lanes}", whole, f"{value_type(FLOAT32, lanes)} x", body)

    def _on_pocl(self, name: str, text: str) -> str:
        """A macro that is empty on other drivers."""
        self.definitions[name] = (
            f"#ifdef POCL_DEVICE_ADDRESS_BITS\n#define {name} {text}\n#else\n#define {name}\n#endif"
        )
        return name

    def _define(self, name: str, result: str, parameters: str, body: str) -> str:
        self.definitions[name] = f"static inline {result} {name}({parameters}) {{ {body} }}"
        return name


def _extreme(call: Call, a: str, b: str) -> str:
    if call.dtype == BOOL:
        return f"{a} {'|' if call.function is F.MAX else '&'} {b}"
    if isinstance(call.parts[0], Literal):
        a, b = b, a
    beaten = f"{a} {'<' if call.function is F.MAX else '>'} {b}"
    # A NaN in `a` survives by itself, since it loses no comparison.
    limits = [part.number for part in call.parts if isinstance(part, Literal)]
    if dtypes.is_float(call.dtype) and (not limits or math.isnan(limits[0])):
        beaten = f"({beaten}) | ({b} != {b})"
    return f"{beaten} ? {b} : {a}"


def _integer_call(function: F, dtype: DType, lanes: int, a: str, b: str) -> str:
    """Integer arithmetic that wraps, and has no undefined or trapping case."""
    own, unsigned = value_type(dtype, lanes), value_type(dtypes.unsigned_like(dtype), lanes)
    is_signed = own != unsigned

    def wrapping(left: str, sign: str, right: str) -> str:
        if lanes == 1:  # C would promote narrow operands to int, which can overflow
            wide = "ulong" if dtype.itemsize == 8 else "uint"
            return f"({own})(({wide}){left} {sign} ({wide}){right})"
        return f"as_{own}(as_{unsigned}({left}) {sign} as_{unsigned}({right}))"

    zero, one, minus_one = (f"({own})({n})" for n in (0, 1, -1))
    match function:
        case F.NEG:
            return wrapping(zero, "-", a)
        case F.ABS:
            return f"as_{own}(abs(({own}){a}))"
        case F.ADD | F.SUB | F.MUL:
            return wrapping(a, _INFIX[function], b)
        case F.DIV | F.REM:
            unsafe = f"({b} == {zero}) | ({b} == {minus_one})" if is_signed else f"{b} == {zero}"
            divisor = f"({unsafe} ? {one} : {b})"
            if function is F.REM:
                return f"{a} % {divisor}"
            return f"{unsafe} ? {wrapping(a, '*', b)} : {a} / {divisor}"
        case F.SHIFT_LEFT | F.SHIFT_RIGHT:
            bits = dtype.itemsize * 8
            outside = f"({b} < {zero}) | ({b} >= ({own})({bits}))"
            if function is F.SHIFT_LEFT:
                return f"{outside} ? {zero} : {wrapping(a, '<<', b)}"
            emptied = f"{a} >> ({own})({bits - 1})" if is_signed else zero
            return f"{outside} ? {emptied} : {a} >> {b}"
    return f"{a} {_INFIX[function]} {b}"
