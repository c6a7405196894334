"""`onnx-plaidml profile`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.feeding import feeds_for
from onnx_plaidml.cli.reporting import counted, printable, say, say_json, say_table
from onnx_plaidml.cli.tensor_files import input_paths
from onnx_plaidml.drafts import replacing
from onnx_plaidml.toolbox.files import ModelFile, protect
from onnx_plaidml.toolbox.kernels import Kernel, Profile, profiled

_MOST_NODES = 3


@click.command()
@options.model
@options.running
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(1),
    default=5,
    help="Runs to take the median of. Default: 5.",
)
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(0),
    default=25,
    help="Kernels to list; 0 for all. Default: 25.",
)
@click.option(
    "-o",
    "--trace",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a JSON trace for ui.perfetto.dev.",
)
@options.as_json
def profile(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    runs: int,
    top: int,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Time each of MODEL's kernels, slowest first. Inputs that are not given are random.

    \b
    Examples:
      onnx-plaidml profile model.onnx
      onnx-plaidml profile model.onnx --top 0 --trace trace.json
    """
    file = ModelFile.open(model)
    if trace:
        file.protect(trace)
        protect(trace, input_paths(inputs, file.graph.inputs), "an input")
    feeds = feeds_for(file.graph, inputs, True, shapes, as_json)
    found = profiled(file.graph, request, feeds, runs)
    if as_json:
        kernels = list(map(_entry, found.kernels))
        say_json({"device": found.device, "run_ms": found.seconds * 1e3, "kernels": kernels})
    else:
        _show(found, top or len(found.kernels))
    if trace:
        with replacing(trace) as draft:
            draft.write_text(json.dumps(found.trace()), "ascii")
        click.echo(printable(f"Wrote {trace}; open it at ui.perfetto.dev"), err=as_json)


def _rate(kernel: Kernel) -> float:
    return kernel.operations / kernel.seconds / 1e9 if kernel.seconds else 0


def _entry(kernel: Kernel) -> dict[str, Any]:
    return {
        "kernel": kernel.name,
        "ms": kernel.seconds * 1e3,
        "launches": kernel.launches,
        "flops": kernel.operations,
        "gflops_per_second": _rate(kernel),
        "nodes": [{"node": node.name, "operator": node.operator} for node in kernel.nodes],
    }


def _show(found: Profile, top: int) -> None:
    total = sum(kernel.seconds for kernel in found.kernels)
    say(
        f"A run on {found.device} takes {found.seconds * 1e3:.3f} ms, "
        f"with {total * 1e3:.3f} ms in {counted(len(found.kernels), 'kernel')}."
    )
    rows = [("ms", "share", "GFLOP/s", "launches", "kernel", "nodes")]
    for kernel in found.kernels[:top]:
        nodes = [f"{node.name} ({node.operator})" for node in kernel.nodes[:_MOST_NODES]]
        if len(kernel.nodes) > _MOST_NODES:
            nodes.append(f"{len(kernel.nodes) - _MOST_NODES} more")
        time, share = f"{kernel.seconds * 1e3:.3f}", f"{kernel.seconds / (total or 1):.1%}"
        rate, name = (
            f"{_rate(kernel):.1f}" if kernel.operations else "",
            kernel.name.partition("_")[0],
        )
        rows.append((time, share, rate, str(kernel.launches), name, ", ".join(nodes)))
    if rest := found.kernels[top:]:
        seconds = sum(kernel.seconds for kernel in rest)
        note = f"{counted(len(rest), 'more kernel')}; --top 0 lists all"
        rows.append((f"{seconds * 1e3:.3f}", f"{seconds / (total or 1):.1%}", "", "", "", note))
    say_table(rows, right=range(4))
