"""From a Tile program to OpenCL source and a list of launches. This needs no device."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.compiler.ir.kernel import Kernel
from onnx_plaidml.compiler.ir.stages import Repeat, Step
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.lower.elementary import inline_functions
from onnx_plaidml.compiler.lower.formulas import Place, stages_for
from onnx_plaidml.compiler.lower.narrowing import narrow_operands
from onnx_plaidml.compiler.schedules import problems_in, schedule
from onnx_plaidml.compiler.schedules.common.problems import Problem
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.engines.opencl.printer import print_kernel
from onnx_plaidml.engines.opencl.spelling import Speller
from onnx_plaidml.tile import Program, Shape, Size
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import bounds
from onnx_plaidml.tile.integers import judge_of

_LARGEST_32_BIT_BUFFER = 2**30  # leaves room for padding and tiles that overhang
_LONGEST_NAME = 48


@dataclass(frozen=True, eq=False)
class Launch:
    name: str
    origins: tuple[Any, ...]
    items: Size
    buffers: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    has_long_indexes: bool
    multiplications: Size
    group_size: int | None
    """None if any size will do."""


@dataclass(frozen=True)
class Module:
    source: str
    steps: Sequence[Launch | Repeat]
    inputs: Sequence[Buffer]
    outputs: Sequence[tuple[Buffer, Shape]]

    def example_sizes(self) -> Mapping[str, int]:
        """Named dimensions that the module is right for."""
        sizes = [buffer.size for buffer in self.inputs]
        for launch in launches_in(self.steps):
            sizes += [launch.items, *launch.sizes, *(buffer.size for buffer in launch.buffers)]
        judge = next(filter(None, map(judge_of, sizes)), None)
        return judge.nonempty_examples() if judge else {}


def launches_in(steps: Sequence[Launch | Repeat]) -> Iterator[Launch]:
    for step in steps:
        yield from launches_in(step.body) if isinstance(step, Repeat) else (step,)


def generate(program: Program, target: Target) -> Module:
    stages, inputs, outputs = _stages(program, target)
    kernels = schedule(stages, outputs, target)
    source, steps = print_kernels(kernels, target, not target.is_cpu and _counts_far(program))
    shapes = [tensor.shape for tensor in program.outputs]
    return Module(source, steps, inputs, list(zip(outputs, shapes, strict=True)))


def problems_of(program: Program, target: Target) -> list[Problem]:
    stages, _, outputs = _stages(program, target)
    return problems_in(stages, outputs, target)


def print_kernels(
    kernels: Sequence[Kernel | Repeat], target: Target, has_long_indexes: bool = False
) -> tuple[str, list[Launch | Repeat]]:
    # On a CPU a narrow index would only cost a conversion.
    writer = _SourceWriter(target, has_long_indexes or target.is_cpu)
    steps = writer.add(kernels)
    return writer.source(), steps


def _counts_far(program: Program) -> bool:
    """Whether a position may pass 32 bits in a tensor that is never stored, or in padding."""
    reach: set[Size | None] = set()
    for tensor in program.tensors:
        match tensor:
            case t.Reshape():
                reach.add(tensor.size)
            case t.View() | t.Contraction():
                reads = (tensor.read,) if isinstance(tensor, t.View) else tensor.reads
                reach.update(end for read in reads for p in read.positions for end in bounds(p))
            case t.Gather():
                reach.update(tensor.source.shape)
            case t.Scan() if _counts_far(tensor.body):
                return True
    limit = _LARGEST_32_BIT_BUFFER
    return any(
        end > limit or (isinstance(end, int) and end < -limit) for end in reach if end is not None
    )


def _stages(program: Program, target: Target) -> tuple[list[Step], list[Buffer], list[Buffer]]:
    """The steps, and the buffers of the inputs and of the outputs."""
    sources = [Place.new(tensor) for tensor in program.inputs]
    results = [Place.new(tensor, is_output=True) for tensor in program.outputs]
    stages = stages_for(program, sources, results, target.is_cpu)
    inputs, outputs = ([place.buffer for place in places] for places in (sources, results))
    if target.stores_half:
        stages = narrow_operands(stages, {*inputs, *outputs})
    return inline_functions(stages) if target.is_cpu else stages, inputs, outputs


class _SourceWriter:
    """Collects kernels into one program, since each program costs a compiler run."""

    def __init__(self, target: Target, has_long_indexes: bool) -> None:
        self._target, self._has_long_indexes = target, has_long_indexes
        self._speller = Speller(target.is_cpu)
        self._names: dict[str, str] = {}

    def add(self, steps: Sequence[Kernel | Repeat]) -> list[Launch | Repeat]:
        return [
            Repeat(step.step, self.add(step.body))
            if isinstance(step, Repeat)
            else self._launch(step)
            for step in steps
        ]

    def source(self) -> str:
        kernels = "\n".join(f"kernel void {name}{text}" for text, name in self._names.items())
        header = list(self._speller.definitions.values())
        if re.search(r"\bdouble", kernels + "".join(header)):
            header.insert(0, "#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
        return "\n".join([*header, "", kernels])

    def _launch(self, kernel: Kernel) -> Launch:
        is_padded = self._target.group_size > 1
        is_long = self._has_long_indexes
        printed = print_kernel(kernel, self._speller, "long" if is_long else "int", is_padded)
        if not is_long and any(b.size > _LARGEST_32_BIT_BUFFER for b in printed.buffers):
            is_long = True
            printed = print_kernel(kernel, self._speller, "long", is_padded)
        if printed.text not in self._names:  # layers of one shape share a kernel
            self._names[printed.text] = f"{kernel.schedule}{len(self._names)}{_suffix(kernel)}"
        name = self._names[printed.text]
        return Launch(
            name,
            kernel.origins,
            kernel.items,
            printed.buffers,
            printed.sizes,
            is_long,
            kernel.multiplications,
            kernel.group_size,
        )


def _suffix(kernel: Kernel) -> str:
    """The first node's name, as far as an identifier can hold it."""
    name = getattr(kernel.origins[0], "name", "") if kernel.origins else ""
    return "".join(f"_{word}" for word in re.findall(r"[A-Za-z0-9]+", name))[:_LONGEST_NAME]
