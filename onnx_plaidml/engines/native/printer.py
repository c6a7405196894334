"""Print a kernel as LLVM IR.

A kernel is a function that runs its work items from `first` to before `end`. Argument `n` is
`slots[picks[n]]`, so that one store binds a buffer in every launch. `scratch` is its thread's own.
"""

import contextlib
from collections.abc import Iterator

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import kernel as k
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.printing import KernelWalker, Printed, Scope, comparisons
from onnx_plaidml.dtypes import INT64
from onnx_plaidml.engines.native.dot_products import DotProducts
from onnx_plaidml.engines.native.instructions import Instructions, Named
from onnx_plaidml.engines.native.library import function_for
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.native.spelling import FROM_THE_LIBRARY, number, stored_type, value_type
from onnx_plaidml.tile import Index, Size, algebra, integers
from onnx_plaidml.tile.integers import Atom

THREAD_SCRATCH_BYTES = 16 * k.SCRATCH_BYTES
"""Only the pages that kernels touch take up memory."""

_NAMELESS = "@KERNEL"
_FOOTER = """\
attributes #0 = { noinline nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }
!0 = !{!"llvm.loop.unroll.full"}
!1 = !{!"llvm.loop.unroll.disable"}
!2 = distinct !{!2, !0}
!3 = distinct !{!3, !1}
"""


class LLVMPrinter:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._declarations: dict[str, str] = {}

    def print(self, kernel: k.Kernel, has_long_indexes: bool) -> Printed:
        return _Walker(kernel, self._processor, self._declarations).print()

    def named(self, name: str, text: str) -> str:
        return text.replace(_NAMELESS, f"@{name}")

    def header(self) -> str:
        return "".join(f"{line}\n" for line in self._declarations.values()) + _FOOTER


