"""`onnx-plaidml inspect`."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from onnx_plaidml.backend.feeds import Feeder
from onnx_plaidml.backend.pinning import pinned
from onnx_plaidml.backend.random_inputs import trial_shapes
from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import inspect_code, inspect_parts, options
from onnx_plaidml.cli.feeding import feeds_for
from onnx_plaidml.cli.reporting import counted, say, say_json, say_table, scaled
from onnx_plaidml.cli.tensor_files import read_inputs
from onnx_plaidml.cli.values import described
from onnx_plaidml.plan.partition import needed_nodes
from onnx_plaidml.plan.survey import survey
from onnx_plaidml.toolbox import counting, protos
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import fetcher, prepared

_LONGEST_NOTE = 80


@click.command()
@options.model
@click.option("--nodes", "all_nodes", is_flag=True, help="List every node with its index.")
@click.option("--tensors", "all_tensors", is_flag=True, help="List every tensor with its index.")
@click.option("--node", "nodes", metavar="NAME|INDEX", multiple=True, help="Show a node in full.")
@click.option(
    "--tensor",
    "tensors",
    metavar="NAME|INDEX",
    multiple=True,
    help="Show a tensor: a weight's values, and with inputs a computed tensor's too.",
)
@click.option("--plan", is_flag=True, help="Show the device segments and host steps.")
@click.option("--tile", is_flag=True, help="Show the Tile text.")
@click.option("--opencl", is_flag=True, help="Show the OpenCL C for the device.")
@click.option("--llvm", is_flag=True, help="Show the LLVM IR for this processor.")
@options.running
@options.as_json
def inspect(
    model: Path,
    inputs: Sequence[str],
    random: bool,
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    all_nodes: bool,
    all_tensors: bool,
    nodes: Sequence[str],
    tensors: Sequence[str],
    plan: bool,
    tile: bool,
    opencl: bool,
    llvm: bool,
    as_json: bool,
) -> None:
    """Show MODEL's signature, opsets, operators, parameters and FLOPs, or the parts asked for.

    \b
    Examples:
      onnx-plaidml inspect model.onnx --shape input=8,3,224,224
      onnx-plaidml inspect model.onnx --nodes
      onnx-plaidml inspect model.onnx --node 3 --tensor conv1.weight
      onnx-plaidml inspect model.onnx --tensor relu_out -i picture.npy
      onnx-plaidml inspect model.onnx --opencl > kernels.cl
    """
    file = ModelFile.open(model)
    sections: list[tuple[str, Any, Any]] = []
    if all_nodes or all_tensors or nodes or tensors:
        parts = inspect_parts.Parts(file, shapes)
        if tensors and (inputs or random):
            feeds = feeds_for(file.graph, inputs, random, shapes if random else {}, quiet=True)
            parts.fetch = fetcher(prepared(file.graph, request)[0], feeds)
        if nodes:
            sections.append(("nodes", list(map(parts.node, nodes)), inspect_parts.show_nodes))
        elif all_nodes:
            sections.append(("nodes", parts.nodes(), inspect_parts.list_nodes))
        if tensors:
            sections.append(("tensors", parts.tensors_named(tensors), inspect_parts.show_tensors))
        elif all_tensors:
            sections.append(("tensors", parts.tensors(), inspect_parts.list_tensors))
    if plan:
        sections.append(("plan", inspect_code.plan(file.graph), inspect_code.show_plan))
    if tile:
        sections.append(("tile", inspect_code.tile(file.graph, inputs, shapes), click.echo))
    for key, engine, is_wanted in (("opencl", "opencl", opencl), ("llvm", "native", llvm)):
        if is_wanted:
            source = inspect_code.kernels(file.graph, inputs, shapes, request, engine)
            sections.append((key, source, click.echo))
    if as_json:
        say_json({key: value for key, value, _ in sections} or _summary(file, inputs, shapes))
    elif not sections:
        _show(_summary(file, inputs, shapes))
    else:
        for _, value, show in sections:
            show(value)


def _summary(
    file: ModelFile, inputs: Sequence[str], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    proto, graph = file.proto, file.graph
    nodes = [node for inner in protos.graphs(proto.graph) for node in inner.node]
    operators = collections.Counter(".".join(filter(None, (n.domain, n.op_type))) for n in nodes)
    weights = list(counting.weights(graph))
    required = Feeder(graph).required
    given = {name: array.shape for name, array in read_inputs(inputs, required).items()}
    sizes = trial_shapes(required, given | dict(shapes))
    known = survey(pinned(graph, sizes), {})
    live = needed_nodes(graph.nodes, [graph.source_of(info.name) for info in graph.outputs])
    results = [known.tensors[n] for node in live for n in node.outputs if n in known.tensors]
    return {
        "name": proto.graph.name,
        "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
        "ir_version": proto.ir_version,
        "opsets": {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
        "metadata": {entry.key: entry.value for entry in proto.metadata_props},
        "inputs": list(map(described, required)),
        "outputs": list(map(described, graph.outputs)),
        "nodes": len(nodes),
        "operators": dict(operators.most_common()),
        "parameters": sum(array.size for array in weights),
        "parameter_bytes": sum(array.nbytes for array in weights),
        "flops": counting.operations(results),
        "flops_shapes": {
            i.name: sizes[i.name] for i in required if sizes.get(i.name, i.shape) != i.shape
        },
        "uncounted_nodes": len(set(known.unknown).intersection(live)),
    }


def _show(report: Mapping[str, Any]) -> None:
    opsets = ", ".join(f"{domain} {version}" for domain, version in report["opsets"].items())
    work = scaled(report["flops"], "FLOP") + " in products"
    if report["uncounted_nodes"]:
        work = f"at least {work} ({counted(report['uncounted_nodes'], 'node')} not counted)"
    if open_shapes := [f"{name} {list(s)}" for name, s in report["flops_shapes"].items()]:
        work += f", for {', '.join(open_shapes[:2])}{', ...' * (len(open_shapes) > 2)}"
    say(f"Model {report['name']}")
    say_table(
        [
            ("Producer", report["producer"] or "not given"),
            ("Opsets", f"{opsets} (IR version {report['ir_version']})"),
            ("Parameters", f"{report['parameters']:,} ({scaled(report['parameter_bytes'], 'B')})"),
            ("FLOPs", work),
            *(
                (key[:_LONGEST_NOTE], text[:_LONGEST_NOTE])
                for key, text in report["metadata"].items()
            ),
        ]
    )
    for title in ("Inputs", "Outputs"):
        say(title)
        say_table((info["name"], info["type"]) for info in report[title.lower()])
    say(f"Operators, {counted(report['nodes'], 'node')}")
    say_table(((count, name) for name, count in report["operators"].items()), right={0})
