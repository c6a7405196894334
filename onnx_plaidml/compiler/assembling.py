"""Collect scheduled kernels into a module."""

import functools
import re
from collections.abc import Mapping, Sequence

from onnx_plaidml import background
from onnx_plaidml.compiler.ir.echoes import Echo
from onnx_plaidml.compiler.ir.expressions import Expression, expression_of
from onnx_plaidml.compiler.ir.kernel import Kernel
from onnx_plaidml.compiler.ir.module import GlobalBuffer, Launch, Module, Origin, Repetition
from onnx_plaidml.compiler.ir.stages import Repeat
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.printing import Printed, Printer
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Shape, Size
from onnx_plaidml.tile.integers import Judge, judge_of
from onnx_plaidml.tile.sizes import estimate

LARGEST_32_BIT_BUFFER = 2**30  # leaves room for padding and tiles that overhang
_LONGEST_NAME = 48


def assemble(
    kernels: Sequence[Kernel | Echo | Repeat],
    inputs: Sequence[Buffer],
    outputs: Mapping[Buffer, Shape],
    target: Target,
    printer: Printer,
) -> Module:
    return _Assembler(target, printer).module(kernels, inputs, outputs)


class _Assembler:
    def __init__(self, target: Target, printer: Printer) -> None:
        self._target, self._printer = target, printer
        self._names: dict[str, str] = {}
        self._numbers: dict[Buffer, int] = {}
        self._printed: dict[int, tuple[Printed, bool]] = {}
        """By the `id` of each kernel."""
        self._judge: Judge | None = None
        self._expression_of = functools.cache(expression_of)

    def module(
        self,
        kernels: Sequence[Kernel | Echo | Repeat],
        inputs: Sequence[Buffer],
        outputs: Mapping[Buffer, Shape],
    ) -> Module:
        sources = tuple(map(self._number, inputs))
        results = [(self._number(b), tuple(map(self._size, shape))) for b, shape in outputs.items()]
        steps = self._steps(kernels)
        buffers = list(map(self._buffer, self._numbers))
        texts = {name: self._printer.named(name, text) for text, name in self._names.items()}
        examples = dict(self._judge.nonempty_examples()) if self._judge else {}
        header, group_size = self._printer.header(), self._target.group_size
        return Module(header, texts, buffers, steps, sources, results, examples, group_size)

    def _steps(self, steps: Sequence[Kernel | Echo | Repeat]) -> list[Launch | Repetition]:
        return [self._loop(s) if isinstance(s, Repeat) else self._launch(s) for s in steps]

    def _loop(self, repeat: Repeat) -> Repetition:
        trips, body = self._size(repeat.step.extent), self._steps(repeat.body)
        limit = self._number(repeat.limit) if repeat.limit else None
        return Repetition(repeat.step.name, trips, body, limit, repeat.stride)

    def _launch(self, step: Kernel | Echo) -> Launch:
        background.checkpoint()
        kernel = step.kernel if isinstance(step, Echo) else step
        if id(kernel) not in self._printed:
            self._printed[id(kernel)] = self._print(kernel)
        printed, is_long = self._printed[id(kernel)]
        buffers, nodes = printed.buffers, kernel.origins
        if isinstance(step, Echo):
            buffers = tuple(map(step.renaming.buffer, buffers))
            nodes = tuple(step.renaming.origins(nodes))
        origins = tuple(dict.fromkeys(map(Origin.of, nodes)))
        if printed.text not in self._names:  # layers of one shape share a kernel
            self._names[printed.text] = f"{kernel.schedule}{len(self._names)}{_suffix(origins)}"
        return Launch(
            self._names[printed.text],
            kernel.schedule,
            origins,
            self._size(kernel.items),
            tuple(map(self._number, buffers)),
            tuple(map(self._size, printed.sizes)),
            is_long,
            self._size(kernel.multiplications),
            kernel.group_size,
            None if kernel.cycles is None else self._size(kernel.cycles),
        )

    def _print(self, kernel: Kernel) -> tuple[Printed, bool]:
        """And whether it has long indexes."""
        is_long = self._target.has_long_indexes
        printed = self._printer.print(kernel, is_long)
        if not is_long and any(b.size > LARGEST_32_BIT_BUFFER for b in printed.buffers):
            return self._printer.print(kernel, True), True
        return printed, is_long

    def _number(self, buffer: Buffer) -> int:
        return self._numbers.setdefault(buffer, len(self._numbers))

    def _buffer(self, buffer: Buffer) -> GlobalBuffer:
        size = buffer.size * buffer.dtype.itemsize
        likely = estimate(buffer.size) * buffer.dtype.itemsize
        return GlobalBuffer(buffer.dtype, self._size(size), likely, buffer.contents)

    def _size(self, size: Size) -> Expression:
        self._judge = self._judge or judge_of(size)
        return self._expression_of(size)


def _suffix(origins: Sequence[Origin]) -> str:
    """The first node's name, as far as an identifier can hold it."""
    name = origins[0].name if origins else ""
    return "".join(f"_{word}" for word in re.findall(r"[A-Za-z0-9]+", name))[:_LONGEST_NAME]
