"""What the runtime needs from a device."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from onnx_plaidml.compiler.ir.expressions import Evaluator
from onnx_plaidml.compiler.ir.module import Launch, Module
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.protocol import Progress

Memory = Any
"""A driver's own kind of allocation. It has a `size` in bytes, and is freed when dropped."""
Program = Any
"""A driver's own kind of built source."""


class Timed(NamedTuple):
    """A launch, with its start and end in nanoseconds on the device's clock."""

    launch: Launch
    start: int
    end: int


class Runs(NamedTuple):
    """Equal runs of bytes to copy, and how far apart they start in the source and the target."""

    number: int
    size: int
    source_pitch: int
    target_pitch: int


class Queue(Protocol):
    """A module on a device, with its arguments. Commands take effect in order, by `finish`."""

    def bind(self, buffer: int, memory: Memory) -> None:
        """The caller keeps the memory alive."""

    def resize(self, value_of: Evaluator) -> None:
        """Set the integer arguments, and how many work items each launch has."""

    def prime(self, progress: Progress | None) -> None:
        """Do whatever would slow the first launch. All arguments are set."""

    def write(self, memory: Memory, array: Array) -> None:
        """Copy an array, however it lies on the host, in row-major order."""

    def copy(self, target: Memory, source: Memory, runs: Runs) -> None:
        """Copy within the device. No run is empty."""

    def launch(self) -> None:
        """Run all the module's steps."""

    def read(self, array: Array, memory: Memory) -> None: ...

    def refresh(self, memory: Memory) -> None:
        """Bring a borrowed array up to date."""

    def finish(self) -> None: ...

    def record(self, times: list[Timed] | None) -> None:
        """From now on, add each finished launch to this list."""


class Driver(Protocol):
    largest: int
    """The bytes in one allocation."""
    capacity: int
    """The bytes in all of them."""
    cache_bytes: int
    """In the last cache before memory."""
    smallest_loan: float
    """From so many bytes on, kernels should work in a host array rather than in a copy."""
    builds_in_parallel: bool
    """Whether several threads gain from calling `build` at once."""
    loans_may_overlap: bool
    identity: Mapping[str, str]
    """The device's and the driver's names, for which tuning results hold."""

    def working(self, action: str) -> AbstractContextManager[None]:
        """Every other call is made inside this, which turns failures into DeviceErrors."""

    def compiling(self) -> AbstractContextManager[None]:
        """Around a launch that may start the driver's compiler."""

    def is_shortage(self, error: BaseException) -> bool:
        """Whether an error means that the device is out of memory."""

    def allocate(self, size: int) -> Memory: ...

    def borrow(self, cells: Array, is_written: bool) -> Memory | None:
        """Memory that is the array's own bytes, unless the device cannot use those.

        The array is contiguous. Unless it is of plain bytes, the memory is only ever bound.
        """

    def upload(self, cells: Array) -> Memory:
        """Memory with these bytes, which kernels only read."""

    def download(self, cells: Array, memory: Memory) -> None: ...

    def build(self, source: str, is_cached: bool = True) -> Program: ...

    def load(self, module: Module, programs: Mapping[str, Program]) -> Queue:
        """`programs` has the one that holds each kernel."""
