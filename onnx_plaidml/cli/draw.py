"""`onnx-plaidml draw`."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.feeding import feeds_for, shapes_of
from onnx_plaidml.cli.reporting import printable, say_written
from onnx_plaidml.drafts import replacing
from onnx_plaidml.toolbox.drawing import Drawing, graphviz, rendered
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.kernels import Kernel, profiled
from onnx_plaidml.toolbox.shapes import types

_TEXT, _PICTURES = ("dot", "gv"), ("svg", "png", "pdf")
_RUNS = 3
_MOST_NODES_FOR_PIXELS = 1000


@click.command()
@options.model
@options.output
@click.option(
    "--kernels", "grouped", is_flag=True, help="Run the model, and group nodes by kernel."
)
@click.option(
    "--time", "coloured", is_flag=True, help="Like --kernels, and colour each by its time."
)
@options.running
def draw(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    output: Path,
    grouped: bool,
    coloured: bool,
) -> None:
    """Draw MODEL as .dot, .svg, .png or .pdf, with types and shapes on the edges.

    All but .dot need Graphviz. For a run, inputs that are not given are random.

    \b
    Examples:
      onnx-plaidml draw model.onnx -o model.svg
      onnx-plaidml draw model.onnx -o hot.png --time --shape input=1,3,224,224
    """
    form = output.suffix.lower().removeprefix(".")
    if form not in _TEXT + _PICTURES:
        raise click.UsageError("the output must end in .dot, .svg, .png or .pdf")
    if form in _PICTURES:
        graphviz()
    file = ModelFile.open(model)
    file.protect(output)
    if form == "png" and len(file.graph.nodes) > _MOST_NODES_FOR_PIXELS:
        warnings.warn("so large a graph is slow to draw as .png; .svg is quick", stacklevel=1)
    kernels: Sequence[Kernel] = ()
    if grouped or coloured or inputs or random:
        feeds = feeds_for(file.graph, inputs, True, shapes)
        fed = shapes_of(feeds).items()
        shapes = {k: s for k, s in fed if s is not None and k not in file.graph.initializers}
        if grouped or coloured:
            kernels = profiled(file.graph, request, feeds, _RUNS).kernels
    dot = Drawing(file.graph, types(file, shapes), printable).dot(kernels, coloured)
    with replacing(output) as draft:
        draft.write_bytes(dot.encode() if form in _TEXT else rendered(dot, form))
    say_written([output], {}, False)
