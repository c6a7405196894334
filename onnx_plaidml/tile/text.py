"""Print a program in PlaidML's Tile language.

Whatever Tile 0.7 lacks is printed as a call that it does not know, such as `erf(X)`.
"""

import collections
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.functions import Function as F
from onnx_plaidml.tile.integers import Atom, Counter, Index, Poly, Size, spell, substitute
from onnx_plaidml.tile.program import Program
from onnx_plaidml.tile.sizes import indexes

_OPERATORS = {
    F.NEG: "-{}",
    F.ADD: "{} + {}",
    F.SUB: "{} - {}",
    F.MUL: "{} * {}",
    F.DIV: "{} / {}",
    F.EQUAL: "{} == {}",
    F.LESS: "{} < {}",
    F.LESS_EQUAL: "{} <= {}",
    F.NOT: "~{}",
    F.AND: "{} & {}",
    F.OR: "{} | {}",
    F.XOR: "{} ^ {}",
    F.SHIFT_LEFT: "{} << {}",
    F.SHIFT_RIGHT: "{} >> {}",
    F.SELECT: "{} ? {} : {}",
}
_CASTS = {"f": "as_float", "i": "as_int", "u": "as_uint"}
_KEYWORDS = ("function", "default", "no_defract")


class Text(NamedTuple):
    code: str
    inputs: tuple[str, ...]
    weights: dict[str, t.Constant]
    """The function's further parameters."""
    outputs: tuple[str, ...]


def identifiers(prefix: str, names: Sequence[str]) -> list[str]:
    """Distinct Tile names: `prefix` and the name, with `_` for each character that Tile refuses.

    Where two would be equal, the one that was changed, or else the later, ends in `_2`, `_3`...
    """
    taken = _Names()
    unchanged_first = sorted(range(len(names)), key=lambda n: _plain(names[n]) != names[n])
    given = {n: taken.new(prefix + names[n]) for n in unchanged_first}
    return [given[n] for n in range(len(names))]


def program_text(
    program: Program,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    literals: bool = False,
    check_shapes: bool = False,
    stem: Callable[[Any], str] = lambda origin: "T",
) -> Text:
    """The program as one Tile function.

    inputs, outputs: Tile names for these; numbered ones by default.
    literals: whether scalar constants are written as numbers, for people. PlaidML miscompiles some.
    check_shapes: whether the function refuses inputs of other sizes.
    stem: given a statement's origin, the start of its name.
    """
    if inputs is None:
        inputs = [f"I{n}" for n in range(len(program.inputs))]
    if outputs is None:
        outputs = [f"O{n}" for n in range(len(program.outputs))]
    return _Printer(program, inputs, outputs, literals, stem).text(check_shapes)


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


class _Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: collections.Counter[str] = collections.Counter()

    def new(self, wish: str) -> str:
        name = wish = _plain(wish)
        while name in self._taken:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish] + 1}"
        self._taken.add(name)
        return name


