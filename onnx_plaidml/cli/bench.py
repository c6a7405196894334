"""`onnx-plaidml bench`."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.feeding import feeds_for, shapes_of
from onnx_plaidml.cli.reporting import say, say_json, say_table, scaled
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import OnnxRuntime, onnxruntime_module, prepared
from onnx_plaidml.toolbox.timing import peak_memory, run_times, seconds_of

_ROWS = {
    "load_ms": "load",
    "compile_ms": "compile",
    "first_run_ms": "first run",
    "min_ms": "run, fastest",
    "p50_ms": "run, median",
    "p90_ms": "run, p90",
    "p99_ms": "run, p99",
    "max_ms": "run, slowest",
}


@click.command()
@options.model
@options.running
@click.option("--runs", metavar="N", type=click.IntRange(1), help="Default: as many as fit in 3 s.")
@click.option(
    "--warmup", metavar="N", type=click.IntRange(0), default=2, help="Untimed runs. Default: 2."
)
@click.option("--onnxruntime", "beside", is_flag=True, help="Time onnxruntime on the CPU too.")
@options.as_json
def bench(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    runs: int | None,
    warmup: int,
    beside: bool,
    as_json: bool,
) -> None:
    """Measure MODEL's compile time, run time and memory. Inputs that are not given are random.

    A run's time includes moving its inputs and outputs. Compiling is quicker the second time,
    since kernels are cached on disk.

    \b
    Examples:
      onnx-plaidml bench model.onnx
      onnx-plaidml bench model.onnx --shape input=8,3,224,224 --runs 100 --onnxruntime
    """
    start = time.perf_counter()
    graph = ModelFile.open(model).graph  # the file's own copy of the weights is freed
    load = time.perf_counter() - start
    if beside:
        onnxruntime_module()
    feeds = feeds_for(graph, inputs, True, shapes, as_json)
    start = time.perf_counter()
    rep, runtime = prepared(graph, request)
    prepare, compiled = time.perf_counter() - start, runtime.compiling_seconds
    first = seconds_of(rep.specialise, feeds)
    late = runtime.compiling_seconds - compiled
    report: dict[str, Any] = {
        "device": rep.device,
        "inputs": shapes_of(feeds),
        "load_ms": load * 1e3,
        "compile_ms": (prepare + late) * 1e3,
        "first_run_ms": (first - late) * 1e3,
        **run_times(lambda: rep.run(feeds), runs, warmup),
        "peak_memory_bytes": peak_memory(),
    }
    if beside:
        oracle = OnnxRuntime(ModelFile.open(model))
        start = time.perf_counter()
        run = oracle.runner(feeds)
        report["onnxruntime"] = {
            "compile_ms": (time.perf_counter() - start) * 1e3,
            "first_run_ms": seconds_of(run) * 1e3,
            **run_times(run, runs, warmup),
        }
    (say_json if as_json else _show)(report)


def _show(report: Any) -> None:
    columns = {report["device"]: report}
    if theirs := report.get("onnxruntime"):
        columns["onnxruntime"] = theirs
    rows = [["", *columns]]
    for key, title in _ROWS.items():
        rows.append([title, *(f"{c[key]:,.3f} ms" if key in c else "" for c in columns.values())])
    rows.append(["runs timed", *(str(column["runs"]) for column in columns.values())])
    say_table(rows, right={1, 2})
    memory = report["peak_memory_bytes"]
    say("Peak host memory: " + (scaled(memory, "B") if memory else "run `pip install psutil`"))
    if theirs:
        say(f"A run takes {report['p50_ms'] / theirs['p50_ms']:.2f} times onnxruntime's time.")
