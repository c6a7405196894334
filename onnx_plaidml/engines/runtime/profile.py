"""Where the time of a run goes, kernel by kernel."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from onnx_plaidml.compiler.ir.module import Origin
from onnx_plaidml.engines.runtime.executable import ModuleExecutable, Recorded


@dataclass(frozen=True)
class KernelTime:
    """One launch."""

    kernel: str
    origins: tuple[Origin, ...]
    start: float
    """In seconds, after the first kernel's start."""
    seconds: float
    operations: int
    """Multiplications and additions that its products really do, so fewer with Winograd."""
    bytes: int
    """The size of the buffers that it reads or writes."""


def profile(executables: Iterable[object], run: Callable[[], object]) -> list[KernelTime]:
    """Call `run`, and time what it launches through those of `executables` that have kernels."""
    recorded: list[Recorded] = []
    with contextlib.ExitStack() as stack:
        for executable in list(executables):
            if isinstance(executable, ModuleExecutable):
                stack.enter_context(executable.recording(recorded))
        run()
    return [
        KernelTime(
            launch.name,
            launch.origins,
            (start - recorded[0][0].start) * 1e-9,
            (end - start) * 1e-9,
            2 * value_of(launch.multiplications),
            sum(value_of(module.buffers[buffer].bytes) for buffer in launch.buffers),
        )
        for (launch, start, end), module, value_of in recorded
    ]
