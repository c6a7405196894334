"""Time networks and single operators on your GPU, beside PyTorch and the plaidml engine.

It needs torch and torchvision, and downloads nothing. A whole run of a network is from host arrays
to host arrays; an operator's data stays on the device. Our kernel time is the sum of a profile,
and PyTorch's is the replay of a CUDA graph. float32 is with TF32 off. Each runtime has a process of
its own, only one is timed at once, and all results are checked against PyTorch in float64.

A CASE is `models` or `operators`, which together are the default; a classifier of torchvision,
`unet` or `bert`, with a batch or a shape as in resnet50@16 or bert@16x384; or one operator, such
as softmax_150k.

It may also be an .onnx file or a network of the other benchmarks, such as light_vgg19. PyTorch then
needs onnx2torch to compete, and the check is against onnxruntime, or else against our CPU engine.
"""

import collections
import concurrent.futures
import contextlib
import importlib.util
import json
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import gpu_report
from gpu_report import OURS
from gpu_worker import Failure, Worker

import onnx_plaidml
from onnx_plaidml import backend

_OURS, _PYTORCH = "gpu_runners:Ours", "gpu_pytorch:PyTorch"
_FOR_OPERATORS = (OURS, "tuned", "PyTorch")
_OPTIONAL = ("float16", "plaidml", "onnxruntime", "PyTorch")


class Column(NamedTuple):
    runner: str
    device: str
    precision: str = "float32"
    tune: float = 0

    @property
    def prepares_alone(self):
        """Tuning times kernels, and so does cuDNN."""
        return bool(self.tune) or self.runner == _PYTORCH


class Lane:
    """The processes that take one case at a time through all the columns."""

    def __init__(self, columns, torch_device, is_small, seconds, timeout):
        self._columns, self._torch_device, self._is_small = columns, torch_device, is_small
        self._seconds, self._timeout = seconds, timeout
        self._workers = collections.defaultdict(Worker)
        self._folder = tempfile.TemporaryDirectory()

    def ask_pytorch(self, function, *arguments):
        return self._workers[_PYTORCH].call(self._timeout, f"gpu_pytorch:{function}", *arguments)

    def prepare(self, argument):
        """Whatever may happen beside other work."""
        place = self._folder.name, self._is_small, self._torch_device
        try:
            self.case = self.ask_pytorch("case", argument, *place)
        except Failure as failure:
            self.case, self.row = None, {name: {"skipped": str(failure)} for name in self._columns}
            return
        names = [n for n in self._columns if n in _FOR_OPERATORS or not self.case.is_operator]
        self.row = {name: {} for name in names}
        early = [name for name in names if not self._columns[name].prepares_alone]
        with concurrent.futures.ThreadPoolExecutor(len(early)) as pool:
            list(pool.map(self._prepare_column, early))

    def measure(self):
        for name in self.row if self.case else ():
            if self._columns[name].prepares_alone:
                self._prepare_column(name)
            self._step(name, "skipped", "time_whole_runs", self._seconds)
            self._step(name, "no_kernel_time", "time_kernels", self._seconds)

    def close(self):
        for worker in self._workers.values():
            worker.close()
        self._folder.cleanup()

    def _prepare_column(self, name):
        runner, device, precision, tune = self._columns[name]
        options = {"tune": tune} if tune else {}
        self._step(name, "skipped", "prepare", runner, self.case, device, precision, options)

    def _step(self, name, key_for_failure, function, *arguments):
        figures, column = self.row[name], self._columns[name]
        worker = self._workers[_PYTORCH if column.runner == _PYTORCH else name]
        timeout = self._timeout + self._seconds + column.tune
        try:
            if "skipped" not in figures:
                figures |= worker.call(timeout, f"gpu_runners:{function}", *arguments)
        except Failure as failure:
            figures[key_for_failure] = str(failure)


def columns_for(device, plaidml_device, torch_device, tune, tf32, skip):
    precisions = ["tf32"] * tf32 + ["float16"] * ("float16" not in skip)
    columns = {OURS: Column(_OURS, device)}
    columns |= {"tuned": Column(_OURS, device, tune=tune)} if tune else {}
    columns |= {precision: Column(_OURS, device, precision) for precision in precisions}
    columns["plaidml"] = Column("gpu_runners:PlaidML", plaidml_device)
    if importlib.util.find_spec("onnxruntime"):
        columns["onnxruntime"] = Column("gpu_runners:OnnxRuntime", torch_device)
    columns["PyTorch"] = Column(_PYTORCH, torch_device)
    columns |= {f"PyTorch {p}": Column(_PYTORCH, torch_device, p) for p in precisions}
    return {name: column for name, column in columns.items() if name.split()[0] not in skip}


