"""`onnx-plaidml strip`."""

from pathlib import Path

import click

from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import counted, say_written
from onnx_plaidml.toolbox import stripping
from onnx_plaidml.toolbox.files import ModelFile


@click.command()
@options.model
@options.output
@click.option("--random", is_flag=True, help="Use seeded random values instead of zeros.")
@click.option("--seed", metavar="N", type=click.IntRange(0), help="Implies --random. Default: 0.")
@options.as_json
def strip(model: Path, output: Path, random: bool, seed: int | None, as_json: bool) -> None:
    """Write MODEL with zeros for its weights, so that it can go into a bug report.

    Zeros compress to almost nothing. What the model needs to run is kept: scalars, indexes,
    shapes, scales of sizes and text. So are names and metadata.

    \b
    Examples:
      onnx-plaidml strip model.onnx -o report.onnx
      onnx-plaidml strip model.onnx -o report.onnx --random
    """
    file = ModelFile.open(model)
    file.protect(output)
    seed = 0 if random and seed is None else seed
    replaced, kept = stripping.strip(file, seed)
    say_written(
        file.write(file.proto, output),
        {
            "replaced_tensors": len(replaced),
            "replaced_values": sum(replaced),
            "kept_tensors": len(kept),
            "kept_values": sum(kept),
        },
        as_json,
        f"Replaced {counted(sum(replaced), 'value')} in {counted(len(replaced), 'tensor')} "
        + ("with zeros" if seed is None else "with random ones"),
        f"Kept {counted(sum(kept), 'value')} in {counted(len(kept), 'tensor')}: "
        "scalars, indexes, shapes and text",
    )
