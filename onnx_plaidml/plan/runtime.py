"""What all the steps of one prepared model share."""

import collections
import contextlib
import logging
import time
import warnings
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from onnx_plaidml import background, dtypes
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.engines.protocol import Configurable, Engine, Executable, Progress, Tuned
from onnx_plaidml.errors import FallbackWarning
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.registry.streams import RandomStream, random_stream
from onnx_plaidml.plan.open_sizes import OpenSizes
from onnx_plaidml.plan.stored.keys import Keys
from onnx_plaidml.tile import Program

_log = logging.getLogger(__name__)

specialised_now: ContextVar[set[object] | None] = ContextVar("specialised_now", default=None)
"""Inside `specialising_now`, the segments that have been specialised."""


@contextlib.contextmanager
def specialising_now() -> Iterator[None]:
    """Meanwhile, the first shapes that this thread gives each segment count as hot."""
    token = specialised_now.set(set())
    try:
        yield
    finally:
        specialised_now.reset(token)


@dataclass
class Runtime:
    engine: Engine
    show_progress: bool = False
    placement: dict[Node, str] = field(default_factory=dict)
    """Where each node lowered so far runs: 'device', 'host' or 'folded'."""
    specialises: bool = True
    """Whether hot shapes get compilations of their own."""
    compilations: int = 0
    """Those that a caller waited for, whether they were made or loaded."""
    compiling_seconds: float = 0
    """Spent on lowering and compiling segments."""
    executables: weakref.WeakSet[Executable] = field(default_factory=weakref.WeakSet)
    open_sizes: OpenSizes = field(default_factory=OpenSizes)
    tuning_seconds: float = 0
    """What is left of the time for tuning."""
    tuned: list[Tuned] = field(default_factory=list)
    unstored: dict[str, None] = field(default_factory=dict)
    """The reasons why compilations could not be stored."""
    streams: dict[Node, RandomStream] = field(
        default_factory=lambda: collections.defaultdict(random_stream)
    )
    """A random node goes on with its numbers, whichever plan runs it."""

    def __post_init__(self) -> None:
        self.keys = Keys(self.engine)

    @property
    def is_tuning(self) -> bool:
        has_time = self.tuning_seconds > 0 and isinstance(self.engine, Configurable)
        return has_time and not background.is_current()

    def compile(self, program: Program) -> Executable:
        """Compile for the device, or for the host if the device lacks one of the types."""
        engine = self.engine
        types = dict.fromkeys(tensor.dtype for tensor in program.all_tensors)
        if lacking := [dtype for dtype in types if not engine.supports(dtype)]:
            engine = NumpyEngine()
            if lacking != [dtypes.STRING]:
                names = " or ".join(map(dtypes.name_of, lacking))
                message = f"{self.engine.device.id} has no {names}; those nodes run on the host"
                _log.info("Falling back: %s", message)
                warnings.warn(message, FallbackWarning, stacklevel=1)
        if self.is_tuning and isinstance(engine, Configurable):
            start = time.monotonic()
            with self._progress("Tuning (seconds)") as progress:
                self.tuned += engine.tune(program, self.tuning_seconds, progress)
            self.tuning_seconds -= time.monotonic() - start
        start = time.perf_counter()
        with self._progress("Compiling kernels") as progress:
            executable = engine.compile(program, progress)
        seconds = time.perf_counter() - start
        kernels = executable.kernel_count
        deed = "Specialised" if background.is_current() else "Compiled"
        _log.info("%s %d kernels for %s in %.2f s", deed, kernels, engine.device.id, seconds)
        _log.debug("They take %s", {tensor.name: tensor.shape for tensor in program.inputs})
        self.compilations += not background.is_current()
        self.executables.add(executable)
        for tensor in program.all_tensors:
            if tensor.operands and tensor.origin:
                on_host = lacking or tensor.origin in executable.host_origins
                self.placement[tensor.origin] = "host" if on_host else "device"
        return executable

    def restore(self, stored: Any, start: float) -> Executable:
        """Load what the engine once stored. The search for it began at `start`."""
        assert self.keys.engine is not None
        with self._progress("Loading kernels") as progress:
            executable = self.keys.engine.restored(stored, progress)
        kernels, seconds = executable.kernel_count, time.perf_counter() - start
        _log.info("Loaded %d kernels for %s in %.2f s", kernels, self.engine.device.id, seconds)
        self.compilations += not background.is_current()
        self.executables.add(executable)
        return executable

    def note_unstored(self, reason: str) -> None:
        _log.info("A compilation is not stored, because %s", reason)
        self.unstored[reason] = None

    def _progress(self, label: str) -> contextlib.AbstractContextManager[Progress | None]:
        if background.is_current():
            return contextlib.nullcontext(background.checkpoint)
        return _progress_bar(label) if self.show_progress else contextlib.nullcontext()


@contextlib.contextmanager
def _progress_bar(label: str) -> Iterator[Progress]:
    """A bar on standard error that is drawn only on a terminal, and leaves no trace."""
    from rich import console, progress

    terminal = console.Console(stderr=True)
    columns = label, progress.BarColumn(), progress.MofNCompleteColumn()
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=terminal,
        transient=True,
        disable=not terminal.is_terminal,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
