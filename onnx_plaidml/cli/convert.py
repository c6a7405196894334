"""`convert-onnx-to-tile`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

import onnx_plaidml
from onnx_plaidml import backend
from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import plain_messages, printable
from onnx_plaidml.tile.text import identifiers


@click.command()
@options.model
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@options.shapes
@click.version_option(onnx_plaidml.__version__, prog_name="convert-onnx-to-tile")
def convert(model: Path, out: Path, shapes: Mapping[str, Sequence[int]]) -> None:
    """Write MODEL to OUT as a .tile file, which PlaidML runs by itself.

    \b
    Examples:
      convert-onnx-to-tile model.onnx model.tile
      convert-onnx-to-tile model.onnx model.tile --shape input=1,3,224,224
    """
    with plain_messages():
        if out.exists() and model.exists() and out.samefile(model):
            raise click.UsageError("OUT is the model itself")
        rep = backend.prepare(model, "numpy", engine="numpy")  # nothing runs, so open no device
        rep.save(out, shapes)
    click.echo(printable(f"Wrote {out}"))
    for role, infos in (("Input", rep.inputs), ("Output", rep.outputs)):
        names = [info.name for info in infos]
        for name, identifier in zip(names, identifiers(role[0], names), strict=True):
            click.echo(printable(f"{role} {name} is {identifier}"))