def measured(arguments, lanes):
    """Yields each case's name, the case, and its row. Nothing is prepared while one is timed."""
    for start in range(0, len(arguments), len(lanes)):
        pairs = list(zip(lanes, arguments[start:], strict=False))
        with concurrent.futures.ThreadPoolExecutor(len(pairs)) as pool:
            list(pool.map(lambda pair: pair[0].prepare(pair[1]), pairs))
        for lane, argument in pairs:
            lane.measure()
            yield lane.case.name if lane.case else argument, lane.case, lane.row


def devices():
    """Listing them holds the trials of their fast paths, which must not be timed beside others."""
    command = [sys.executable, "-m", "onnx_plaidml.cli", "devices", "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def summarise(title, rows):
    if rows:
        click.echo(gpu_report.heading(f"{title}, kernels, ms", next(iter(rows.values()))))
        lines = [gpu_report.line(name, row, "kernel_seconds") for name, row in rows.items()]
        heading = f"\n{title}, our time over theirs, as geometric means"
        click.echo("\n".join([*lines, heading, *gpu_report.mean_lines(rows)]))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("cases", metavar="[CASE]...", nargs=-1)
@click.option("--device", default="GPU:0", help="Ours.")
@click.option("--plaidml-device", default="GPU:0", help="The plaidml engine's.")
@click.option(
    "--torch-device", default="cuda", help="PyTorch's and onnxruntime's: cuda[:N] or cpu."
)
@click.option("--tune", default=0.0, metavar="SECONDS", help="Add a column, tuned for so long.")
@click.option("--tf32", is_flag=True, help="Add columns with TF32, for us and for PyTorch.")
@click.option(
    "--skip", multiple=True, type=click.Choice(_OPTIONAL), help="Leave out these columns."
)
@click.option("--seconds", default=1.0, help="For each case and runtime.")
@click.option("--timeout", default=300.0, help="Seconds after which a runtime is given up.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Cases that are compiled at once.")
@click.option("--small", is_flag=True, help="Shrink PyTorch's cases, to try this without a GPU.")
@click.option(
    "--json",
    "report",
    type=click.Path(dir_okay=False, path_type=Path),
    default="gpu_comparison.json",
    help="Write the figures here, after each case.",
)
def main(cases, seconds, timeout, jobs, small, report, **options):
    if not backend.supports_device(device := options["device"]):
        raise click.ClickException(f"there is no device {device}; see `onnx-plaidml devices`")
    columns, judges = columns_for(**options), {}
    about = {"version": onnx_plaidml.__version__, "platform": platform.platform(), "small": small}
    about["devices"] = devices()
    tables = {"Models": {}, "Operators": {}}
    with contextlib.ExitStack() as stack:
        settings = columns, options["torch_device"], small, seconds, timeout
        lanes = [stack.enter_context(contextlib.closing(Lane(*settings))) for _ in range(jobs)]
        try:
            arguments = lanes[0].ask_pytorch("expanded", cases or ["models", "operators"])
        except Failure as failure:
            raise click.ClickException(f"this needs torch and torchvision: {failure}") from None
        title = None
        for name, case, row in measured(arguments, lanes):
            last, title = title, "Operators" if case and case.is_operator else "Models"
            if title != last:
                click.echo(gpu_report.heading(f"{title}, whole runs, ms", row))
            click.echo(gpu_report.line(name, row, "seconds"))
            tables[title][name], judges[name] = row, case and case.judge
            rows = tables["Models"] | tables["Operators"]
            means = {kind.lower(): gpu_report.means(each) for kind, each in tables.items()}
            figures = {"means": means, "checked_against": judges, "results": rows}
            report.write_text(json.dumps(about | figures, indent=1))
    for title, each in tables.items():
        summarise(title, each)
    click.echo("\n".join(["", *gpu_report.notes(rows), f"The figures are in {report}."]))
    ours = (row[n] for row in rows.values() for n in row if columns[n].runner == _OURS)
    if not all(figures.get("is_right") for figures in ours):
        raise click.ClickException(f"{OURS} failed or was wrong")


if __name__ == "__main__":
    main()
