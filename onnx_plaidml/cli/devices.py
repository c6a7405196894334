"""`onnx-plaidml devices`."""

import dataclasses

import click

from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import say, say_json
from onnx_plaidml.engines import choice


@click.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List the usable devices, best first, and say why any other is skipped.

    \b
    Examples:
      onnx-plaidml devices
      onnx-plaidml devices --json
    """
    verdicts = [(candidate.device, candidate.problem()) for candidate in choice.candidates()]
    if as_json:
        say_json([dataclasses.asdict(device) | {"problem": why} for device, why in verdicts])
        return
    usable = [device for device, problem in verdicts if not problem]
    width = max(len(device.id) for device, _ in verdicts)
    kind_width = max(len(device.kind) for device in usable)
    say("Usable, best first:")
    for device in usable:
        say(f"  {device.id:{width}}  {device.kind:{kind_width}}  {device.description}")
    if len(usable) < len(verdicts):
        say("Skipped:")
    for device, problem in verdicts:
        if problem:
            say(f"  {device.id:{width}}  {problem}")
