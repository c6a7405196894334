"""`onnx-plaidml check`."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import onnx

from onnx_plaidml import ops
from onnx_plaidml.backend.pinning import pinned
from onnx_plaidml.backend.random_inputs import implied_shapes
from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import counted, say, say_json, say_table
from onnx_plaidml.engines.protocol import Engine
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.plan.inlining import with_loops_inlined
from onnx_plaidml.plan.partition import needed_nodes
from onnx_plaidml.plan.survey import Survey, survey
from onnx_plaidml.tile import Constant
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.formats import format_of

_TITLES = {
    "unsupported": "Not supported",
    "invalid": "Invalid",
    "off_standard": "Off the standard, but read as onnxruntime reads them",
    "host": "On the host",
}


@click.command()
@options.model
@options.shapes
@options.device
@options.engine
@options.as_json
def check(
    model: Path,
    shapes: Mapping[str, Sequence[int]],
    device: str | None,
    engine: str | None,
    as_json: bool,
) -> None:
    """Say whether MODEL can run, without compiling it. Exits with 1 if it cannot.

    Counts by operator the nodes that are invalid, unsupported or off the standard, in subgraphs
    too, and those that run on the host. --json lists each.
    Shapes are checked where the inputs' shapes are fixed or given. With a device or an engine,
    nodes whose types it lacks count as running on the host.

    \b
    Examples:
      onnx-plaidml check model.onnx
      onnx-plaidml check model.onnx --shape input=1,3,224,224 --json
    """
    report: dict[str, Any] = {kind: [] for kind in _TITLES}
    try:
        file = ModelFile.open(model)
        graph = file.graph
    except ModelError as error:
        if not as_json:
            raise
        say_json({"can_run": False, "valid": False, "checker": str(error), **report})
        raise SystemExit(1) from None
    chosen = Request(device, engine).open() if device or engine else None
    report = _verdicts(graph, survey(pinned(graph, implied_shapes(graph, shapes)), {}), chosen)
    complaint = _complaint(file)
    can_run = not report["unsupported"] and not report["invalid"]
    if as_json:
        is_valid = not complaint and not report["invalid"]
        say_json({"can_run": can_run, "valid": is_valid, "checker": complaint, **report})
    else:
        _show(report, complaint)
        say("The model can run." if can_run else "The model cannot run.")
    if not can_run:
        raise SystemExit(1)


def _verdicts(graph: Graph, known: Survey, engine: Engine | None) -> dict[str, Any]:
    report: dict[str, Any] = {kind: [] for kind in _TITLES}
    live = set(needed_nodes(graph.nodes, [graph.source_of(info.name) for info in graph.outputs]))
    main = set(graph.nodes)
    in_segments = _in_segments(graph, live) if not engine or engine.runs_loops else set()
    for node in graph.all_nodes():
        try:
            implementation = ops.resolve(node)
            implementation.check(node)
            if node in live and node in known.failures:
                raise known.failures[node]
        except (UnsupportedError, ModelError) as error:
            kind = "invalid" if isinstance(error, ModelError) else "unsupported"
            report[kind].append(_entry(node) | {"reason": str(error).removeprefix(f"{node}: ")})
            continue
        notes = known.off_standard.get(node, ())
        report["off_standard"] += (_entry(node) | {"reason": note} for note in notes)
        names = (*node.inputs, *node.outputs) if node in main else ()
        tensors = [known.tensors.get(name) for name in names if name]
        is_folded = tensors and all(isinstance(t, Constant) for t in tensors) and not node.subgraphs
        lacks_type = engine and any(t is not None and not engine.supports(t.dtype) for t in tensors)
        runs = not is_folded and (node in live or node not in main)
        if runs and ((implementation.on_host and node not in in_segments) or lacks_type):
            report["host"].append(_entry(node))
    return report


def _in_segments(graph: Graph, live: set[Node]) -> set[Node]:
    """The nodes that are no host steps, once loops are inlined where their bodies allow it."""
    try:
        ops.check_supported(graph)
    except (UnsupportedError, ModelError):
        return set()
    nodes = [node for node in graph.nodes if node in live]
    stages = with_loops_inlined(graph, nodes, graph.initializers, ())
    on_host = [stage for stage in stages if ops.resolve(stage).on_host]
    inner = (node for step in on_host for node in step.inner_nodes())
    originals = (step.original if isinstance(step, ops.Stage) else step for step in on_host)
    return set(graph.all_nodes()) - {*originals, *inner}


def _entry(node: Node) -> dict[str, Any]:
    return {"node": node.name, "operator": node.operator, "opset": node.opset}


def _complaint(file: ModelFile) -> str | None:
    """What ONNX's checker objects to. Many models that run have such a flaw."""
    is_binary = format_of(file.path) == "protobuf"
    try:
        if is_binary:
            onnx.checker.check_model(file.path)
        else:
            onnx.checker.check_model(file.with_weights())
    except (onnx.checker.ValidationError, ValueError) as error:
        return " ".join(str(error).split())
    return None


def _show(report: Mapping[str, Any], complaint: str | None) -> None:
    say(
        f"ONNX's checker objects: {complaint}" if complaint else "ONNX's checker accepts the model."
    )
    for kind, title in _TITLES.items():
        groups = collections.defaultdict(list)
        for e in report[kind]:
            groups[e["operator"], e["opset"], e.get("reason", "")].append(e["node"])
        if groups:
            say(f"{title}, {counted(len(report[kind]), 'node')}:")
            say_table(
                (operator, f"opset {opset}", _first_of(names), reason)
                for (operator, opset, reason), names in groups.items()
            )
    if not any(report.values()):
        say("Every node is supported, and none runs on the host.")


def _first_of(names: Sequence[str]) -> str:
    return f"{len(names):,} nodes, from {names[0]} on" if names[1:] else names[0]
