"""`onnx-plaidml run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.feeding import feeds_for, shapes_of
from onnx_plaidml.cli.reporting import say, say_json
from onnx_plaidml.cli.results import write_outputs
from onnx_plaidml.cli.tensor_files import input_paths
from onnx_plaidml.cli.values import statistics, summary
from onnx_plaidml.ops import check_supported
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import prepared


@click.command()
@options.model
@options.running
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each output to DIR/NAME.npy.",
)
@options.as_json
def run(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    folder: Path | None,
    as_json: bool,
) -> None:
    """Run MODEL once and summarise its outputs.

    \b
    Examples:
      onnx-plaidml run model.onnx --random
      onnx-plaidml run model.onnx -i input=picture.npy --device GPU -o results
    """
    file = ModelFile.open(model)
    graph, sources = file.graph, [*file.paths, *input_paths(inputs, file.graph.inputs)]
    del file  # and with it a copy of the weights
    check_supported(graph)
    feeds = feeds_for(graph, inputs, random, shapes, as_json)
    rep, _ = prepared(graph, request)
    results = dict(zip((info.name for info in rep.outputs), rep.run(feeds), strict=True))
    paths = write_outputs(folder, results, sources) if folder else {}
    if as_json:
        outputs = [
            {"name": name, "shape": shape, **statistics(results[name]), "file": paths.get(name)}
            for name, shape in shapes_of(results).items()
        ]
        say_json({"device": rep.device, "inputs": shapes_of(feeds), "outputs": outputs})
        return
    say(f"Ran on {rep.device}")
    for name, value in results.items():
        say(f"{name}: {summary(value)}" + (f" -> {paths[name]}" if name in paths else ""))
