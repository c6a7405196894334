"""What the plan needs from an engine."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from onnx_plaidml.dtypes import Array, DType
from onnx_plaidml.engines.device_tensor import DeviceTensor
from onnx_plaidml.errors import DeviceNotFoundError
from onnx_plaidml.tile import Program

Progress: TypeAlias = Callable[[int, int], None]
"""Told how many kernels are compiled so far, and of how many."""


@dataclass(frozen=True)
class Device:
    """Something that can run Tile."""

    id: str
    engine: str
    kind: str
    """'GPU', 'CPU' or 'accelerator'."""
    description: str


class Executable(Protocol):
    """A compiled program. Any thread may run it."""

    @property
    def kernel_count(self) -> int:
        """How many kernels a run launches."""

    @property
    def host_origins(self) -> Collection[Any]:
        """The origins of the statements that the engine computes on the host instead."""

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        """The outputs, as new arrays, given the inputs and the named dimensions."""


@runtime_checkable
class KeepsTensors(Protocol):
    """An executable whose inputs and outputs need not be on the host."""

    def run_on_device(
        self, inputs: Sequence[Array | DeviceTensor], sizes: Mapping[str, int], keep: Sequence[bool]
    ) -> list[Any]:
        """Like `run`, but the outputs that `keep` marks are device tensors.

        So is one that has taken over the memory of an input that is given up.
        """


class Engine(Protocol):
    """Compiles Tile for one device.

    A program given to an engine has no empty tensor, no `Checked`, and no `Sizes` or `Iota`:
    the plan has computed those, and whatever follows from constants alone.
    """

    @property
    def device(self) -> Device: ...

    @property
    def takes_small_sizes(self) -> bool:
        """Whether a size that is an expression may be 0 or 1 in a run.

        If so, a statement with cells to compute reads an empty tensor only as a piece of a Concat,
        as the updates of a Scatter, to reduce it along whole axes, or, if it is an input, through a
        View with a fill.
        """

    @property
    def runs_loops(self) -> bool:
        """Whether a Scan is faster than a host step that steers the same body."""

    @property
    def decodes_weights(self) -> bool:
        """Whether to leave it the decoding of quantised weights, for products and lookups."""

    def supports(self, dtype: DType) -> bool:
        """Whether the device holds this type without loss."""

    def compile(self, program: Program, progress: Progress | None = None) -> Executable: ...


@dataclass(frozen=True)
class Settings:
    """A user's choices about how kernels are generated."""

    winograd: bool = True
    precision: str | None = None
    """'float16' and 'tf32' let a GPU narrow float32 products; 'float32' widens float16 ones."""
    threads: int | None = None
    """For the native engine. Kernels and results do not depend on it."""


@dataclass(frozen=True)
class Tuned:
    """How far the tuning of one kind of kernel has come."""

    problem: str
    uses: int
    """How many of the program's kernels are of this kind."""
    candidates: int
    speedup: float
    """Over the default schedule; 1 if that is still the best."""
    is_finished: bool


@runtime_checkable
class Configurable(Protocol):
    """An engine that generates its own kernels. To the others, settings mean nothing."""

    def configured(self, settings: Settings) -> Engine: ...

    def tune(self, program: Program, seconds: float, progress: Progress | None) -> list[Tuned]:
        """Search for faster kernels, which `compile` uses from then on, in any process."""


@runtime_checkable
class Storing(Protocol):
    """An engine whose executables can outlive the process."""

    def identity(self) -> dict[str, Any]:
        """All else that an executable depends on, as 'device', 'options' and 'tuning'."""

    def stored(self, executable: Executable) -> Any:
        """The executable as plain data, or None if it is not one to keep."""

    def restored(self, stored: Any, progress: Progress | None) -> Executable:
        """Raises DeviceError if the device no longer takes it."""


class Candidate(Protocol):
    """A device that is listed, and may or may not work."""

    @property
    def device(self) -> Device: ...

    def problem(self) -> str | None:
        """Why the device cannot be used, or None. Finding out never harms this process."""

    def open(self) -> Engine: ...


@runtime_checkable
class HasFastPaths(Protocol):
    """A candidate that may have instructions of its own, such as matrix units."""

    def fast_paths(self) -> dict[str, str | None]:
        """By name, why each is off, or None if it is on. This tries those that are untried."""


@dataclass(frozen=True)
class Unavailable:
    """Stands for an engine or a driver that offers no device at all."""

    device: Device
    reason: str

    def problem(self) -> str:
        return self.reason

    def open(self) -> Engine:
        raise DeviceNotFoundError(self.reason)
