"""Time whole runs, inputs and outputs included, beside onnxruntime on the same cores."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import click
import subjects

ROUNDS = 5
SETTLING_SECONDS = 0.15  # idle onnxruntime threads spin for a while


def median_seconds(runtimes, feeds, seconds):
    """The runtimes take turns, so that a change in the machine's speed hits them alike."""
    times = {name: [] for name in runtimes}
    for _ in range(ROUNDS):
        for name, run in runtimes.items():
            time.sleep(SETTLING_SECONDS)
            run(feeds)
            deadline = time.perf_counter() + seconds / ROUNDS
            while (start := time.perf_counter()) < deadline:
                run(feeds)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def measure(argument, names, device, seconds):
    with tempfile.TemporaryDirectory() as folder:
        subject = subjects.subject(argument, folder)
        runtimes = {
            name: subjects.open_runtime(name, subject.path, device, subject.feeds) for name in names
        }
        expected = runtimes["onnxruntime"](subject.feeds)
        errors = {
            name: subjects.error_of(run(subject.feeds), expected) for name, run in runtimes.items()
        }
        times = median_seconds(runtimes, subject.feeds, seconds)
    return {"model": subject.name, "seconds": times, "errors": errors}


@click.command(help=f"{__doc__}\n\n{subjects.HELP}")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--device", default="CPU", show_default=True, help="Our device.")
@click.option(
    "--also",
    multiple=True,
    type=click.Choice(["openvino", "plaidml", "open"]),
    help="'open' is ours before a shape is hot.",
)
@click.option("--seconds", default=3.0, show_default=True, help="For each model and runtime.")
@click.option(
    "--tolerance",
    default=subjects.TOLERANCE,
    show_default=True,
    help="As a share of the largest result. Quantised models need more: their roundings tip.",
)
@click.option("--json", "report", type=click.Path(path_type=Path), help="Write the figures here.")
def main(models, device, also, seconds, tolerance, report):
    names = ["onnx-plaidml", "onnxruntime", *also]
    click.echo(f"Median milliseconds on {subjects.cores()} cores; ratio = ours / onnxruntime")
    click.echo(f"{'':32}" + "".join(f"{name:>14}" for name in names) + "   ratio     error")
    rows, ratios = [], []
    for argument in models or ("resnet18", "resnet50", "mobilenet_v2"):
        rows.append(row := measure(argument, names, device, seconds))
        ratios.append(row["seconds"]["onnx-plaidml"] / row["seconds"]["onnxruntime"])
        times = "".join(f"{row['seconds'][name] * 1e3:14.2f}" for name in names)
        error = row["errors"]["onnx-plaidml"]
        click.echo(f"{row['model']:32}{times}{ratios[-1]:8.2f}{error:10.1e}")
    click.echo(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    if report:
        report.write_text(json.dumps(rows, indent=2))
    for row in rows:
        for name, error in row["errors"].items():
            if not error <= tolerance:
                raise click.ClickException(f"{name} is wrong on {row['model']}: error {error:.1e}")


if __name__ == "__main__":
    main()
