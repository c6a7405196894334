"""Build a module in parts of bounded size.

Ctrl-C cannot end a build, its memory grows with its source, and so does PoCL's work on each kernel.
"""

from collections.abc import Callable

from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.engines.runtime.driver import Program
from onnx_plaidml.engines.runtime.exiting import Delaying, stop_if_exiting
from onnx_plaidml.parallel import in_threads

_LARGEST_PART = 256 * 1024  # characters; about a second's work for PoCL
_LARGEST_PARALLEL_PART = 96 * 1024
_MOST_KERNELS_IN_A_PART = 64
_MOST_BUILDERS = 8  # a fifth of a build holds LLVM's lock


def programs_for(
    module: Module,
    build: Callable[[str], Program],
    progress: Progress | None = None,
    in_parallel: bool = False,
) -> dict[str, Program]:
    """The program that holds each kernel. The parts do not depend on the number of cores."""
    programs: dict[str, Program] = {}

    def report() -> None:
        stop_if_exiting()
        if progress:
            progress(len(programs), len(module.kernels))

    def add(names: list[str]) -> None:
        with Delaying():
            programs.update(dict.fromkeys(names, build(module.source_of(names))))

    if in_parallel:
        in_threads(add, _parts_of(module, _LARGEST_PARALLEL_PART), _MOST_BUILDERS, report)
    else:
        for names in _parts_of(module, _LARGEST_PART):
            report()
            add(names)
    return programs


def _parts_of(module: Module, largest: int) -> list[list[str]]:
    parts: list[list[str]] = []
    size = 0
    for name, text in module.kernels.items():
        size += len(text)
        if not parts or size > largest or len(parts[-1]) == _MOST_KERNELS_IN_A_PART:
            parts.append([])
            size = len(text)
        parts[-1].append(name)
    return parts
