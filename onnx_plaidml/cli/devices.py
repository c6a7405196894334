"""`onnx-plaidml devices`."""

import dataclasses

import click

from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import say, say_json
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.protocol import HasFastPaths


@click.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List the usable devices, best first, and say why any other is skipped.

    A GPU's fast paths are listed too. The first call tries them, which takes some seconds.

    \b
    Examples:
      onnx-plaidml devices
      onnx-plaidml devices --json
    """
    candidates = list(choice.candidates())
    verdicts = [(candidate.device, candidate.problem()) for candidate in candidates]
    paths = {
        candidate.device: candidate.fast_paths()
        for candidate, (_, problem) in zip(candidates, verdicts, strict=True)
        if isinstance(candidate, HasFastPaths) and not problem
    }
    if as_json:
        rows = (
            dataclasses.asdict(device) | {"problem": why, "fast_paths": paths.get(device, {})}
            for device, why in verdicts
        )
        say_json(list(rows))
        return
    usable = [device for device, problem in verdicts if not problem]
    width = max(len(device.id) for device, _ in verdicts)
    kind_width = max(len(device.kind) for device in usable)
    say("Usable, best first:")
    for device in usable:
        say(f"  {device.id:{width}}  {device.kind:{kind_width}}  {device.description}")
        for name, fault in paths.get(device, {}).items():
            say(f"    {name}: " + (f"off, because {fault}" if fault else "on"))
    if len(usable) < len(verdicts):
        say("Skipped:")
    for device, problem in verdicts:
        if problem:
            say(f"  {device.id:{width}}  {problem}")
