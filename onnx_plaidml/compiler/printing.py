"""What the printers of kernels have in common. Each engine has one, for its own language."""

import abc
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from onnx_plaidml.compiler.ir import kernel as k
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.tile import Index, Size, integers
from onnx_plaidml.tile.integers import Atom
from onnx_plaidml.tile.sizes import unravel


class Printed(NamedTuple):
    """A kernel's text without its name, so that equal kernels have equal text."""

    text: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    """The integer arguments, which follow the buffers."""


class Printer(Protocol):
    """Prints the kernels of one module."""

    def print(self, kernel: k.Kernel, has_long_indexes: bool) -> Printed: ...

    def named(self, name: str, text: str) -> str:
        """A printed kernel's whole source."""

    def header(self) -> str:
        """The definitions that the kernels so far need."""


@dataclass
class Scope:
    lines: list[str] = field(default_factory=list)
    names: dict[Any, str] = field(default_factory=dict)
    """The identifiers of the indexes, atoms, values and buffers defined here."""


class KernelWalker(abc.ABC):
    """Goes through one kernel, and knows what has a name that still holds."""

    def __init__(self, kernel: k.Kernel) -> None:
        self._kernel = kernel
        self._scopes = [Scope()]
        self._counts: Counter[str] = Counter()
        self._buffers: dict[Buffer, str] = {}
        self._sizes: dict[Atom, str] = {}
        self._written = set(_stored_to(kernel.body))
        self._changing: list[tuple[Scope, Value]] = []
        self._is_changing: dict[Value, bool] = {}

    @abc.abstractmethod
    def _statement(self, s: k.Statement) -> None: ...

    def _body(self, item: Index) -> None:
        """The whole kernel, for the work item or work-group with this number."""
        grid = self._kernel.grid
        positions = unravel(item, [index.extent for index in grid])
        self._block([*map(k.Let, grid, positions), *self._kernel.body])

    def _block(self, statements: Sequence[k.Statement]) -> None:
        for statement in statements:
            self._statement(statement)
            if not isinstance(statement, k.Let | k.Pointer | k.Prefetch):
                self._forget_changing()

    def _printed(self, text: str) -> Printed:
        return Printed(text, tuple(self._buffers), tuple(map(integers.as_poly, self._sizes)))

    def _buffer(self, buffer: Buffer) -> str:
        """One that the kernel does not declare becomes a parameter."""
        name = self._find(buffer) or self._buffers.get(buffer)
        if name is None:
            role = "out" if buffer in self._written else "weights" if buffer.contents else "in"
            name = self._buffers[buffer] = self._name(role)
        return name

    def _named_atom(self, atom: Atom) -> str | None:
        """None if the kernel has yet to compute it. The host supplies what has no indexes."""
        if known := self._find(atom.owner if isinstance(atom, integers.Counter) else atom):
            return known
        if isinstance(atom, integers.Counter) or not atom.indexes:
            return self._sizes.get(atom) or self._sizes.setdefault(atom, self._name("size"))
        return None

    def _outermost(self, indexes: frozenset[Index]) -> Scope:
        """Where arithmetic on these indexes can go."""
        if v.DATA in indexes:
            return self._scopes[-1]
        inner = (s for s in reversed(self._scopes) if any(i in s.names for i in indexes))
        return next(inner, self._scopes[0])

    def _remember(self, value: Value, name: str) -> str:
        self._scopes[-1].names[value] = name
        if self._can_change(value):
            self._changing.append((self._scopes[-1], value))
        return name

    def _can_change(self, value: Value) -> bool:
        if value not in self._is_changing:
            reads_output = isinstance(value, v.Load) and value.buffer in self._written
            changes = value.is_variable or reads_output or any(map(self._can_change, value.parts))
            self._is_changing[value] = changes
        return self._is_changing[value]

    def _forget_changing(self) -> None:
        for scope, value in self._changing:
            del scope.names[value]
        self._changing.clear()

    def _find(self, thing: Any) -> str | None:
        for scope in reversed(self._scopes):
            if thing in scope.names:
                return scope.names[thing]
        return None

    def _name(self, hint: str) -> str:
        # The underscore keeps clear of the language's own names, such as float4.
        stem = re.sub(r"[^a-z]", "", hint) or "i"
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem] - 1}"

    def _line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)


def comparisons(conditions: v.Conditions) -> Iterator[tuple[Size, int | None]]:
    """Each size that must not be negative, and its greatest value if that is bounded too.

    Two bounds on one position are a single unsigned comparison.
    """
    waiting = list(conditions)
    while waiting:
        size = waiting.pop(0)
        opposite = [c for c in waiting if isinstance(span := c + size, int) and span >= 0]
        if opposite:
            waiting.remove(opposite[0])
        yield size, int(size + opposite[0]) if opposite else None


def _stored_to(statements: Sequence[k.Statement]) -> Iterator[Buffer]:
    for statement in statements:
        if isinstance(statement, k.Store | k.Atomic):
            yield statement.buffer
        elif isinstance(statement, k.Instruction):
            addresses = (each for each in statement.operands if isinstance(each, k.Address))
            yield from (address.buffer for address in addresses if address.is_written)
        elif isinstance(statement, k.Loop):
            yield from _stored_to(statement.body)
        elif isinstance(statement, k.Branch):
            yield from _stored_to([*statement.body, *statement.otherwise])
