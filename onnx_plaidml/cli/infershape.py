"""`onnx-plaidml infershape`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import say_written
from onnx_plaidml.cli.values import described
from onnx_plaidml.graph.conversion import value_info
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.shapes import annotate, declarations, inferred, type_text


@click.command()
@options.model
@options.output
@options.shapes
@options.as_json
def infershape(
    model: Path, output: Path, shapes: Mapping[str, Sequence[int]], as_json: bool
) -> None:
    """Write MODEL with the types and shapes of its tensors.

    Here --shape may also change an input's fixed sizes, or name an inner tensor, such as the
    result of a custom operator, so that inference goes on from there.

    \b
    Examples:
      onnx-plaidml infershape model.onnx -o typed.onnx
      onnx-plaidml infershape model.onnx -o typed.onnx --shape input=1,3,224,224 --shape boxes=100,4
    """
    file = ModelFile.open(model)
    file.protect(output)
    graph = file.proto.graph
    annotate(graph, inferred(file, shapes).graph)
    types = {name: value_info(name, info.type) for name, info in declarations(graph).items()}
    made = [name for node in graph.node for name in node.output if name]
    ranked = [shape for name in made if name in types and (shape := types[name].shape) is not None]
    fixed = sum(all(isinstance(size, int) for size in shape) for shape in ranked)
    outputs = [value_info(info.name, info.type) for info in graph.output]
    counts = {"fixed": fixed, "open": len(ranked) - fixed, "unknown": len(made) - len(ranked)}
    say_written(
        file.write(file.proto, output),
        {**counts, "outputs": list(map(described, outputs))},
        as_json,
        "Shapes: {fixed} fixed, {open} with open sizes, {unknown} unknown".format(**counts),
        *(f"Output {info.name}: {type_text(info)}" for info in outputs),
    )
