"""Options that several commands share."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from onnx_plaidml.engines.choice import ENGINES


def _parse_shapes(
    context: click.Context, option: click.Parameter, arguments: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for argument in arguments:
        match = re.fullmatch(r"(.+)=\s*(\d+(?:\s*[,x]\s*\d+)*)?\s*", argument, re.DOTALL)
        if not match:
            raise click.BadParameter(f"{argument!r} is not of the form NAME=1,3,224,224")
        shapes[match[1]] = tuple(map(int, re.findall(r"\d+", match[2] or "")))
    return shapes


model = click.argument("model", type=click.Path(path_type=Path))
device = click.option(
    "--device", metavar="D", help="CPU, GPU, GPU:N or an id from `devices`. Default: the best one."
)
engine = click.option("--engine", type=click.Choice(ENGINES), help="Default: the device's.")
shapes = click.option(
    "--shape",
    "shapes",
    metavar="NAME=1,3,224,224",
    multiple=True,
    callback=_parse_shapes,
    help="The shape of an input whose sizes the model leaves open.",
)
inputs = click.option(
    "-i",
    "--input",
    "inputs",
    metavar="NAME=FILE",
    multiple=True,
    help="An input from a .npy, .npz or .pb file. NAME= may be left out if it is evident.",
)
random = click.option("--random", is_flag=True, help="Use seeded values for inputs not given.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
output = click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. Its extension gives the format.",
)
tolerance = click.option(
    "--tolerance",
    metavar="SHARE",
    type=click.FloatRange(0, math.inf, max_open=True),
    help="The error allowed, as a share of a tensor's largest value. "
    "Default: 0.001, or 0.01 for a 16-bit model.",
)


def running(command: Callable[..., None]) -> Callable[..., None]:
    """The options of a command that runs a model."""
    return inputs(random(shapes(device(engine(command)))))
