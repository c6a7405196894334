"""Time whole runs on your GPU, inputs and outputs included, beside whatever else is installed.

The others are the plaidml engine, onnxruntime's CUDA provider (onnxruntime-gpu) and PyTorch's CUDA
(torch with onnx2torch), in float32 with TF32 off. Each runs in a process of its own, and its
results are checked against onnxruntime on the CPU.
"""

import concurrent.futures
import json
import multiprocessing
import platform
import statistics
import tempfile
import time
from pathlib import Path

import click
import subjects

import onnx_plaidml
from onnx_plaidml import backend

OURS = "onnx-plaidml"
MODELS = ("resnet50", "resnet50@16x3x224x224", "mobilenet_v2", "mobilenet_v2@16x3x224x224")
WARM_UP_RUNS = 2
FEWEST_RUNS = 3


def ours(path, device, **options):
    rep = backend.prepare(path, device, progress=True, **options)
    return rep.run, rep.device


def onnxruntime_cuda(path, device):
    import onnxruntime

    provider = "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise RuntimeError("this onnxruntime has no CUDA provider")
    if hasattr(onnxruntime, "preload_dlls"):  # finds CUDA's libraries among the Python packages
        onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(path, providers=[(provider, {"use_tf32": "0"})])
    if provider not in session.get_providers():
        raise RuntimeError("its CUDA provider did not start")
    session.disable_fallback()
    return lambda feeds: session.run(None, feeds), "CUDA device 0"


def pytorch_cuda(path, device):
    import onnx2torch
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    module = onnx2torch.convert(path).eval().cuda()

    @torch.inference_mode()
    def run(feeds):
        results = module(*(torch.from_numpy(array).cuda() for array in feeds.values()))
        return [r.cpu().numpy() for r in ([results] if torch.is_tensor(results) else results)]

    return run, torch.cuda.get_device_name()


def time_in_child(opener, options, subject, device, expected, seconds):
    run, where = opener(subject.path, device, **options)
    for _ in range(WARM_UP_RUNS):
        results = run(subject.feeds)
    samples = []
    while len(samples) < FEWEST_RUNS or sum(samples) < seconds:
        start = time.perf_counter()
        run(subject.feeds)
        samples.append(time.perf_counter() - start)
    error = subjects.error_of(results, expected)
    tolerance = subjects.TOLERANCE * (10 if options.get("precision") == "float16" else 1)
    figures = {"device": where, "seconds": statistics.median(samples), "runs": len(samples)}
    return figures | {"error": error, "is_right": error <= tolerance}


def measure(*arguments):
    """A runtime that is missing, fails or crashes leaves its reason in place of figures."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(time_in_child, *arguments).result()
        except Exception as error:
            return {"skipped": f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"}


def cell(figures):
    if "skipped" in figures:
        return "-"
    return f"{figures['seconds'] * 1e3:.2f}" if figures["is_right"] else "wrong"


@click.command(help=f"{__doc__}\n\n{subjects.HELP}")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--device", default="GPU:0", show_default=True, help="Ours.")
@click.option("--plaidml-device", default="GPU:0", show_default=True, help="The plaidml engine's.")
@click.option("--tune", default=0.0, metavar="SECONDS", help="Add a column, tuned for so long.")
@click.option("--seconds", default=3.0, show_default=True, help="For each model and runtime.")
@click.option(
    "--json",
    "report",
    type=click.Path(dir_okay=False, path_type=Path),
    default="gpu_comparison.json",
    show_default=True,
    help="Write the figures here.",
)
def main(models, device, plaidml_device, tune, seconds, report):
    if not backend.supports_device(device):
        raise click.ClickException(f"there is no device {device}; see `onnx-plaidml devices`")
    runtimes = {
        OURS: (ours, {}, device),
        **({"tuned": (ours, {"tune": tune}, device)} if tune else {}),
        "float16": (ours, {"precision": "float16"}, device),
        "plaidml": (ours, {"engine": "plaidml"}, plaidml_device),
        "onnxruntime": (onnxruntime_cuda, {}, None),
        "PyTorch": (pytorch_cuda, {}, None),
    }
    click.echo(f"{'Median milliseconds':32}" + "".join(f"{name:>14}" for name in runtimes))
    results = {}
    for argument in models or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            subject = subjects.subject(argument, folder)
            expected = subjects.open_runtime("onnxruntime", subject.path)(subject.feeds)
            results[subject.name] = row = {
                name: measure(opener, options, subject, where, expected, seconds)
                for name, (opener, options, where) in runtimes.items()
            }
        click.echo(f"{subject.name:32}" + "".join(f"{cell(each):>14}" for each in row.values()))
        about = {"version": onnx_plaidml.__version__, "platform": platform.platform()}
        report.write_text(json.dumps(about | {"results": results}, indent=2))
    notes = (
        f"{name}: {figures.get('skipped') or figures['device']}"
        for row in results.values()
        for name, figures in row.items()
    )
    click.echo("\n".join(["", *dict.fromkeys(notes), f"The figures are in {report}."]))
    if not all(row[OURS].get("is_right") for row in results.values()):
        raise click.ClickException(f"{OURS} failed or was wrong")


if __name__ == "__main__":
    main()
