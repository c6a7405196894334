"""Compile every GPU kernel of some models for AMD and NVIDIA, and report what each one needs.

This needs no GPU: only clang, libclc, and ptxas from CUDA or the package nvidia-cuda-nvcc-cu12.
It fails if a kernel spills registers or keeps an array in scratch memory.
"""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import subjects

from onnx_plaidml import graph
from onnx_plaidml.backend import PlaidMLBackendRep
from onnx_plaidml.compiler import generate
from onnx_plaidml.compiler.target import Options, gpu_target
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.engines.opencl.printer import printer_for
from onnx_plaidml.plan import Runtime

# libclc 15 lacks conversions from and to half, which would be left as calls.
CONVERSIONS = "".join(
    f"#define convert_{vector}(x) __builtin_convertvector(x, {vector})\n"
    for vector in ("half2", "half4", "float2", "float4")
)


@dataclasses.dataclass
class Usage:
    kernel: str
    registers: int
    local_bytes: int
    spilled_bytes: int


class Recorder(NumpyEngine):
    """Generates each program's kernels, and leaves the computing to the interpreter."""

    def __init__(self, targets):
        self.targets, self.sources = targets, {name: [] for name in targets}

    def compile(self, program, progress=None):
        for name, target in self.targets.items():
            self.sources[name].append(generate(program, target, printer_for(target)).source)
        return super().compile(program, progress)


def tool(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done


@dataclasses.dataclass
class Compilers:
    clang: str
    libclc: Path
    ptxas: str

    def assembly(self, source, library, *options):
        """libclc has the built-in functions. Without inlining them, a kernel would need a stack."""
        link = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", self.libclc / library]
        language = ["-x", "cl", "-cl-std=CL1.2", "-O3", "-w"]
        return tool(
            [self.clang, *language, *options, *link, "-S", "-o", "-", "-"], CONVERSIONS + source
        ).stdout

    def amd(self, source, processor):
        options = "-target", "amdgcn-amd-amdhsa", f"-mcpu={processor}", "-nogpulib"
        text = self.assembly(source, "amdgcn--amdhsa.bc", *options)
        kernels = text.partition("\namdhsa.kernels:")[2].partition("\namdhsa.")[0]
        for entry in kernels.split("\n  - ")[1:]:
            fields = dict(re.findall(r"^    \.(\w+): +(\S+)", entry, re.MULTILINE))
            sizes = "vgpr_count", "group_segment_fixed_size", "private_segment_fixed_size"
            yield Usage(fields["name"], *(int(fields[name]) for name in sizes))

    def nvidia(self, source, processor):
        options = "-target", "nvptx64--nvidiacl", f"-march={processor}"
        with tempfile.TemporaryDirectory() as folder:
            ptx = Path(folder, "kernels.ptx")
            ptx.write_text(self.assembly(source, "nvptx64--nvidiacl.bc", *options))
            command = [self.ptxas, "-v", f"-arch={processor}", ptx, "-o", ptx.with_suffix(".cubin")]
            report = tool(command).stderr
        for entry in report.split("Compiling entry function '")[1:]:
            shared = re.search(r"(\d+) bytes smem", entry)
            yield Usage(
                entry.partition("'")[0],
                int(re.search(r"Used (\d+) registers", entry)[1]),
                int(shared[1]) if shared else 0,
                max(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill stores)", entry))),
            )

    def usage(self, source, processor):
        found = list((self.nvidia if processor.startswith("sm_") else self.amd)(source, processor))
        if len(found) != source.count("kernel void "):
            raise click.ClickException(f"the report for {processor} does not list every kernel")
        return found


def find(name, *candidates):
    found = next(filter(None, map(shutil.which, candidates)), None)
    if found is None:
        raise click.ClickException(f"{name} was not found; give its path with --{name}")
    return found


@click.command(help=f"{__doc__}\n\n{subjects.HELP}")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option(
    "--processor", "processors", multiple=True, default=["gfx1030", "sm_80"], show_default=True
)
@click.option("--cores", default=32, show_default=True, help="Compute units to schedule for.")
@click.option("--float16", is_flag=True, help="As with precision='float16'.")
@click.option("--clang", help="Default: clang-15 or clang.")
@click.option("--libclc", type=click.Path(exists=True, path_type=Path), default="/usr/lib/clc")
@click.option("--ptxas", help="Default: from PATH or the Python package.")
@click.option("--each", is_flag=True, help="List every kernel.")
@click.option("--json", "report", type=click.Path(path_type=Path), help="Write the figures here.")
def main(models, processors, cores, float16, clang, libclc, ptxas, each, report):
    if not ptxas and any(processor.startswith("sm_") for processor in processors):
        packaged = (Path(folder, "nvidia/cuda_nvcc/bin/ptxas") for folder in sys.path)
        ptxas = find("ptxas", "ptxas", *packaged)
    compilers = Compilers(clang or find("clang", "clang-15", "clang"), libclc, ptxas)
    card = dataclasses.replace(gpu_target(cores), options=Options(stores_half=float16))
    # clang has no cl_khr_fp16 for NVIDIA.
    targets = {p: dataclasses.replace(card, has_half_arithmetic="gfx" in p) for p in processors}
    click.echo(f"{'':56}{'kernels':>8}{'registers':>10}{'local bytes':>12}{'spilled':>8}")
    rows = []
    for argument in models or ("resnet50", "mobilenet_v2"):
        with tempfile.TemporaryDirectory() as folder:
            subject, recorder = subjects.subject(argument, folder), Recorder(targets)
            PlaidMLBackendRep(graph.load(subject.path), Runtime(recorder)).run(subject.feeds)
        for processor, sources in recorder.sources.items():
            kernels = [u for source in sources for u in compilers.usage(source, processor)]
            show(f"{subject.name} on {processor}, at most", kernels)
            for usage in kernels:
                rows.append({"model": subject.name, "processor": processor, **vars(usage)})
                if each or usage.spilled_bytes:
                    show(f"  {usage.kernel}", [usage])
    if report:
        report.write_text(json.dumps(rows, indent=2))
    if spilling := sum(row["spilled_bytes"] > 0 for row in rows):
        raise click.ClickException(f"{spilling} of {len(rows)} kernels spill")


def show(title, kernels):
    figures = (dataclasses.astuple(usage)[1:] for usage in kernels)
    registers, local, spilled = map(max, zip(*figures, strict=True))
    click.echo(f"{title[:56]:56}{len(kernels):8}{registers:10}{local:12}{spilled:8}")


if __name__ == "__main__":
    main()
