"""Build a module in parts of bounded size.

Ctrl-C cannot end a build, its memory grows with its source, and so does PoCL's work on each kernel.
"""

from collections.abc import Callable

from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.engines.runtime.driver import Program
from onnx_plaidml.engines.runtime.exiting import stop_if_exiting

_LARGEST_PART = 256 * 1024  # characters; about a second's work for PoCL
_MOST_KERNELS_IN_A_PART = 64


def programs_for(
    module: Module, build: Callable[[str], Program], progress: Progress | None = None
) -> dict[str, Program]:
    """The program that holds each kernel."""
    programs: dict[str, Program] = {}
    for names in _parts_of(module):
        stop_if_exiting()
        if progress:
            progress(len(programs), len(module.kernels))
        programs |= dict.fromkeys(names, build(module.source_of(names)))
    return programs


def _parts_of(module: Module) -> list[list[str]]:
    parts: list[list[str]] = []
    size = 0
    for name, text in module.kernels.items():
        size += len(text)
        if not parts or size > _LARGEST_PART or len(parts[-1]) == _MOST_KERNELS_IN_A_PART:
            parts.append([])
            size = len(text)
        parts[-1].append(name)
    return parts
