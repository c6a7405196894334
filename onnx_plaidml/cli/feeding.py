"""The inputs of a run, from the options that commands share."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from onnx_plaidml.backend.feeds import Feeder
from onnx_plaidml.backend.random_inputs import random_inputs
from onnx_plaidml.cli.reporting import say
from onnx_plaidml.cli.tensor_files import read_inputs
from onnx_plaidml.cli.values import type_of
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Graph


def feeds_for(
    graph: Graph,
    files: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    quiet: bool = False,
) -> dict[str, Any]:
    if shapes and not random:
        raise click.UsageError("--shape sets the shapes of random inputs, so it needs --random")
    feeder = Feeder(graph, check_dimensions=False)  # the run checks those, if it is to
    feeds = read_inputs(files, feeder.required)
    if random:
        made_up = random_inputs(feeder.required, feeds, shapes)
        feeds |= made_up
        for name, array in () if quiet else made_up.items():
            say(f"Random input {name}: {type_of(array)}")
    for info in feeder.required:
        if info.name not in feeds and not info.containers:
            raise InputError(f"input {info.name!r} is missing; use -i NAME=FILE or --random")
    return feeder.feeds(feeds)


def shapes_of(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in feeds.items()}
