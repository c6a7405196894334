"""`onnx-plaidml run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from onnx_plaidml import backend, dtypes
from onnx_plaidml.cli import options
from onnx_plaidml.cli.random_inputs import random_inputs
from onnx_plaidml.cli.reporting import printable
from onnx_plaidml.cli.tensor_files import read_inputs, write_outputs
from onnx_plaidml.errors import InputError


@click.command()
@options.model
@options.inputs
@options.random
@options.shapes
@options.device
@options.engine
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each output to DIR/NAME.npy.",
)
def run(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    device: str | None,
    engine: str | None,
    folder: Path | None,
) -> None:
    """Run MODEL once and summarise its outputs.

    \b
    Examples:
      onnx-plaidml run model.onnx --random
      onnx-plaidml run model.onnx -i input=picture.npy --device GPU -o results
    """
    if shapes and not random:
        raise click.UsageError("--shape sets the shapes of random inputs, so it needs --random")
    rep = backend.prepare(model, device, engine=engine, progress=True)
    feeds = read_inputs(inputs, rep.inputs)
    if random:
        made_up = random_inputs(rep.inputs, feeds, shapes)
        feeds |= made_up
        for name, array in made_up.items():
            click.echo(f"Random input {printable(name)}: {_type_of(array)}")
    for info in rep.inputs:
        if info.name not in feeds and not info.containers:
            raise InputError(f"input {info.name!r} is missing; use -i NAME=FILE or --random")
    results = dict(zip((info.name for info in rep.outputs), rep.run(feeds), strict=True))
    paths = write_outputs(folder, results) if folder else {}
    click.echo(f"Ran on {rep.device}")
    for name, value in results.items():
        written = f" -> {paths[name]}" if name in paths else ""
        click.echo(printable(f"{name}: {_summary(value)}{written}"))


def _type_of(array: dtypes.Array) -> str:
    return f"{dtypes.name_of(array.dtype)} {list(array.shape)}"


def _summary(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "none" if value is None else f"a sequence of {len(value)}"
    if not value.size or value.dtype.kind in "Oc":
        return _type_of(value)
    numbers = value.astype(np.float64)
    with np.errstate(all="ignore"):
        low, mean, high = numbers.min(), numbers.mean(), numbers.max()
    return f"{_type_of(value)}, min {low:.6g}, mean {mean:.6g}, max {high:.6g}"
