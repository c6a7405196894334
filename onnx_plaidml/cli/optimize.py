"""`onnx-plaidml optimize`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import say_written
from onnx_plaidml.toolbox import folding, protos
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.shapes import annotate, inferred


@click.command()
@options.model
@options.output
@options.shapes
@options.as_json
def optimize(model: Path, output: Path, shapes: Mapping[str, Sequence[int]], as_json: bool) -> None:
    """Write MODEL as standard ONNX with its constants folded and its dead nodes gone.

    The results stay the same. --shape fixes an input's shape, so that arithmetic on it folds too.

    \b
    Examples:
      onnx-plaidml optimize model.onnx -o small.onnx
      onnx-plaidml optimize model.onnx -o fixed.onnx --shape input=1,3,224,224
    """
    file = ModelFile.open(model)
    file.protect(output)
    graph = file.proto.graph
    if shapes:
        annotate(graph, inferred(file, shapes).graph)
    before = len(list(protos.all_nodes(graph.node)))
    folding.optimize(file.proto, file.reader)
    after = len(list(protos.all_nodes(graph.node)))
    report = {"nodes_before": before, "nodes_after": after}
    say_written(
        file.write(file.proto, output),
        report,
        as_json,
        f"Nodes: {before:,} before, {after:,} after",
    )
