"""`onnx-plaidml nan`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.feeding import feeds_for
from onnx_plaidml.cli.reporting import say, say_json, say_step, say_table
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.non_finite import Tally, first_source
from onnx_plaidml.toolbox.runners import fetcher, prepared
from onnx_plaidml.toolbox.sweeps import Sweep


@click.command()
@options.model
@options.running
@options.nodes
@options.as_json
def nan(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    span: str | None,
    as_json: bool,
) -> None:
    """Name the first node of MODEL that gives a NaN or an infinity. Exits with 1 if one does.

    If an output has a NaN, infinities are passed over, since masks hold them on purpose. With no
    -i, the inputs are random.

    \b
    Examples:
      onnx-plaidml nan model.onnx -i picture.npy
      onnx-plaidml nan model.onnx --nodes 200: --device GPU
    """
    file = ModelFile.open(model)
    sweep = Sweep.of(file.proto.graph, span, say_step)
    rep, _ = prepared(file.graph, request)
    feeds = feeds_for(file.graph, inputs, random or not inputs, shapes, as_json)
    found = first_source(file, fetcher(rep, feeds), feeds, sweep)
    sides = {"input": found.inputs, "output": found.outputs} if found else {}
    if as_json:
        first = found and {"node": protos.name_of(found.node), "operator": found.node.op_type}
        tallies = {
            f"{side}s": {name: dataclasses.asdict(each) for name, each in tensors.items()}
            for side, tensors in sides.items()
        }
        say_json({"ok": not found, "device": rep.device, "first": first and first | tallies})
    elif found:
        name = protos.name_of(found.node)
        say(f"First node with a NaN or an infinity: {name!r} ({found.node.op_type})")
        say_table(
            (s, n, _text(each)) for s, tensors in sides.items() for n, each in tensors.items()
        )
    else:
        say(f"No node{' in that range' if span else ''} gives a NaN or an infinity.")
    if found:
        raise SystemExit(1)


def _text(tally: Tally) -> str:
    counts = (tally.nans, "NaN"), (tally.infinities, "infinite")
    parts = [f"{count:,} of {tally.cells:,} {word}" for count, word in counts if count]
    if tally.nans + tally.infinities < tally.cells:
        parts.append(f"{'otherwise ' * bool(parts)}from {tally.least:g} to {tally.greatest:g}")
    return ", ".join(parts)
