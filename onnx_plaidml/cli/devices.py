"""`onnx-plaidml devices`."""

import click

from onnx_plaidml.cli.reporting import printable
from onnx_plaidml.engines import choice


@click.command()
def devices() -> None:
    """List the usable devices, best first, and say why any other is skipped."""
    verdicts = [(candidate.device, candidate.problem()) for candidate in choice.candidates()]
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
