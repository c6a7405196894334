"""Print a kernel as OpenCL C."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.fast_paths import FastPath
from onnx_plaidml.compiler.ir import kernel as k
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.printing import KernelWalker, Printed, Scope, comparisons
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.engines.opencl.instructions import Instructions
from onnx_plaidml.engines.opencl.makers import Spellings
from onnx_plaidml.engines.opencl.spelling import (
    Dialect,
    Speller,
    number,
    spread,
    stored_type,
    value_type,
)
from onnx_plaidml.tile import Function, Index, Size, algebra, integers
from onnx_plaidml.tile.integers import Atom

_DOUBLE = re.compile(r"\bdouble")


class OpenCLPrinter:
    def __init__(
        self, speller: Speller, is_padded: bool, native: Mapping[FastPath, Spellings] | None = None
    ) -> None:
        """`is_padded` says that more work items may be launched than a kernel has.

        A fast path without a `native` spelling gets its portable twin.
        """
        self._instructions = Instructions(speller.definitions, native or {})
        self._speller, self._is_padded = speller, is_padded
        self._uses_double = False

    def print(self, kernel: k.Kernel, has_long_indexes: bool) -> Printed:
        index_type = "long" if has_long_indexes else "int"
        walker = _Walker(kernel, self._speller, self._instructions, index_type)
        printed = walker.print(self._is_padded)
        self._uses_double |= bool(_DOUBLE.search(printed.text))
        return printed

    def named(self, name: str, text: str) -> str:
        return f"kernel void {name}{text}"

    def header(self) -> str:
        text = "".join(f"{line}\n" for line in self._speller.definitions.values())
        needs_double = self._uses_double or _DOUBLE.search(text)
        return "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" + text if needs_double else text


def printer_for(
    target: Target,
    rounds_correctly: bool = True,
    native: Mapping[FastPath, Spellings] | None = None,
) -> OpenCLPrinter:
    dialect = Dialect.OPERATORS if target.is_cpu else Dialect.BUILT_INS
    return OpenCLPrinter(Speller(dialect, rounds_correctly), target.group_size > 1, native)


class _Walker(KernelWalker):
    """Names each subexpression once. Index arithmetic moves to the outermost possible scope."""

    def __init__(
        self, kernel: k.Kernel, speller: Speller, instructions: Instructions, index_type: str
    ) -> None:
        super().__init__(kernel)
        self._speller, self._int = speller, index_type
        self._spaces: dict[Buffer, str] = {}
        self._aliases: set[Buffer] = set()
        self._barriers, self._shares_global = 0, False
        self._instructions, self._scratch_words = instructions, 0
        self._attributes: dict[str, None] = {}

    def print(self, is_padded: bool) -> Printed:
        kernel = self._kernel
        for buffer in kernel.shared:
            self._declare(buffer, "local ", "shared")
        item = Index("item", kernel.items // (kernel.group_size or 1), is_axis=False)
        source = "get_global_id" if kernel.thread is None else "get_group_id"
        self._line(f"const {self._int} {self._bind(item)} = {source}(0);")
        if kernel.thread is not None:
            self._line(f"const {self._int} {self._bind(kernel.thread)} = get_local_id(0);")
        elif is_padded:
            self._line(f"if ({self._size(item)} >= {self._size(kernel.items)}) return;")
        else:
            self._line(self._speller.alone())
        self._body(item)
        parameters = [self._parameter(buffer, name) for buffer, name in self._buffers.items()]
        parameters += [f"const {self._int} {name}" for name in self._sizes.values()]
        if size := kernel.group_size:
            self._attributes[f"reqd_work_group_size({size}, 1, 1)"] = None
            if self._scratch_words:
                self._scopes[0].lines.insert(
                    0, f"local uint scratch[{self._scratch_words * size}];"
                )
        body = "".join(f"  {line}\n" for line in self._scopes[0].lines)
        attributes = "".join(f"\n__attribute__(({each}))" for each in self._attributes)
        text = "(\n    " + ",\n    ".join(parameters) + f"){attributes}\n{{\n{body}}}\n"
        return self._printed(text)

    def _parameter(self, buffer: Buffer, name: str) -> str:
        pointer = f"{stored_type(buffer.dtype)}*"
        if buffer not in self._written:
            return f"global const {pointer} restrict {name}"
        # With `restrict`, a compiler may move an access across a barrier.
        return f"global {pointer} {'' if self._shares_global else 'restrict '}{name}"

    def _statement(self, s: k.Statement) -> None:
        match s:
            case k.Loop():
                count, name = self._size(s.count), self._name(s.index.name)
                self._forget_changing()
                loop = f"for ({self._int} {name} = 0; {name} < {count}; ++{name})"
                with self._scope(*self._speller.loop_pragmas(s.is_unrolled), loop):
                    self._scopes[-1].names[s.index] = name
                    self._block(s.body)
            case k.Branch(condition=()):
                self._block(s.body)
            case k.Branch():
                # Both sides may add lines before the branch, so it is written out last.
                lines: list[str] = []
                with self._scope(f"if ({self._condition(s.condition)})", into=lines):
                    self._side(s.body)
                if s.otherwise:
                    with self._scope("else", into=lines):
                        self._side(s.otherwise)
                self._scopes[-1].lines += lines
            case k.Break():
                self._line("break;")
            case k.Let():
                text = self._value(s.value) if isinstance(s.value, Value) else self._size(s.value)
                self._line(f"const {self._int} {self._bind(s.index)} = {text};")
            case k.Assign():
                text = self._inline(s.value, s.variable.lanes)
                if s.declares:
                    name = self._scopes[-1].names[s.variable] = self._name(s.variable.name)
                    self._line(f"{value_type(s.variable.dtype, s.variable.lanes)} {name} = {text};")
                else:
                    self._line(f"{self._value(s.variable)} = {text};")
            case k.Store():
                value, place = self._spread(s.value, s.lanes), self._place(s.buffer, s.address)
                aligned = self._is_aligned(s.buffer, s.address, s.lanes)
                self._line(self._speller.store(s.buffer.dtype, s.lanes, *place, value, aligned))
            case k.Atomic():
                value, (_, array, address) = self._value(s.value), self._place(s.buffer, s.address)
                self._line(f"atomic_{s.aggregate.function.value}(&{array}[{address}], {value});")
            case k.Private():
                self._declare(s.buffer, "", "local")
            case k.Pointer():
                self._pointer(s)
            case k.Prefetch():
                self._line(self._speller.prefetch(*self._place(s.buffer, s.address)[1:]))
            case k.Instruction():
                self._instruction(s)
            case k.Barrier():
                self._barriers += 1
                self._shares_global |= s.covers_global
                also = " | CLK_GLOBAL_MEM_FENCE" if s.covers_global else ""
                self._line(f"barrier(CLK_LOCAL_MEM_FENCE{also});")

    def _side(self, body: Sequence[k.Statement]) -> None:
        """One side of a branch. If it has a barrier, a whole group takes it."""
        before = self._barriers
        self._block(body)
        if self._barriers > before:
            self._line(self._speller.rejoin())

    def _instruction(self, s: k.Instruction) -> None:
        name, spelling = self._instructions.define(s.path, s.operation)
        operands = [
            "{1} + ({2})".format(*self._place(x.buffer, x.offset))
            if isinstance(x, k.Address)
            else self._value(x)
            for x in s.operands
        ]
        if spelling.scratch_words:
            self._barriers += 1
            self._scratch_words = max(self._scratch_words, spelling.scratch_words)
            operands.append("scratch")
        if spelling.attribute:
            self._attributes[spelling.attribute] = None
        result = f"{self._value(s.result)} = " if s.result else ""
        self._line(f"{result}{name}({', '.join(operands)});")

    def _declare(self, buffer: Buffer, space: str, hint: str) -> None:
        name = self._scopes[-1].names[buffer] = self._name(hint)
        self._spaces[buffer] = space
        kind, extent = stored_type(buffer.dtype), f"[{buffer.size}] __attribute__((aligned(64)));"
        if kind == "half":  # without cl_khr_fp16, only a pointer may have this type
            self._line(f"{space}ushort {name}_bits{extent}")
            self._line(f"{space}half* {name} = ({space}half*){name}_bits;")
        else:
            self._line(f"{space}{kind} {name}{extent}")

    def _is_aligned(self, buffer: Buffer, address: Size, lanes: int) -> bool:
        factors = integers.terms_of(address).values()
        return buffer not in self._aliases and all(factor % lanes == 0 for factor in factors)

    def _pointer(self, s: k.Pointer) -> None:
        space, array, offset = self._place(s.buffer, s.offset)
        text = f"{array} + ({offset})"
        if s.conditions:
            assert s.fallback is not None
            text = f"{self._condition(s.conditions)} ? {text} : {self._place(s.fallback, 0)[1]}"
        self._spaces[s.alias] = space
        self._aliases.add(s.alias)
        if s.buffer in self._written:
            self._written.add(s.alias)
        name = self._scopes[-1].names[s.alias] = self._name("row")
        self._line(f"const {space}{stored_type(s.alias.dtype)}* {name} = {text};")

    def _value(self, value: Value) -> str:
        """An identifier or a literal for the value."""
        if isinstance(value, v.Literal):
            return number(value)
        if known := self._find(value):
            return known
        kind = value_type(value.dtype, value.lanes)
        if isinstance(value, v.Guarded):
            outside, name = self._spread(value.outside, value.lanes), self._name("t")
            self._line(f"{kind} {name} = {outside};")
            with self._scope(f"if ({self._condition(value.conditions)})"):
                self._line(f"{name} = {self._inline(value.inside, value.lanes)};")
        else:
            text, name = self._expression(value), self._name("t")
            self._line(f"const {kind} {name} = {text};")
        return self._remember(value, name)

    def _inline(self, value: Value, lanes: int) -> str:
        """The value without a name of its own, where it needs none."""
        is_operation = isinstance(value, v.Call | v.MultiplyAdd | v.Load)
        if is_operation and value.lanes == lanes and not self._find(value):
            return self._expression(value)
        return self._spread(value, lanes)

    def _spread(self, value: Value, lanes: int) -> str:
        text = self._value(value)
        return text if value.lanes == lanes else spread(text, value.dtype, lanes)

    def _expression(self, value: Value) -> str:
        match value:
            case v.Load():
                place = self._place(value.buffer, value.address)
                aligned = self._is_aligned(value.buffer, value.address, value.lanes)
                return self._speller.load(value.dtype, value.lanes, *place, aligned)
            case v.Words():
                space, array, address = self._place(value.buffer, value.address)
                return f"*(const {space}uint{value.lanes}*)({array} + ({address}))"
            case v.Call(function=Function.BITCAST, parts=(v.Load(dtype=dtypes.FLOAT16) as load,)):
                # Through a float, a NaN would come back with the driver's own bits.
                space, array, address = self._place(load.buffer, load.address)
                bits = f"(({space}{stored_type(value.dtype)}*){array})"
                return self._speller.load(value.dtype, value.lanes, space, bits, address)
            case v.Call():
                return self._speller.call(
                    value, [self._spread(p, value.lanes) for p in value.parts]
                )
            case v.MultiplyAdd():
                a, b, c = (self._spread(part, value.lanes) for part in value.parts)
                return self._speller.multiply_add(value.dtype, value.lanes, a, b, c)
            case v.DotProduct():
                total, *cells = (self._spread(part, value.lanes) for part in value.parts)
                name = self._speller.dot_product(value.dot, value.lanes)
                for a, b in zip(cells[::2], cells[1::2], strict=True):
                    total = f"{name}({total}, {a}, {b})"
                return total
            case v.Quad():
                return f"as_int({self._value(value.parts[0])})"
            case v.Integer():
                return self._size(value.sizes[0])
            case v.Vector():
                return self._speller.vector(value.dtype, [self._value(p) for p in value.parts])
            case v.Lanes():
                return f"{self._value(value.parts[0])}.s{''.join(f'{n:x}' for n in value.chosen)}"
        raise AssertionError(f"{value} is used outside the scope that declares it")

    def _condition(self, condition: v.Conditions | Value) -> str:
        if isinstance(condition, Value):
            return self._value(condition)
        tests = []
        for size, most in comparisons(condition):
            if most is not None:
                tests.append(f"(u{self._int})({self._size(size)}) <= {most}")
                continue
            terms = integers.terms_of(size).items()
            negative = integers.from_terms({m: -c for m, c in terms if c < 0})
            tests.append(f"{self._size(size + negative)} >= {self._size(negative)}")
        return " && ".join(tests)

    def _place(self, buffer: Buffer, address: Size) -> tuple[str, str, str]:
        """The address space, the array and the address."""
        name = self._buffer(buffer)
        return self._spaces.get(buffer, "global "), name, self._size(address)

    def _size(self, size: Size) -> str:
        return integers.spell(size, self._atom)

    def _atom(self, atom: Atom) -> str:
        if known := self._named_atom(atom):
            return known
        text = self._lookup(atom) if isinstance(atom, v.Lookup) else self._operation(atom)
        scope = self._outermost(atom.indexes)
        name = scope.names[atom] = self._name("i")
        scope.lines.append(f"const {self._int} {name} = {text};")
        return name

    def _operation(self, atom: Atom) -> str:
        assert isinstance(atom, integers.Operation)
        left, right = (f"({self._size(size)})" for size in (atom.left, atom.right))
        left, right = (re.sub(r"^\((\w+)\)$", r"\1", text) for text in (left, right))
        if isinstance(atom, algebra.Least):
            return f"{left} < {right} ? {left} : {right}"
        is_quotient = isinstance(atom, algebra.Quotient)
        if algebra.proves_nonnegative(atom.left):
            return f"(u{self._int}){left} {'/' if is_quotient else '%'} {right}"
        quotient = f"{self._speller.floor_divide(self._int)}({left}, {right})"
        return quotient if is_quotient else f"{left} - {quotient} * {right}"

    def _lookup(self, atom: v.Lookup) -> str:
        value, last = self._value(atom.value), self._size(atom.limit - 1)
        # Mesa 22's llvmpipe gets a signed comparison with a widened int wrong.
        return f"(ulong){value} <= (ulong)({last}) ? {value} : {value} < 0 ? 0 : {last}"

    def _bind(self, index: Index) -> str:
        name = self._scopes[-1].names[index] = self._name(index.name)
        return name

    @contextlib.contextmanager
    def _scope(self, *header: str, into: list[str] | None = None) -> Iterator[None]:
        self._scopes.append(Scope())
        yield
        lines = self._scopes.pop().lines
        target = self._scopes[-1].lines if into is None else into
        target += [
            *header[:-1],
            f"{header[-1]} {{",
            *(f"  {line}" for line in lines),
            "}",
        ]
