"""Compile every GPU kernel of some models for AMD and NVIDIA, and report what each one needs.

This needs no GPU: only clang, libclc, and ptxas from CUDA or the package nvidia-cuda-nvcc-cu12.
It fails if a kernel spills registers or keeps an array in scratch memory, or if one that is meant
for a matrix unit lacks its instruction.
"""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import click
import subjects

from onnx_plaidml import graph
from onnx_plaidml.backend import PlaidMLBackendRep
from onnx_plaidml.compiler import generate
from onnx_plaidml.compiler.target import Options, gpu_target
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.engines.opencl import makers
from onnx_plaidml.engines.opencl.printer import printer_for
from onnx_plaidml.plan import Runtime

# libclc 15 lacks conversions from and to half, which would be left as calls.
CONVERSIONS = "".join(
    f"#define convert_{vector}(x) __builtin_convertvector(x, {vector})\n"
    for vector in ("half2", "half4", "float2", "float4")
)
LOCAL_BYTES = 45 * 1024
"""What the engine takes of NVIDIA's 48 KiB."""


@dataclasses.dataclass
class Usage:
    kernel: str
    registers: int
    local_bytes: int
    spilled_bytes: int
    matrix_instructions: int


class Recorder(NumpyEngine):
    """Generates each program's kernels, and leaves the computing to the interpreter."""

    decodes_weights = True

    def __init__(self, targets):
        self.targets, self.sources = targets, {name: [] for name in targets}

    def compile(self, program, progress=None):
        for name, target in self.targets.items():
            printer = printer_for(target, native=makers.SPELLINGS)
            self.sources[name].append(generate(program, target, printer).source)
        return super().compile(program, progress)


def target_for(processor, card, has_fast_paths):
    """As if every path had passed its trial."""
    if is_nvidia := processor.startswith("sm_"):
        major, minor = divmod(int(processor.removeprefix("sm_")), 10)
        capability = {"compute_capability_major_nv": major, "compute_capability_minor_nv": minor}
        handle = SimpleNamespace(extensions="cl_nv_device_attribute_query", **capability)
    else:
        handle = SimpleNamespace(extensions="cl_amd_device_attribute_query", name=processor)
    paths = [path for path, lack in makers.offered(handle).items() if has_fast_paths and not lack]
    # clang has no cl_khr_fp16 for NVIDIA.
    card = dataclasses.replace(card, has_half_arithmetic=not is_nvidia, fast_paths=tuple(paths))
    return dataclasses.replace(card, local_bytes=LOCAL_BYTES) if card.matrix_units else card


def matrix_instructions(assembly, kernel):
    start = re.search(rf"^{kernel}:|\.entry {kernel}\(", assembly, re.MULTILINE).end()
    body = re.split(r"^\.Lfunc_end|^}", assembly[start:], maxsplit=1, flags=re.MULTILINE)[0]
    return len(re.findall(r"\bmma\.sync|\bv_wmma_", body))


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
            figures = (int(fields[name]) for name in sizes)
            yield Usage(fields["name"], *figures, matrix_instructions(text, fields["name"]))

    def nvidia(self, source, processor):
        options = "-target", "nvptx64--nvidiacl", f"-march={processor}", "-Dasm=__asm__"
        options += "-Xclang", "-target-feature", "-Xclang", "+ptx78"
        with tempfile.TemporaryDirectory() as folder:
            ptx = Path(folder, "kernels.ptx")
            ptx.write_text(text := self.assembly(source, "nvptx64--nvidiacl.bc", *options))
            command = [self.ptxas, "-v", f"-arch={processor}", ptx, "-o", ptx.with_suffix(".cubin")]
            report = tool(command).stderr
        for entry in report.split("Compiling entry function '")[1:]:
            shared = re.search(r"(\d+) bytes smem", entry)
            yield Usage(
                entry.partition("'")[0],
                int(re.search(r"Used (\d+) registers", entry)[1]),
                int(shared[1]) if shared else 0,
                max(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill stores)", entry))),
                matrix_instructions(text, entry.partition("'")[0]),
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
    "--processor", "processors", multiple=True, default=["gfx1100", "sm_80"], show_default=True
)
@click.option("--cores", default=32, show_default=True, help="Compute units to schedule for.")
@click.option("--float16", is_flag=True, help="As with precision='float16'.")
@click.option("--tf32", is_flag=True, help="As with precision='tf32'.")
@click.option("--plain", is_flag=True, help="Without the fast paths.")
@click.option("--clang", help="Default: clang-19 or clang.")
@click.option("--libclc", type=click.Path(exists=True, path_type=Path), default="/usr/lib/clc")
@click.option("--ptxas", help="Default: from PATH or the Python package.")
@click.option("--each", is_flag=True, help="List every kernel.")
@click.option("--json", "report", type=click.Path(path_type=Path), help="Write the figures here.")
def main(models, processors, cores, float16, tf32, plain, clang, libclc, ptxas, each, report):
    if not ptxas and any(processor.startswith("sm_") for processor in processors):
        packaged = (Path(folder, "nvidia/cuda_nvcc/bin/ptxas") for folder in sys.path)
        ptxas = find("ptxas", "ptxas", *packaged)
    compilers = Compilers(clang or find("clang", "clang-19", "clang"), libclc, ptxas)
    card = dataclasses.replace(gpu_target(cores), options=Options(stores_half=float16, tf32=tf32))
    targets = {processor: target_for(processor, card, not plain) for processor in processors}
    titles = f"{'kernels':>8}{'on units':>9}{'registers':>10}{'local bytes':>12}{'spilled':>8}"
    click.echo(f"{'':56}{titles}")
    rows = []
    for argument in models or ("resnet50", "mobilenet_v2"):
        with tempfile.TemporaryDirectory() as folder:
            subject, recorder = subjects.subject(argument, folder), Recorder(targets)
            PlaidMLBackendRep(graph.load(subject.path), Runtime(recorder)).specialise(subject.feeds)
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
    for row in rows:
        if row["kernel"].startswith("matrices") and not row["matrix_instructions"]:
            raise click.ClickException(f"{row['kernel']} has no matrix instruction")


def show(title, kernels):
    figures = (dataclasses.astuple(usage)[1:] for usage in kernels)
    registers, local, spilled, _ = map(max, zip(*figures, strict=True))
    counts = f"{len(kernels):8}{sum(usage.matrix_instructions > 0 for usage in kernels):9}"
    click.echo(f"{title[:56]:56}{counts}{registers:10}{local:12}{spilled:8}")


if __name__ == "__main__":
    main()
