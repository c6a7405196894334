"""`onnx-plaidml extract`."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import counted, say_written
from onnx_plaidml.cli.values import described
from onnx_plaidml.graph.conversion import value_info
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.extraction import extracted
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.shapes import declarations, inferred, type_text


class _WithLists(click.Command):
    """Reads `--outputs a b` as `--outputs a --outputs b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        option = None
        for argument in args:
            if argument.startswith("-"):
                option = argument if argument in ("--inputs", "--outputs") else None
            elif option and spread[-1] != option and not argument.lower().endswith(".onnx"):
                spread.append(option)
            spread.append(argument)
        return super().parse_args(ctx, spread)


@click.command(cls=_WithLists)
@options.model
@click.option(
    "--outputs", metavar="NAME...", multiple=True, required=True, help="The tensors to end at."
)
@click.option("--inputs", metavar="NAME...", multiple=True, help="The tensors to start from.")
@options.output
@options.shapes
@options.as_json
def extract(
    model: Path,
    outputs: Sequence[str],
    inputs: Sequence[str],
    output: Path,
    shapes: Mapping[str, Sequence[int]],
    as_json: bool,
) -> None:
    """Write the part of MODEL that computes some tensors.

    It keeps whichever of the model's inputs it still needs. `inspect --tensors` lists the names.

    \b
    Examples:
      onnx-plaidml extract model.onnx --outputs features -o backbone.onnx
      onnx-plaidml extract model.onnx --inputs features --outputs boxes scores -o head.onnx
    """
    file = ModelFile.open(model)
    file.protect(output)
    known = protos.defined(file.proto.graph)
    inputs, outputs = (
        [name for word in words for name in ([word] if word in known else word.split(","))]
        for words in (inputs, outputs)
    )
    part = extracted(file.proto, inputs, outputs, declarations(inferred(file, shapes).graph))
    weights = protos.weight_names(part.graph)
    ends = {
        role: [
            value_info(info.name, info.type)
            for info in infos
            if role == "Output" or info.name not in weights
        ]
        for role, infos in (("Input", part.graph.input), ("Output", part.graph.output))
    }
    for info in (*ends["Input"], *ends["Output"]):
        if info.shape is None and not info.containers:
            warnings.warn(
                f"the shape of {info.name!r} is unknown; --shape can give it", stacklevel=1
            )
    report = {f"{role.lower()}s": list(map(described, infos)) for role, infos in ends.items()}
    say_written(
        file.write(part, output),
        {"nodes": len(part.graph.node), **report},
        as_json,
        f"Kept {len(part.graph.node):,} of {counted(len(file.proto.graph.node), 'node')}",
        *(f"{role} {i.name}: {type_text(i)}" for role, infos in ends.items() for i in infos),
    )
