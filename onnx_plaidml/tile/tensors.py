"""Tile's statements. Each is an immutable tensor that holds its own definition.

Build them with the functions of `tile.build`, which check them. Every statement gives a formula
for each cell of its result, so none depends on an order of evaluation.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, dataclass_transform

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile.functions import Aggregate, Function
from onnx_plaidml.tile.integers import Index, Shape, Size, indexes_in, product

if TYPE_CHECKING:
    from onnx_plaidml.tile.program import Program

T = TypeVar("T")
Operand: TypeAlias = "Tensor | float | Size"
"""A tensor, or a number that takes the type of the tensor beside it."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def _statement(cls: Any) -> Any:
    return dataclass(frozen=True, eq=False, repr=False)(cls)


def _binary(function: Function, swapped: bool = False) -> Any:
    def method(self: Tensor, other: Operand) -> Tensor:
        return build.apply(function, *((other, self) if swapped else (self, other)))

    return method


@_statement
class Tensor:
    """A value of a Tile program. Tensors compare and hash by identity."""

    shape: Shape
    dtype: DType
    origin: Any = field(default=None, kw_only=True)
    """The node that this was lowered from. Set once, by `program.label`."""

    __array_ufunc__ = None  # NumPy scalars defer to our reflected operators
    __iter__ = None  # indexing builds a Read, so Python must not iterate with it

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return ()

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        """The same statement on other tensors of the same shapes and types."""
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {dtypes.name_of(self.dtype)}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value while a program is built; use `where`")

    def __getitem__(self, positions: Size | Sequence[Size]) -> Read:
        positions = tuple(positions) if isinstance(positions, Sequence) else (positions,)
        if len(positions) != self.rank:
            raise ModelError(f"a tensor has rank {self.rank} where {len(positions)} is needed")
        return Read(self, positions)

    def __neg__(self) -> Tensor:
        return build.apply(Function.NEG, self)

    def __abs__(self) -> Tensor:
        return build.apply(Function.ABS, self)

    def __invert__(self) -> Tensor:
        return build.apply(Function.NOT, self)

    if TYPE_CHECKING:

        def __add__(self, other: Operand) -> Tensor: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __add__
        __truediv__ = __rtruediv__ = __and__ = __or__ = __xor__ = __add__
        __lshift__ = __rshift__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
    else:
        __add__, __radd__ = _binary(Function.ADD), _binary(Function.ADD, True)
        __sub__, __rsub__ = _binary(Function.SUB), _binary(Function.SUB, True)
        __mul__, __rmul__ = _binary(Function.MUL), _binary(Function.MUL, True)
        __truediv__, __rtruediv__ = _binary(Function.DIV), _binary(Function.DIV, True)
        __and__, __or__, __xor__ = map(_binary, (Function.AND, Function.OR, Function.XOR))
        __lshift__, __rshift__ = map(_binary, (Function.SHIFT_LEFT, Function.SHIFT_RIGHT))
        __lt__, __gt__ = _binary(Function.LESS), _binary(Function.LESS, True)
        __le__, __ge__ = _binary(Function.LESS_EQUAL), _binary(Function.LESS_EQUAL, True)


@dataclass(frozen=True, eq=False)
class Read:
    """A cell of a tensor, at positions that are affine in some indexes."""

    tensor: Tensor
    positions: Shape

    def __mul__(self, other: Read) -> tuple[Read, Read]:
        return self, other

    @property
    def indexes(self) -> tuple[Index, ...]:
        """The indexes that the positions use, in order of appearance."""
        found = (i for p in self.positions for i in sorted(indexes_in(p), key=lambda i: i.name))
        return tuple(dict.fromkeys(found))

    @property
    def is_whole(self) -> bool:
        """Whether each axis is read from end to end, by an index of its own."""
        extents = tuple(index.extent for index in self.indexes)
        return self.positions == self.indexes and extents == self.tensor.shape


Position: TypeAlias = "Size | Read"
"""An affine position, or one looked up in a tensor of integers and clamped into range."""


def lookups_in(positions: Iterable[Position]) -> tuple[Tensor, ...]:
    return tuple(p.tensor for p in positions if isinstance(p, Read))


def _with_lookups(positions: Iterable[Position], tables: Iterator[Tensor]) -> tuple[Position, ...]:
    return tuple(Read(next(tables), p.positions) if isinstance(p, Read) else p for p in positions)


@_statement
class Input(Tensor):
    """A tensor that each run supplies."""

    name: str
    is_given_up: bool = False
    """Whether nothing reads it after the run, so that an output may take over its memory."""


@_statement
class Constant(Tensor):
    """A tensor known while compiling. Its array is never written to."""

    array: Array


@_statement
class Sizes(Tensor):
    """Integer expressions as data, in row-major order."""

    values: Shape


@_statement
class Iota(Tensor):
    """0, 1, 2 and so on along its one axis."""


@_statement
class Elementwise(Tensor):
    """A function of tensors that broadcast as in NumPy."""

    function: Function
    arguments: tuple[Tensor, ...]

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.arguments

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        return dataclasses.replace(self, arguments=tuple(operands))


