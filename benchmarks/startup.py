"""Time from loading a model to its first result, and peak memory, each in a new process."""

import concurrent.futures
import importlib
import multiprocessing
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import click
import subjects


def first_result(runtime, subject, device, cache):
    for variable in ("ONNX_PLAIDML_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"):
        os.environ[variable] = cache
    os.environ.pop("POCL_CACHE_DIR", None)
    importlib.import_module("onnxruntime" if runtime == "onnxruntime" else "onnx_plaidml.backend")
    start = time.perf_counter()
    run = subjects.open_runtime(runtime, subject.path, device)
    results = list(run(subject.feeds))
    seconds = time.perf_counter() - start
    run(subject.feeds)
    return seconds, peak_megabytes(), results


def peak_megabytes():
    if sys.platform == "linux":  # there ru_maxrss would include the parent's
        status = Path("/proc/self/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return float("nan")


def in_new_process(*arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(first_result, *arguments).result()


@click.command(help=f"{__doc__}\n\n{subjects.HELP}")
@click.argument("model", default="resnet50")
@click.option("--device", default="CPU", show_default=True, help="Our device.")
def main(model, device):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        subject = subjects.subject(model, folder)
        *peer, expected = in_new_process("onnxruntime", subject, device, cache)
        click.echo(f"{subject.name}\n{'onnxruntime':28}{peer[0]:7.2f} s{peer[1]:8.0f} MB")
        for state in ("empty", "warm"):
            seconds, megabytes, results = in_new_process("onnx-plaidml", subject, device, cache)
            ratios = f"   ({seconds / peer[0]:.1f}x, {megabytes / peer[1]:.2f}x)"
            title = f"onnx-plaidml, {state} caches"
            click.echo(f"{title:28}{seconds:7.2f} s{megabytes:8.0f} MB{ratios}")
            if not (error := subjects.error_of(results, expected)) <= subjects.TOLERANCE:
                raise click.ClickException(f"the result is wrong: error {error:.1e}")


if __name__ == "__main__":
    main()