class _Walker(KernelWalker):
    """Index arithmetic is done once, in the outermost scope that has its operands."""

    def __init__(
        self, kernel: k.Kernel, processor: Processor, declarations: dict[str, str]
    ) -> None:
        super().__init__(kernel)
        self._processor, self._declarations = processor, declarations
        self._spell = Instructions(processor, self._emit, self._value, declarations)
        self._depths: dict[str, int] = {}
        """The scope that defines each name. Arguments and numbers have none."""
        self._exits: list[str] = []
        self._cells: dict[Value, str] = {}
        self._scratch_used = 0

    def print(self) -> Printed:
        assert self._kernel.thread is None, "a processor has no work-groups"
        item = Index("item", self._kernel.items, is_axis=False)
        with self._loop(item, "%first", "%end"):
            self._body(item)
        arguments = [("ptr", name) for name in self._buffers.values()]
        arguments += [("i64", name) for name in self._sizes.values()]
        fetching = "".join(
            f"  {name}.pick = getelementptr i64, ptr %picks, i64 {n}\n"
            f"  {name}.number = load i64, ptr {name}.pick\n"
            f"  {name}.slot = getelementptr i64, ptr %slots, i64 {name}.number\n"
            f"  {name} = load {kind}, ptr {name}.slot\n"
            for n, (kind, name) in enumerate(arguments)
        )
        arguments += [("ptr", "%scratch"), ("i64", "%first"), ("i64", "%end")]
        listed = ", ".join(map(" ".join, arguments)).replace("ptr ", "ptr noalias ")
        body = "".join(f"  {line}\n" for line in self._scopes[0].lines)
        return self._printed(
            f"define internal void {_NAMELESS}.items({listed}) #0 {{\n{body}  ret void\n}}\n"
            f"define void {_NAMELESS}(ptr %slots, ptr %picks, ptr %scratch, i64 %first, i64 %end)"
            f" #0 {{\n{fetching}  call void {_NAMELESS}.items({listed})\n  ret void\n}}\n"
        )

    def _statement(self, s: k.Statement) -> None:
        match s:
            case k.Loop():
                count = self._size(s.count)
                self._forget_changing()
                with self._loop(s.index, "0", count, s.is_unrolled):
                    self._block(s.body)
            case k.Branch(condition=()):
                self._block(s.body)
            case k.Branch():
                self._branch(s)
            case k.Break():
                self._line(f"br label {self._exits[-1]}")
                self._line(_label(self._name("unreached")))
            case k.Let():
                self._scopes[-1].names[s.index] = self._position(s.value)
            case k.Assign():
                self._assign(s)
            case k.Store():
                cells = self._spell.stored(self._spread(s.value, s.lanes), s.buffer.dtype, s.lanes)
                kind, place = stored_type(s.buffer.dtype, s.lanes), self._place(s.buffer, s.address)
                self._line(f"store {kind} {cells}, ptr {place}, align 1")
            case k.Private():
                self._private(s.buffer)
            case k.Pointer():
                self._pointer(s)
            case k.Prefetch():
                # Read, into the second cache, as data.
                how = [("i32", "0"), ("i32", "2"), ("i32", "1")]
                cell = "ptr", self._place(s.buffer, s.address)
                self._line(self._spell.invocation("void", "llvm.prefetch.p0", [cell, *how]))

    @contextlib.contextmanager
    def _loop(self, index: Index, first: str, end: str, unrolls: bool = False) -> Iterator[None]:
        name = self._name(index.name)
        self._exits.append(f"{name}.exit")
        with self._scope() as body:
            self._scopes[-1].names[index] = name
            self._depths[name] = len(self._scopes) - 1
            yield
        self._exits.pop()
        self._scopes[-1].lines += [
            f"{name}.any = icmp slt i64 {first}, {end}",
            f"br i1 {name}.any, label {name}.enter, label {name}.exit",
            f"{_label(name + '.enter')} br label {name}.loop",
            f"{_label(name + '.loop')}",
            f"  {name} = phi i64 [{first}, {name}.enter], [{name}.next, {name}.step]",
            *body,
            f"  br label {name}.step",
            f"{_label(name + '.step')}",
            f"  {name}.next = add nuw nsw i64 {name}, 1",
            f"  {name}.more = icmp slt i64 {name}.next, {end}",
            f"  br i1 {name}.more, label {name}.loop, label {name}.exit, "
            f"!llvm.loop !{2 if unrolls else 3}",
            _label(f"{name}.exit"),
        ]

    def _branch(self, s: k.Branch) -> None:
        condition = self._condition(s.condition)
        with self._scope() as body:
            self._block(s.body)
        with self._scope() as otherwise:
            self._block(s.otherwise)
        self._either(condition, body, otherwise)

    def _either(self, condition: str, yes: list[str], no: list[str]) -> None:
        name = self._name("if")
        self._line(f"br i1 {condition}, label {name}.yes, label {name}.no")
        for side, lines in (("yes", yes), ("no", no)):
            self._scopes[-1].lines += [_label(f"{name}.{side}"), *lines, f"  br label {name}.end"]
        self._line(_label(f"{name}.end"))

    def _assign(self, s: k.Assign) -> None:
        variable = s.variable
        value, kind = self._spread(s.value, variable.lanes), _type_of(variable)
        if s.declares:
            self._cells[variable] = self._cell(variable.name, kind)
        self._line(f"store {kind} {value}, ptr {self._cells[variable]}")

    def _cell(self, hint: str, kind: str) -> str:
        """Memory for a variable, which LLVM turns into a register."""
        name = self._name(hint)
        self._scopes[0].lines.append(f"{name} = alloca {kind}")
        return name

    def _private(self, buffer: Buffer) -> None:
        place = self._hoisted("getelementptr i8, ptr {}, i64 {}", "%scratch", self._scratch_used)
        self._scopes[-1].names[buffer] = place
        self._scratch_used += -(-int(buffer.size) * buffer.dtype.itemsize // 64) * 64
        assert self._scratch_used <= THREAD_SCRATCH_BYTES

    def _pointer(self, s: k.Pointer) -> None:
        place = self._place(s.buffer, s.offset)
        if s.conditions:
            assert s.fallback is not None
            condition, fallback = self._condition(s.conditions), self._buffer(s.fallback)
            place = self._hoisted("select i1 {}, ptr {}, ptr {}", condition, place, fallback)
        if s.buffer in self._written:
            self._written.add(s.alias)
        self._scopes[-1].names[s.alias] = place

    def _value(self, value: Value) -> str:
        """A name or a literal for the value."""
        if isinstance(value, v.Literal):
            return number(value)
        if isinstance(value, Named):
            return value.name
        return self._find(value) or self._remember(value, self._computed(value))

    def _spread(self, value: Value, lanes: int) -> str:
        if isinstance(value, v.Literal):
            return number(value, lanes)
        name = self._value(value)
        if value.lanes == lanes:
            return name
        if not (spread := self._find((name, lanes))):
            spread = self._spell.spread(name, value.dtype, lanes)
            self._scopes[-1].names[name, lanes] = spread
        return spread

    def _computed(self, value: Value) -> str:
        spell, lanes = self._spell, value.lanes
        match value:
            case v.Variable():
                return self._emit(f"load {_type_of(value)}, ptr {self._cells[value]}")
            case v.Spaced():
                return spell.loaded(self._spaced(value), value.dtype, lanes)
            case v.Load():
                place = self._place(value.buffer, value.address)
                cells = self._emit(f"load {stored_type(value.dtype, lanes)}, ptr {place}, align 1")
                return spell.loaded(cells, value.dtype, lanes)
            case v.Guarded():
                return self._guarded(value)
            case v.Integer():
                return self._size(value.sizes[0])
            case v.Vector():
                return spell.vector([self._value(part) for part in value.parts], value.dtype)
            case v.Quad():
                return self._emit(f"bitcast <4 x i8> {self._value(value.parts[0])} to i32")
            case v.Lanes():
                whole = value.parts[0]
                return spell.lanes(self._value(whole), whole.dtype, whole.lanes, value.chosen)
        operands = [self._spread(part, lanes) for part in value.parts]
        if isinstance(value, v.DotProduct):
            dots = DotProducts(value, self._processor, spell, self._emit)
            return dots.instructions(operands) or self._value(dots.formula(operands))
        is_real = dtypes.is_float(value.dtype)
        if isinstance(value, v.Call) and is_real and value.function in FROM_THE_LIBRARY:
            name, kind = function_for(value, self._processor, self._declarations), _type_of(value)
            return self._emit(f"call {kind} @{name}({', '.join(f'{kind} {x}' for x in operands)})")
        return spell.operation(value, operands)

    def _spaced(self, value: v.Spaced) -> str:
        """Whole vectors that cover the cells, the last of which ends with them, and shuffles."""
        lanes, low, high = value.lanes, min(value.offsets), max(value.offsets)
        width, mask = min(lanes, high - low + 1), value.mask and self._value(value.mask)
        part_kind, kind = f"<{width} x {stored_type(value.dtype)}>", stored_type(value.dtype, lanes)
        result = "poison"
        for start in [*range(low, high + 1 - width, width), high + 1 - width]:
            place = self._place(value.buffer, value.address + start)
            load = f"load {part_kind}, ptr {place}, align 1"
            wanted = {at - start: lane for lane, at in enumerate(value.offsets)}
            if mask:
                picks = [wanted.get(cell, lanes) for cell in range(width)]
                own = self._shuffled(f"<{lanes} x i1>", mask, "zeroinitializer", picks)
                load = self._spell.masked_load(value.dtype, width, place, own)
            picks = [at - start if 0 <= at - start < width else -1 for at in value.offsets]
            part = self._shuffled(part_kind, self._emit(load), "poison", picks)
            kept = [lane if pick < 0 else lanes + lane for lane, pick in enumerate(picks)]
            result = self._shuffled(kind, result, part, kept)
        return result

    def _shuffled(self, kind: str, first: str, second: str, picks: list[int]) -> str:
        order = ", ".join(f"i32 {max(pick, 0)}" for pick in picks)
        return self._emit(
            f"shufflevector {kind} {first}, {kind} {second}, <{len(picks)} x i32> <{order}>"
        )

    def _guarded(self, value: v.Guarded) -> str:
        condition, kind = self._condition(value.conditions), _type_of(value)
        cell = self._cell("guarded", kind)
        self._line(f"store {kind} {self._spread(value.outside, value.lanes)}, ptr {cell}")
        with self._scope() as inside:
            self._line(f"store {kind} {self._spread(value.inside, value.lanes)}, ptr {cell}")
        self._either(condition, inside, [])
        return self._emit(f"load {kind}, ptr {cell}")

    def _condition(self, condition: v.Conditions | Value) -> str:
        if isinstance(condition, Value):
            return self._value(condition)
        tests = [
            self._hoisted("icmp sge i64 {}, 0", self._size(size))
            if most is None
            else self._hoisted("icmp ule i64 {}, {}", self._size(size), most)
            for size, most in comparisons(condition)
        ]
        return self._joined("and i1 {}, {}", tests)

    def _place(self, buffer: Buffer, address: Size) -> str:
        """A chain of pointers, one for each scope that moves the address, and then the offset."""
        step = f"getelementptr {stored_type(buffer.dtype)}, ptr {{}}, i64 {{}}"
        terms, offset = self._terms(address)
        by_depth: dict[int, list[str]] = {}
        for term in terms:
            by_depth.setdefault(self._depth(term), []).append(term)
        place = self._buffer(buffer)
        for depth in sorted(by_depth):
            place = self._hoisted(step, place, self._joined("add i64 {}, {}", by_depth[depth]))
        # Left beside its use, the offset becomes part of the instruction.
        return self._emit(step.format(place, offset)) if offset else place

    def _position(self, position: Size | Value) -> str:
        if isinstance(position, Value):
            return self._value(v.cast(position, INT64))
        return self._size(position)

    def _size(self, size: Size) -> str:
        terms, offset = self._terms(size)
        if not terms:
            return str(offset)
        total = self._joined("add i64 {}, {}", terms)
        return self._hoisted("add i64 {}, {}", total, offset) if offset else total

    def _terms(self, size: Size) -> tuple[list[str], int]:
        terms = integers.terms_of(size)
        products = [
            self._joined("mul i64 {}, {}", [*map(self._atom, atoms), *[str(n)] * (n != 1)])
            for atoms, n in sorted(terms.items())
            if atoms
        ]
        return products, terms.get((), 0)

    def _atom(self, atom: Atom) -> str:
        if known := self._named_atom(atom):
            return known
        name = self._lookup(atom) if isinstance(atom, v.Lookup) else self._operation(atom)
        self._scopes[-1].names[atom] = name
        return name

    def _operation(self, atom: Atom) -> str:
        assert isinstance(atom, integers.Operation)
        left, right = self._size(atom.left), self._size(atom.right)
        if isinstance(atom, algebra.Least):
            return self._extreme("smin", left, right)
        if not isinstance(atom.right, int):  # in an empty tensor it may be 0
            right = self._extreme("smax", right, "1")
        if algebra.proves_nonnegative(atom.left):
            quotient = self._hoisted("udiv i64 {}, {}", left, right)
        else:  # the floor of a negative quotient is ~(~left / right)
            sign = self._hoisted("ashr i64 {}, 63", left)
            flipped = self._hoisted("xor i64 {}, {}", left, sign)
            quotient = self._hoisted("udiv i64 {}, {}", flipped, right)
            quotient = self._hoisted("xor i64 {}, {}", quotient, sign)
        if isinstance(atom, algebra.Quotient):
            return quotient
        whole = self._hoisted("mul i64 {}, {}", quotient, right)
        return self._hoisted("sub i64 {}, {}", left, whole)

    def _lookup(self, atom: v.Lookup) -> str:
        capped = self._extreme("smin", self._position(atom.value), self._size(atom.limit - 1))
        return self._extreme("smax", capped, "0")

    def _extreme(self, name: str, left: str, right: str) -> str:
        form = self._spell.invocation("i64", f"llvm.{name}.i64", [("i64", "{}")] * 2)
        return self._hoisted(form, left, right)

    def _joined(self, form: str, operands: list[str]) -> str:
        """The outermost operands come first, so that their part leaves the inner loops."""
        result, *others = sorted(operands, key=self._depth)
        for other in others:
            result = self._hoisted(form, result, other)
        return result

    def _hoisted(self, form: str, *operands: str | int) -> str:
        """An instruction that can neither trap nor read memory."""
        depth, text = max(map(self._depth, operands)), form.format(*operands)
        scope = self._scopes[depth]
        if text not in scope.names:
            name = scope.names[text] = self._name("i")
            self._depths[name] = depth
            scope.lines.append(f"{name} = {text}")
        return scope.names[text]

    def _depth(self, operand: str | int) -> int:
        return self._depths.get(str(operand), 0)

    def _emit(self, instruction: str) -> str:
        name = self._name("t")
        self._depths[name] = len(self._scopes) - 1
        self._line(f"{name} = {instruction}")
        return name

    def _name(self, hint: str) -> str:
        return f"%{super()._name(hint)}"

    @contextlib.contextmanager
    def _scope(self) -> Iterator[list[str]]:
        """Gives the list that will hold its lines. Until then, the outer scopes can gain more."""
        lines: list[str] = []
        self._scopes.append(Scope())
        yield lines
        lines += (f"  {line}" for line in self._scopes.pop().lines)


def _label(name: str) -> str:
    return f"{name[1:]}:"


def _type_of(value: Value) -> str:
    return value_type(value.dtype, value.lanes)