class _Printer:
    def __init__(
        self,
        program: Program,
        inputs: Sequence[str],
        outputs: Sequence[str],
        literals: bool,
        stem: Callable[[Any], str],
    ) -> None:
        self._program, self._inputs, self._outputs = program, tuple(inputs), tuple(outputs)
        self._literals, self._stem = literals, stem
        self._taken = _Names([*inputs, *outputs])
        self._names: dict[t.Tensor, str] = dict(zip(program.inputs, inputs, strict=True))
        self._weights: dict[str, t.Constant] = {}
        self._lines: list[str] = []
        self._indexes: dict[Index, str] = {}
        self._index_names = _Names()

    def text(self, check_shapes: bool) -> Text:
        program = self._program
        parameters = [self._parameter(tensor, check_shapes) for tensor in program.inputs]
        wanted = dict(zip(program.outputs[::-1], self._outputs[::-1], strict=True))
        for tensor in program.tensors:
            if isinstance(tensor, t.Constant):
                self._constant(tensor, parameters)
            elif not isinstance(tensor, t.Input):
                self._names[tensor] = wanted.get(tensor) or self._temporary(tensor)
                self._statement(tensor)
        for tensor, name in zip(program.outputs, self._outputs, strict=True):
            if self._names[tensor] != name:
                self._lines.append(f"{name} = {self._names[tensor]}")
        head = ",".join(f"\n  {parameter}" for parameter in parameters)
        body = "".join(f"  {line};\n" for line in self._lines)
        code = f"function ({head}\n) -> ({', '.join(self._outputs)}) {{\n{body}}}\n"
        return Text(code, self._inputs, self._weights, self._outputs)

    def _parameter(self, tensor: t.Tensor, check_shape: bool) -> str:
        """A parameter can only name its sizes, not state them."""
        name = self._names[tensor]
        sizes = [
            spell(size) if isinstance(size, Poly) else self._taken.new(f"D{size}")
            for size in tensor.shape
        ]
        if check_shape and sizes:
            self._names[tensor] = self._taken.new("Checked")
            matched = (f"match({a}, {b})" for a, b in zip(sizes, tensor.shape, strict=True))
            self._lines.append(f"{self._names[tensor]} = {_call('reshape', name, *matched)}")
        named = check_shape or not all(isinstance(size, int) for size in tensor.shape)
        return f"{name}[{', '.join(sizes)}]" if named else name

    def _constant(self, tensor: t.Constant, parameters: list[str]) -> None:
        literal = _literal(tensor) if self._literals else None
        self._names[tensor] = name = literal or self._taken.new(f"W{len(self._weights)}")
        if not literal:
            self._weights[name] = tensor
            parameters.append(name)

    def _temporary(self, tensor: t.Tensor) -> str:
        stem = _plain(self._stem(tensor.origin))
        return self._taken.new(f"{stem if stem[:1].isupper() else 'T' + stem}{len(self._lines)}")

    def _statement(self, tensor: t.Tensor) -> None:
        name = self._names[tensor]
        operands = [self._names[operand] for operand in tensor.operands]
        self._indexes, self._index_names = {}, _Names(_KEYWORDS)
        match tensor:
            case t.Contraction():
                self._contraction(tensor)
            case t.View():
                self._view(tensor)
            case t.Concat():
                self._concat(tensor)
            case t.Gather() if not _takes_rows(tensor):
                read = self._read(tensor.source, tensor.positions)
                self._lines.append(f"{self._target(name, tensor.axes)} = =({read})")
            case t.Scatter():
                sign = tensor.aggregate.value if tensor.aggregate else "="
                cell = ", ".join(map(self._position, tensor.positions))
                target = f"{name}[{cell} : {', '.join(map(spell, tensor.shape))}]"
                read = self._read(tensor.updates, tensor.axes)
                self._lines.append(f"{target} = {sign}({read}) default {operands[0]}")
            case _:
                self._lines.append(f"{name} = {self._expression(tensor, operands)}")

    def _expression(self, tensor: t.Tensor, operands: Sequence[str]) -> str:
        match tensor:
            case t.Elementwise(function=F.CAST | F.DEMOTE):
                return _cast(operands[0], tensor.dtype)
            case t.Elementwise(function=F.BITCAST):
                return _call(f"bits_as_{tensor.dtype.name}", *operands)
            case t.Elementwise() if tensor.function in _OPERATORS:
                return _OPERATORS[tensor.function].format(*operands)
            case t.Elementwise():
                return _call(tensor.function.value, *operands)
            case t.Reshape():
                return _call("reshape", *operands, *map(spell, tensor.shape))
            case t.Gather():
                return _call("gather", *operands)
            case t.Cumulate():
                return _call(f"running_{tensor.aggregate.name.lower()}", *operands, tensor.axis)
            case t.TopK():
                function = "top_k" if tensor.largest else "bottom_k"
                return _call(function, *operands, spell(tensor.shape[-1]))
            case t.Iota():
                return _call("iota", spell(tensor.shape[0]))
            case t.Sizes():
                values = _call("sizes", *map(spell, tensor.values))
                return _call("reshape", values, *map(spell, tensor.shape))
            case t.Scan():
                names = identifiers("B", [parameter.name for parameter in tensor.body.inputs])
                results = [f"Next{n}" for n in range(tensor.results)]
                results += ["GoesOn"] * tensor.has_verdict
                body = program_text(tensor.body, names, results, literals=self._literals)
                code = body.code.strip().replace("\n", "\n  ")
                initial, captured, limit = tensor.split(operands)
                trips = _call("min", spell(tensor.trips), limit) if limit else spell(tensor.trips)
                return _call("scan", trips, *initial, *captured, code)
            case t.Outcome() if tensor.number == tensor.scan.results:
                return _call("trips_made", *operands)
            case t.Outcome() if tensor.number >= len(tensor.scan.initial):
                return _call("stack", *operands, tensor.number)
            case t.Outcome():
                is_history = tensor.scan.recorded[tensor.number]
                return _call("history" if is_history else "last_state", *operands, tensor.number)
        raise TypeError(f"{tensor} has no text")

    def _contraction(self, tensor: t.Contraction) -> None:
        target = self._target(self._names[tensor], tensor.axes)
        term = " * ".join(self._read(read.tensor, read.positions) for read in tensor.reads)
        # An index that is alone on an axis of its own size needs no bound.
        bounded = {
            position
            for read in tensor.reads
            for position, size in zip(read.positions, read.tensor.shape, strict=True)
            if isinstance(position, Index) and position.extent == size
        }
        bounds = [i for i in tensor.reduced if i not in bounded and i.extent != 1]
        constraints = "".join(f", {self._position(i)} < {spell(i.extent)}" for i in bounds)
        self._lines.append(f"{target} = {tensor.aggregate.value}({term}){constraints}")

    def _view(self, tensor: t.View) -> None:
        default = ""
        if tensor.fill is not None and not is_zero(tensor.fill):
            filled = self._temporary(tensor)
            self._lines.append(
                f"{self._target(filled, tensor.axes)} = =({self._read(tensor.fill, ())})"
            )
            default = f" default {filled}"
        target = self._target(self._names[tensor], tensor.axes)
        read = self._read(tensor.read.tensor, tensor.read.positions)
        self._lines.append(f"{target} = =({read}){default}")

    def _concat(self, tensor: t.Concat) -> None:
        """Each piece is written over the result so far."""
        cell, axis = indexes("i", tensor.shape), tensor.axis
        start: Size = 0
        default = ""
        for number, piece in enumerate(tensor.pieces, 1):
            last = number == len(tensor.pieces)
            name = self._names[tensor] if last else self._temporary(tensor)
            target = self._target(name, cell)
            read = self._read(piece, (*cell[:axis], cell[axis] - start, *cell[axis + 1 :]))
            self._lines.append(f"{target} = =({read}){default}")
            start, default = start + piece.shape[axis], f" default {name}"

    def _target(self, name: str, axes: Sequence[Index]) -> str:
        sizes = ", ".join(spell(axis.extent) for axis in axes)
        return f"{name}[{', '.join(map(self._position, axes))} : {sizes}]" if axes else f"{name}[]"

    def _read(self, tensor: t.Tensor, positions: Sequence[t.Position]) -> str:
        name = self._names[tensor]
        if not name[0].isupper():  # a literal cannot be read by position
            self._lines.append(f"{(scalar := self._temporary(tensor))} = {name}")
            name = scalar
        return f"{name}[{', '.join(map(self._position, positions))}]"

    def _position(self, position: t.Position) -> str:
        if isinstance(position, t.Read):
            return self._read(position.tensor, position.positions)
        if isinstance(position, Poly):
            position = substitute(position, {i: 0 for i in position.indexes if i.extent == 1})
        return spell(position, self._atom)

    def _atom(self, atom: Atom) -> str:
        if not isinstance(atom, Counter):
            return atom.spell(self._atom)
        if atom.owner not in self._indexes:
            wish = _plain(atom.owner.name.lower())
            self._indexes[atom.owner] = self._index_names.new(
                wish if wish[:1].isalpha() else f"i{wish}"
            )
        return self._indexes[atom.owner]


def _call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))})"


def _cast(operand: str, dtype: DType) -> str:
    if dtype.kind in _CASTS:
        return _call(_CASTS[dtype.kind], operand, 8 * dtype.itemsize)
    return _call(f"as_{dtype.name}", operand)


def _literal(tensor: t.Constant) -> str | None:
    if tensor.rank or not dtypes.is_arithmetic(tensor.dtype) or not np.isfinite(tensor.array):
        return None
    if not dtypes.is_float(tensor.dtype):
        return str(int(tensor.array))
    number = dtypes.widened(tensor.dtype).type(tensor.array)
    return np.format_float_positional(number, trim="0")


def is_zero(tensor: t.Tensor) -> bool:
    """Whether this is what Tile leaves in the cells that an assignment does not reach."""
    return isinstance(tensor, t.Constant) and not any(tensor.array.tobytes())


def _takes_rows(gather: t.Gather) -> bool:
    """Whether this is Tile's own `gather`: whole rows, by all cells of one table in order."""
    table, *others = gather.positions
    if not isinstance(table, t.Read):
        return False
    in_order = (*table.positions, *others) == gather.axes
    return in_order and gather.shape == (*table.tensor.shape, *gather.source.shape[1:])
