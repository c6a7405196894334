"""`onnx-plaidml compare`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.feeding import feeds_for
from onnx_plaidml.cli.reporting import say, say_json, say_step, say_table
from onnx_plaidml.engines.choice import ENGINES, candidates
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.differences import Difference, default_tolerance, difference
from onnx_plaidml.toolbox.divergence import Divergence, Search
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import Fetch, OnnxRuntime, fetcher, prepared
from onnx_plaidml.toolbox.sweeps import Sweep

_CAUSES = {
    "node": "It also differs when it runs alone on the reference's inputs.",
    "inputs": "Alone, on the reference's inputs, it agrees. So it magnifies the small differences "
    "in its inputs, or goes wrong only together with its neighbours.",
    "fusion": "It agrees when every tensor is fetched, so the fault is in a fused kernel.",
    "random": "It draws random numbers, which always differ between runtimes. To compare what "
    "follows it, make its result an input with `onnx-plaidml extract`.",
}


@click.command()
@options.model
@click.option(
    "--against",
    metavar="REFERENCE",
    default="onnxruntime",
    show_default=True,
    help="onnxruntime, an engine or a device.",
)
@options.running
@options.tolerance
@click.option(
    "--all", "every_node", is_flag=True, help="Compare inner tensors even if the outputs agree."
)
@options.nodes
@options.as_json
def compare(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    against: str,
    tolerance: float | None,
    every_node: bool,
    span: str | None,
    as_json: bool,
) -> None:
    """Compare MODEL's results with a reference, and name the first node that diverges.

    Exits with 1 if they differ. With no -i, the inputs are random.

    \b
    Examples:
      onnx-plaidml compare model.onnx --random
      onnx-plaidml compare model.onnx -i picture.npy --device GPU --against CPU
      onnx-plaidml compare model.onnx --against numpy --all --tolerance 1e-5
      onnx-plaidml compare model.onnx --nodes 200:400
    """
    file = ModelFile.open(model)
    sweep = Sweep.of(file.proto.graph, span, say_step)
    every_node |= bool(span)
    oracle = OnnxRuntime(file) if against == "onnxruntime" else None
    tolerance = default_tolerance(file.graph) if tolerance is None else tolerance
    rep, _ = prepared(file.graph, request)
    feeds = feeds_for(file.graph, inputs, random or not inputs, shapes, as_json)
    theirs: Fetch
    if oracle:
        theirs = functools.partial(oracle.fetch, feeds)
    else:
        other, _ = prepared(file.graph, _reference(against, request))
        theirs, against = fetcher(other, feeds), other.device
    ours, names = fetcher(rep, feeds), list(dict.fromkeys(info.name for info in rep.outputs))
    results, expected = ours(names), theirs(names)
    gaps = {name: difference(results[name], expected[name]) for name in names}
    wrong = [name for name in names if gaps[name].relative > tolerance]
    if not as_json:
        say(f"Outputs on {rep.device} against {against}, with tolerance {tolerance:g}:")
        say_table((_verdict(gaps[n], n in wrong), n, gaps[n].text) for n in names)
        if any(gap.nans for gap in gaps.values()):
            say("`onnx-plaidml nan` finds where a NaN arises.")
    found = None
    if wrong or every_node:
        search = Search(file, request, ours, theirs, feeds, tolerance, sweep)
        found = search.first(names if every_node else wrong, bool(wrong))
    if as_json:
        outputs = [{"name": n, "ok": n not in wrong, **dataclasses.asdict(gaps[n])} for n in names]
        setting = {"device": rep.device, "against": against, "tolerance": tolerance}
        first = found and _report(found)
        say_json(
            {"ok": not (wrong or found), **setting, "outputs": outputs, "first_divergence": first}
        )
    elif found:
        _show(found)
    elif span:
        say("Every node in that range agrees.")
    elif wrong:
        say("No single node is to blame: each agrees when it is fetched.")
    else:
        but = ", apart from NaNs that cannot be compared" * any(g.nans for g in gaps.values())
        say(f"Every node agrees{but}." if every_node else f"The outputs agree{but}.")
    if wrong or found:
        raise SystemExit(1)


def _verdict(gap: Difference, is_wrong: bool) -> str:
    return "DIFFERS" if is_wrong else "has NaN" if gap.nans else "agrees"


def _reference(name: str, ours: Request) -> Request:
    """An engine's name must not be combined with the device in the environment."""
    if name not in ENGINES:
        return dataclasses.replace(ours, device=name, engine=None)
    usable = (c.device.id for c in candidates(name) if not c.problem())
    return dataclasses.replace(ours, device=next(usable, None), engine=name)


def _report(found: Divergence) -> dict[str, Any]:
    return {
        "node": protos.name_of(found.node),
        "operator": found.node.op_type,
        "tensor": found.tensor,
        **dataclasses.asdict(found.difference),
        "cause": found.cause,
    }


def _show(found: Divergence) -> None:
    say(f"First node that diverges: {protos.name_of(found.node)!r} ({found.node.op_type})")
    rows = [("input", name, gap.text) for name, gap in found.inputs.items()]
    say_table([*rows, ("output", found.tensor, found.difference.text)])
    say(_CAUSES[found.cause])