@_statement
class Contraction(Tensor):
    """`result[axes] = aggregate(reads multiplied)` over all values of the other indexes.

    A read out of range yields the aggregate's identity. Only sums multiply two reads.
    """

    axes: tuple[Index, ...]
    aggregate: Aggregate
    reads: tuple[Read, ...]
    may_round_data: bool = field(default=False, kw_only=True)
    """Whether the data may be rounded to 8 bits, with a scale for each block of the weights."""

    @property
    def reduced(self) -> tuple[Index, ...]:
        used = dict.fromkeys(index for read in self.reads for index in read.indexes)
        return tuple(index for index in used if index not in self.axes)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(read.tensor for read in self.reads)

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        pairs = zip(operands, self.reads, strict=True)
        return dataclasses.replace(self, reads=tuple(Read(t, r.positions) for t, r in pairs))


@_statement
class View(Tensor):
    """`result[axes] = read`, or the scalar `fill` out of range. Without a fill, all is in range."""

    axes: tuple[Index, ...]
    read: Read
    fill: Tensor | None

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.read.tensor,) if self.fill is None else (self.read.tensor, self.fill)

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        fill = None if self.fill is None else operands[1]
        return dataclasses.replace(self, read=Read(operands[0], self.read.positions), fill=fill)


@_statement
class Concat(Tensor):
    """Tensors end to end along one axis."""

    pieces: tuple[Tensor, ...]
    axis: int

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.pieces

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        return dataclasses.replace(self, pieces=tuple(operands))


@_statement
class _OfOneSource(Tensor):
    source: Tensor

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.source,)

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        return dataclasses.replace(self, source=operands[0])


@_statement
class Reshape(_OfOneSource):
    """The same cells in row-major order, under another shape."""


@_statement
class Cumulate(_OfOneSource):
    """The running aggregate along one axis, each cell included in its own result."""

    axis: int
    aggregate: Aggregate


@_statement
class TopK(_OfOneSource):
    """The int64 positions of the best cells along the last axis, best first.

    Of equal cells the earlier one is better. NaN counts as larger than any number.
    """

    largest: bool


@_statement
class Gather(Tensor):
    """`result[axes] = source[positions]`, where some positions are looked up."""

    axes: tuple[Index, ...]
    source: Tensor
    positions: tuple[Position, ...]

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.source, *lookups_in(self.positions))

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        positions = _with_lookups(self.positions, iter(operands[1:]))
        return dataclasses.replace(self, source=operands[0], positions=positions)


@_statement
class Scatter(Tensor):
    """`base`, after `result[positions] = updates[axes]` for each update in row-major order.

    With an aggregate, an update is combined with what the cell holds.
    """

    base: Tensor
    positions: tuple[Position, ...]
    axes: tuple[Index, ...]
    updates: Tensor
    aggregate: Aggregate | None

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.base, self.updates, *lookups_in(self.positions))

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        positions = _with_lookups(self.positions, iter(operands[2:]))
        return dataclasses.replace(self, base=operands[0], updates=operands[1], positions=positions)


@_statement
class Scan(Tensor):
    """`states = body(step, *states, *captured)` for each step below `trips` and `limit`.

    After its states, the body gives `rows` results to stack, and perhaps a verdict: if that
    is false, the trip is the last.
    A Scan has no cells of its own, and only its Outcomes read it.
    """

    trips: Size
    limit: Tensor | None
    initial: tuple[Tensor, ...]
    captured: tuple[Tensor, ...]
    body: Program
    recorded: tuple[bool, ...]
    """For each state, whether its outcome is its history."""
    rows: int = 0

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.initial, *self.captured, *(() if self.limit is None else (self.limit,)))

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        initial, captured, limit = self.split(operands)
        return dataclasses.replace(self, initial=initial, captured=captured, limit=limit)

    def split(self, values: Sequence[T]) -> tuple[tuple[T, ...], tuple[T, ...], T | None]:
        """One value for each operand, as the initial states, what is captured, and the limit."""
        states, end = len(self.initial), len(self.initial) + len(self.captured)
        limit = None if self.limit is None else values[end]
        return tuple(values[:states]), tuple(values[states:end]), limit

    @property
    def results(self) -> int:
        return len(self.initial) + self.rows

    @property
    def has_verdict(self) -> bool:
        return len(self.body.outputs) > self.results

    @property
    def is_counted(self) -> bool:
        return self.limit is None and not self.has_verdict


@_statement
class Outcome(Tensor):
    """One of a Scan's last states or stacks, or with the number after those, the trips it made.

    A history has `trips + 1` rows: the initial state, and the state after each trip that was made.
    A stack has `trips`. The rows of trips that were not made may hold anything.
    """

    scan: Scan
    number: int

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.scan,)

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        (scan,) = operands
        assert isinstance(scan, Scan)
        return dataclasses.replace(self, scan=scan)


@_statement
class Checked(Tensor):
    """`source`, and an error if the scalar `violated` is true. The plan takes these out."""

    source: Tensor
    violated: Tensor
    message: str
    is_assumption: bool = False
    """Whether the lowering is then wrong, and not the inputs."""

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.source, self.violated

    def with_operands(self, operands: Sequence[Tensor]) -> Self:
        return dataclasses.replace(self, source=operands[0], violated=operands[1])


from onnx_plaidml.tile import build  # noqa: E402  (the operators above construct through it)
