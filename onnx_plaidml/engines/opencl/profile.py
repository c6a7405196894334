"""Where the time of a run goes, kernel by kernel."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.engines.opencl.executable import OpenCLExecutable, Recorded
from onnx_plaidml.tile.integers import evaluate


@dataclass(frozen=True)
class KernelTime:
    """One launch."""

    kernel: str
    origins: tuple[Any, ...]
    start: float
    """In seconds, after the first kernel's start."""
    seconds: float
    operations: int
    """Multiplications and additions that its products really do, so fewer with Winograd."""
    bytes: int
    """The size of the buffers that it reads or writes."""


def profile(executables: Iterable[object], run: Callable[[], object]) -> list[KernelTime]:
    """Call `run`, and time what it launches through those of `executables` that are OpenCL's."""
    recorded: list[Recorded] = []
    with contextlib.ExitStack() as stack:
        for executable in list(executables):
            if isinstance(executable, OpenCLExecutable):
                stack.enter_context(executable.recording(recorded))
        run()
    return [
        KernelTime(
            launch.name,
            launch.origins,
            (event.profile.start - recorded[0][1].profile.start) * 1e-9,
            (event.profile.end - event.profile.start) * 1e-9,
            2 * evaluate(launch.multiplications, sizes),
            sum(evaluate(buffer.size, sizes) * buffer.dtype.itemsize for buffer in launch.buffers),
        )
        for launch, event, sizes in recorded
    ]
