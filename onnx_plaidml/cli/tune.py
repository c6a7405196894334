"""`onnx-plaidml tune`."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml import backend
from onnx_plaidml.backend.random_inputs import random_inputs
from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import say, say_json
from onnx_plaidml.cli.tensor_files import read_inputs
from onnx_plaidml.engines.choice import GENERATING
from onnx_plaidml.engines.protocol import Tuned
from onnx_plaidml.errors import UnsupportedError
from onnx_plaidml.toolbox.formats import model_source


@click.command()
@options.model
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(0, math.inf, min_open=True, max_open=True),
    default=60,
    show_default=True,
    help="How long to search.",
)
@options.inputs
@options.shapes
@options.device
@options.precision
@options.as_json
def tune(
    model: Path,
    budget: float,
    inputs: Sequence[str],
    shapes: Mapping[str, Sequence[int]],
    device: str | None,
    precision: str | None,
    as_json: bool,
) -> None:
    """Time candidate kernels for MODEL on the device, and keep the fastest for later runs.

    Inputs that are not given are random. A second call goes on where the first one stopped.

    \b
    Examples:
      onnx-plaidml tune model.onnx --budget 300
      onnx-plaidml tune model.onnx --shape input=16,3,224,224 --device GPU
    """
    try:
        rep = backend.prepare(
            model_source(model),
            device,
            external_data_dir=model.parent,
            progress=True,
            precision=precision,
            tune=budget,
            check_dimensions=False,
        )
        if rep.engine not in GENERATING:
            raise UnsupportedError(
                f"{rep.device} has no kernels to tune; native and OpenCL devices do"
            )
        feeds = read_inputs(inputs, rep.inputs)
        rep.run(feeds | random_inputs(rep.inputs, feeds, shapes))
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("The winners so far are kept.")
        raise
    if as_json:
        say_json({"device": rep.device, "problems": list(map(dataclasses.asdict, rep.tuning()))})
    else:
        _report(rep.tuning(), rep.device)


def _report(results: Sequence[Tuned], device: str) -> None:
    if not results:
        say(f"The model has no kernels with a choice of schedules on {device}.")
        return
    say("speed-up  uses  candidates  problem")
    for each in results:
        gain = f"{each.speedup:.2f}x" if each.speedup > 1 else "default"
        say(f"{gain:>8}  {each.uses:4}  {each.candidates:10}  {each.problem}")
    faster = sum(each.speedup > 1 for each in results)
    say(f"{faster} of {len(results)} problems have a faster schedule on {device}.")
    if left := sum(not each.is_finished for each in results):
        say(f"{left} have candidates left; run this again to go on.")
