"""Options that several commands share."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.engines.choice import ENGINES

_MOST_DIGITS = 18  # ONNX holds sizes as int64


def _parse_shapes(
    context: click.Context, option: click.Parameter, arguments: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for argument in arguments:
        match = re.fullmatch(r"(.+)=\s*(\d+(?:\s*[,x]\s*\d+)*)?\s*", argument, re.DOTALL)
        if not match:
            raise click.BadParameter(f"{argument!r} is not of the form NAME=1,3,224,224")
        sizes = re.findall(r"\d+", match[2] or "")
        if any(len(size) > _MOST_DIGITS for size in sizes):
            raise click.BadParameter(f"{argument!r} has a size that is too large")
        shapes[match[1]] = tuple(map(int, sizes))
    return shapes


def _check_tolerance(context: click.Context, option: click.Parameter, share: float | None) -> Any:
    if share is not None and not 0 <= share < math.inf:  # click's own ranges let NaN pass
        raise click.BadParameter(f"{share} is not a finite number, 0 or more")
    return share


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
nodes = click.option(
    "--nodes",
    "span",
    metavar="FIRST:LAST",
    help="Search only these nodes, by name or by number from 0. Either end may be left out.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
output = click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. Its extension gives the format.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float16", "tf32", "float32"]),
    help="As it will be given to prepare.",
)
tolerance = click.option(
    "--tolerance",
    metavar="SHARE",
    type=float,
    callback=_check_tolerance,
    help="The error allowed, as a share of a tensor's largest value. "
    "Default: 0.001, or 0.01 for a 16-bit model.",
)


_check_dimensions = click.option(
    "--no-check-dimensions",
    "unchecked",
    is_flag=True,
    help="Let axes of the inputs that have one name differ in size.",
)


def running(command: Callable[..., None]) -> Callable[..., None]:
    """The options of a command that runs a model. It gets `request` for those about the device."""

    @functools.wraps(command)
    def with_request(device: str | None, engine: str | None, unchecked: bool, **rest: Any) -> None:
        command(request=Request(device, engine, check_dimensions=not unchecked), **rest)

    return inputs(random(shapes(device(engine(_check_dimensions(with_request))))))
