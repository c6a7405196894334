"""`onnx-plaidml devices`."""

import dataclasses

import click

from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import printable, say_json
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
    click.echo("Usable, best first:")
    for device in usable:
        click.echo(printable(f"  {device.id:{width}}  {device.kind}  {device.description}"))
    if len(usable) < len(verdicts):
        click.echo("Skipped:")
    for device, problem in verdicts:
        if problem:
            click.echo(printable(f"  {device.id:{width}}  {problem}"))
