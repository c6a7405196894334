"""Run Arm code under qemu-user. Each run is a program of its own, with its memory inside."""

import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

from onnx_plaidml import compiler
from onnx_plaidml.compiler.ir.expressions import evaluator
from onnx_plaidml.compiler.ir.module import Repetition
from onnx_plaidml.engines.native.printer import THREAD_SCRATCH_BYTES, LLVMPrinter
from onnx_plaidml.engines.runtime.host_arrays import as_bytes
from tests.engines.native.processors import LINUX_ON_ARM

TOOLS = ASSEMBLER, LINKER, QEMU = "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"
needs_emulator = pytest.mark.skipif(
    not all(map(shutil.which, TOOLS)), reason="needs qemu-user and binutils-aarch64-linux-gnu"
)

# Calls `main`, and writes the memory to standard output.
_START = """
.globl _start, memory
_start:
  bl main
  mov x0, 1; ldr x1, =memory; ldr x2, ={size}; mov x8, 64; svc 0
  mov x0, 0; mov x8, 93; svc 0
.data
.balign 64
memory: .incbin "memory"
"""


class EmulatedEngine(NamedTuple):
    """Its kernels have no C library to call."""

    folder: object
    processor: object = LINUX_ON_ARM

    def compile(self, program):
        module = compiler.generate(program, self.processor.target, LLVMPrinter(self.processor))
        return _Executable(module, self.folder, self.processor)


class _Executable(NamedTuple):
    module: object
    folder: object
    processor: object

    def run(self, inputs, sizes):
        module, value_of = self.module, evaluator(sizes)
        lengths = [value_of(buffer.bytes) for buffer in module.buffers]
        starts = np.cumsum([0, *(n + 64 - n % 64 for n in lengths)]).tolist()
        memory = np.full(starts[-1], 0xFF, np.uint8)
        given = {n: b.contents() for n, b in enumerate(module.buffers) if b.contents}
        for number, array in (given | dict(zip(module.inputs, inputs, strict=True))).items():
            memory[starts[number] :][: array.nbytes] = as_bytes(np.ascontiguousarray(array))
        memory = self._emulate(self._main(starts, sizes), memory)
        return [
            memory[starts[n] :][: lengths[n]]
            .view(module.buffers[n].dtype)
            .reshape([*map(value_of, shape)])
            for n, shape in module.outputs
        ]

    def _main(self, starts, sizes):
        tables, calls = [], []
        for n, (launch, value_of) in enumerate(_unrolled(self.module.steps, sizes)):
            slots = [
                f"ptr getelementptr (i8, ptr @memory, i64 {starts[b]})" for b in launch.buffers
            ]
            slots += [f"ptr inttoptr (i64 {value_of(size)} to ptr)" for size in launch.sizes]
            tables.append(f"@slots{n} = constant [{len(slots)} x ptr] [{', '.join(slots)}]")
            arguments = f"ptr @slots{n}, ptr @picks, ptr @scratch, i64 0"
            calls.append(f"call void @{launch.name}({arguments}, i64 {value_of(launch.items)})")
        return "\n".join(
            [
                "@memory = external global i8",
                f"@scratch = global [{THREAD_SCRATCH_BYTES} x i8] zeroinitializer, align 64",
                f"@picks = constant [128 x i64] [{', '.join(f'i64 {n}' for n in range(128))}]",
                *tables,
                *("define void @main() {", *calls, "ret void }"),
            ]
        )

    def _emulate(self, main, memory):
        from onnx_plaidml.engines.native import jit

        folder = self.folder
        code = jit.object_code(f"{self.module.source}\n{main}", self.processor)
        (folder / "kernels.o").write_bytes(code)
        (folder / "start.s").write_text(_START.format(size=memory.size))
        memory.tofile(folder / "memory")
        subprocess.run([ASSEMBLER, "start.s", "-o", "start.o"], cwd=folder, check=True)
        subprocess.run([LINKER, "start.o", "kernels.o", "-o", "program"], cwd=folder, check=True)
        with (folder / "result").open("wb") as result:
            subprocess.run([QEMU, "program"], cwd=folder, stdout=result, check=True)
        return np.fromfile(folder / "result", np.uint8)


def _unrolled(steps, sizes):
    for step in steps:
        if isinstance(step, Repetition):
            for trip in range(evaluator(sizes)(step.trips)):
                yield from _unrolled(step.body, {**sizes, step.counter: trip})
        else:
            yield step, evaluator(sizes)
