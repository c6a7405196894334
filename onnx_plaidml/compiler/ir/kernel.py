"""The loop-level form of a kernel, and the builder that schedules write it with."""

from __future__ import annotations

import contextlib
import enum
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from onnx_plaidml.compiler.fast_paths import FastPath
from onnx_plaidml.compiler.ir.values import Buffer, Conditions, Value, Variable
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Aggregate, Index, Size, product
from onnx_plaidml.tile.algebra import recombined

MAX_BUFFERS = 96
"""For one kernel. OpenCL promises room for 128 arguments, and sizes need some."""
SCRATCH_BYTES = 256 * 1024
"""The most private memory for a CPU work item. It is on the stack, which may be 512 KiB."""


@dataclass(frozen=True)
class Loop:
    index: Index
    count: Size
    is_unrolled: bool
    body: list[Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Branch:
    condition: Conditions | Value
    body: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Break:
    """Leave the innermost loop."""


@dataclass(frozen=True)
class Let:
    """Give an index its value."""

    index: Index
    value: Size | Value


@dataclass(frozen=True)
class Assign:
    variable: Variable
    value: Value
    declares: bool = False


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    address: Size
    value: Value
    lanes: int


@dataclass(frozen=True)
class Atomic:
    """Combine a 32-bit integer with a cell of device memory, by a sum, a minimum or a maximum."""

    buffer: Buffer
    address: Size
    value: Value
    aggregate: Aggregate


@dataclass(frozen=True)
class Private:
    """Declare a buffer that belongs to the work item."""

    buffer: Buffer


@dataclass(frozen=True)
class Pointer:
    """Declare `alias` as `buffer` from `offset` on if the conditions hold, else as `fallback`."""

    alias: Buffer
    buffer: Buffer
    offset: Size
    conditions: Conditions
    fallback: Buffer | None


@dataclass(frozen=True)
class Barrier:
    """Wait for the whole work-group, and see what it wrote to its shared buffers."""

    covers_global: bool
    """Whether to see what it wrote to device memory too."""


@dataclass(frozen=True)
class Prefetch:
    """Hint that a cell will be read. The address may be out of range."""

    buffer: Buffer
    address: Size


class Operation(enum.Enum):
    SHUFFLE = enum.auto()
    """A word and a mask give the word of the lane whose number differs by the mask's bits."""
    MULTIPLY = enum.auto()
    """Two factors and sums give new sums."""
    LOAD = enum.auto()
    """The address of one line in each lane gives a word of each of four matrices."""
    LOAD_TRANSPOSED = enum.auto()
    """The same for matrices of 16-bit cells, of which each word gets two from one column."""
    COPY = enum.auto()
    """Start to fill 16 bytes of local memory from a second address, or if a flag is 0, zeros."""
    COMMIT = enum.auto()
    """End a group of copies."""
    AWAIT = enum.auto()
    """Wait for all the work item's groups of copies, but for the given number of latest ones."""


class Address(NamedTuple):
    buffer: Buffer
    offset: Size
    is_written: bool = False


@dataclass(frozen=True)
class Instruction:
    """One of a fast path. Unless it is a copy, the whole work-group must reach it together.

    It is no value, because those are computed where they are first used, perhaps in a branch.
    """

    path: FastPath
    operation: Operation
    operands: tuple[Value | Address, ...]
    result: Variable | None


Statement: TypeAlias = (
    Loop
    | Branch
    | Break
    | Let
    | Assign
    | Store
    | Atomic
    | Private
    | Pointer
    | Barrier
    | Prefetch
    | Instruction
)


@dataclass(frozen=True)
class Kernel:
    schedule: str
    origins: tuple[Any, ...]
    """The nodes that it computes."""
    grid: tuple[Index, ...]
    """There is one work item for each value of these; the last changes fastest."""
    body: Sequence[Statement]
    multiplications: Size = 0
    """In its products, as the model states them. A profile counts these."""
    thread: Index | None = None
    """If set, each value of `grid` has a work-group, in which this numbers the work items."""
    shared: tuple[Buffer, ...] = ()
    """The buffers in a work-group's local memory."""
    cycles: Size | None = None
    """A rough time on one core of a CPU, if that depends on the sizes."""

    @property
    def group_size(self) -> int | None:
        """None if the work items are independent, so that any size will do."""
        return None if self.thread is None else int(self.thread.extent)

    @property
    def items(self) -> Size:
        return product(index.extent for index in self.grid) * (self.group_size or 1)


class KernelBuilder:
    def __init__(self) -> None:
        self.grid: list[Index] = []
        self._blocks: list[list[Statement]] = [[]]
        self._serial = 0
        self._thread: Index | None = None
        self._shared: list[Buffer] = []
        self._serial_loops: contextlib.ExitStack | None = None
        self.multiplications: Size = 0

    def finish(self, schedule: str, origins: tuple[Any, ...]) -> Kernel:
        grid, body, shared = tuple(self.grid), self._blocks[0], tuple(self._shared)
        return Kernel(schedule, origins, grid, body, self.multiplications, self._thread, shared)

    def index(self, name: str, extent: Size) -> Index:
        """An index that differs from every other in the kernel."""
        return Index(self._unique(name), extent, is_axis=False)

    def parallel(self, name: str, extent: Size) -> Size:
        """A position that each work item has one of."""
        if extent == 1:
            return 0
        if self._serial_loops is not None:
            return self._serial_loops.enter_context(self.loop(name, extent))
        self.grid.append(self.index(name, extent))
        return self.grid[-1]

    def work_group(self, size: int) -> Size:
        """Give each `parallel` position `size` work items, and number them."""
        self._thread = self.index("thread", size)
        return self._thread if size > 1 else 0

    def shared(self, dtype: DType, size: int) -> Buffer:
        self._shared.append(Buffer(dtype, size))
        return self._shared[-1]

    def barrier(self, covers_global: bool = False) -> None:
        """Every work item of the group must reach this, or none."""
        self._add(Barrier(covers_global))

    @property
    def is_serial(self) -> bool:
        return self._serial_loops is not None

    @contextlib.contextmanager
    def serially(self) -> Iterator[None]:
        """Run a whole schedule inside this work item: what it makes parallel becomes loops."""
        outer = self._serial_loops
        with contextlib.ExitStack() as self._serial_loops:
            yield
        self._serial_loops = outer

    @contextlib.contextmanager
    def loop(
        self, name: str, count: Size, limit: Size | None = None, unrolled: bool = False
    ) -> Iterator[Size]:
        """Count from 0. A `count` that depends on indexes needs a `limit` that does not."""
        if count == 1:
            yield 0
            return
        loop = Loop(self.index(name, count if limit is None else limit), count, unrolled)
        with self._inside(loop.body):
            yield loop.index
        self._add(loop)

    @contextlib.contextmanager
    def loops(
        self, indexes: Sequence[Index], unrolled: Collection[int] = ()
    ) -> Iterator[dict[Index, Size]]:
        """Nested loops; gives the position to substitute for each of `indexes`.

        Loops whose extent is among `unrolled` are unrolled.
        """
        with contextlib.ExitStack() as stack:
            yield {
                i: stack.enter_context(self.loop(i.name, i.extent, unrolled=i.extent in unrolled))
                for i in indexes
            }

    @contextlib.contextmanager
    def when(self, condition: Conditions | Value) -> Iterator[None]:
        branch = Branch(condition)
        with self._inside(branch.body):
            yield
        self._add(branch)

    def otherwise(self) -> contextlib.AbstractContextManager[None]:
        """The other side of the `when` just closed."""
        branch = self._blocks[-1][-1]
        assert isinstance(branch, Branch)
        return self._inside(branch.otherwise)

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[list[Statement]]:
        """Collect statements for `extend`, so that others can still go before them."""
        statements: list[Statement] = []
        with self._inside(statements):
            yield statements

    def extend(self, statements: Sequence[Statement]) -> None:
        self._blocks[-1] += statements

    def leave_loop(self) -> None:
        self._add(Break())

    def let(self, name: str, value: Size | Value, limit: Size) -> Size:
        """Name a position, which the caller knows to be from 0 to `limit - 1`."""
        if isinstance(value, int):
            return value
        index = self.index(name, limit)
        self._add(Let(index, value))
        return index

    def variable(self, name: str, initial: Value, lanes: int | None = None) -> Variable:
        variable = Variable(self._unique(name), initial.dtype, lanes or initial.lanes)
        self._add(Assign(variable, initial, declares=True))
        return variable

    def assign(self, variable: Variable, value: Value) -> None:
        self._add(Assign(variable, value))

    def store(self, buffer: Buffer, address: Size, value: Value, lanes: int | None = None) -> None:
        self._add(Store(buffer, recombined(address), value, lanes or value.lanes))

    def instruction(
        self,
        path: FastPath,
        operation: Operation,
        *operands: Value | Address,
        result: Variable | None = None,
    ) -> None:
        self._add(Instruction(path, operation, operands, result))

    def atomic(self, buffer: Buffer, address: Size, value: Value, aggregate: Aggregate) -> None:
        self._add(Atomic(buffer, recombined(address), value, aggregate))

    def prefetch(self, buffer: Buffer, address: Size) -> None:
        self._add(Prefetch(buffer, address))

    def private(self, dtype: DType, size: int) -> Buffer:
        buffer = Buffer(dtype, size)
        self._add(Private(buffer))
        return buffer

    def pointer(
        self,
        buffer: Buffer,
        offset: Size,
        conditions: Conditions = (),
        fallback: Buffer | None = None,
    ) -> Buffer:
        """A read-only view of `buffer` from `offset` on, or of `fallback` if a condition fails."""
        alias = Buffer(buffer.dtype, buffer.size)
        self._add(Pointer(alias, buffer, recombined(offset), conditions, fallback))
        return alias

    def _unique(self, name: str) -> str:
        self._serial += 1
        return re.sub(r"\.\d*", "", name) + f".{self._serial:04}"

    def _add(self, statement: Statement) -> None:
        self._blocks[-1].append(statement)

    @contextlib.contextmanager
    def _inside(self, block: list[Statement]) -> Iterator[None]:
        self._blocks.append(block)
        yield
        self._blocks.pop()
