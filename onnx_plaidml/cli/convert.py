"""`onnx-plaidml convert` and `convert-onnx-to-tile`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

import onnx_plaidml
from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.failures import PlainCommand
from onnx_plaidml.cli.reporting import say, say_written
from onnx_plaidml.tile.text import identifiers
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.formats import FORMATS
from onnx_plaidml.toolbox.runners import prepared
from onnx_plaidml.toolbox.shapes import annotate, inferred


@click.command()
@options.model
@options.output
@options.shapes
def convert(model: Path, output: Path, shapes: Mapping[str, Sequence[int]]) -> None:
    """Convert MODEL to .tile, or between .onnx, .json, .onnxtxt and .textproto.

    Weights that are too large for text go to FILE.data, beside the file.

    \b
    Examples:
      onnx-plaidml convert model.onnx -o model.onnxtxt
      onnx-plaidml convert model.json -o model.onnx
      onnx-plaidml convert model.onnx -o model.tile --shape input=1,3,224,224
    """
    if output.suffix.lower() == ".tile":
        _write_tile(model, output, shapes)
        return
    if output.suffix.lower() not in FORMATS:
        raise click.UsageError(f"the output must end in one of .tile, {', '.join(FORMATS)}")
    file = ModelFile.open(model)
    if shapes:
        annotate(file.proto.graph, inferred(file, shapes).graph)
    say_written(file.write(file.proto, output), {}, False)


@click.command(cls=PlainCommand)
@options.model
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@options.shapes
@click.version_option(onnx_plaidml.__version__, prog_name="convert-onnx-to-tile")
def convert_to_tile(model: Path, out: Path, shapes: Mapping[str, Sequence[int]]) -> None:
    """Write MODEL to OUT as a .tile file, which PlaidML runs by itself.

    \b
    Examples:
      convert-onnx-to-tile model.onnx model.tile
      convert-onnx-to-tile model.onnx model.tile --shape input=1,3,224,224
    """
    _write_tile(model, out, shapes)


def _write_tile(model: Path, out: Path, shapes: Mapping[str, Sequence[int]]) -> None:
    file = ModelFile.open(model)
    file.protect(out)
    rep, _ = prepared(file.graph, Request("numpy", "numpy"))  # nothing runs, so open no device
    rep.save(out, shapes)
    say(f"Wrote {out}")
    for role, infos in (("Input", rep.inputs), ("Output", rep.outputs)):
        names = [info.name for info in infos]
        for name, identifier in zip(names, identifiers(role[0], names), strict=True):
            say(f"{role} {name} is {identifier}")
