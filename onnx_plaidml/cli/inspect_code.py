"""The plan, Tile and kernels that `inspect` shows."""

import collections
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli.feeding import feeds_for
from onnx_plaidml.cli.reporting import counted, say, say_table
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.engines.runtime.engine import GeneratingEngine
from onnx_plaidml.errors import DeviceNotFoundError, UnsupportedError
from onnx_plaidml.graph import Graph
from onnx_plaidml.plan.segment import Segment
from onnx_plaidml.tile.text import program_text
from onnx_plaidml.toolbox.listings import plan_of, programs_of
from onnx_plaidml.toolbox.runners import prepared

_LANGUAGES = {"opencl": ("OpenCL C", "//"), "native": ("LLVM IR", ";")}


def plan(graph: Graph) -> list[dict[str, Any]]:
    return [
        {
            "where": "device" if isinstance(step, Segment) else "host",
            "nodes": [
                {"node": node.name, "operator": node.operator}
                for node in (step.nodes if isinstance(step, Segment) else [step.node])
            ],
            "inputs": list(step.inputs),
            "outputs": list(step.outputs),
        }
        for step in plan_of(graph).steps
    ]


def show_plan(steps: Sequence[Mapping[str, Any]]) -> None:
    say(f"Plan, {counted(len(steps), 'step')}")
    rows = []
    for number, step in enumerate(steps):
        nodes = step["nodes"]
        counts = collections.Counter(node["operator"] for node in nodes).most_common()
        mix = ", ".join(f"{count} {name}" for name, count in counts[:6]) + ", ..." * (
            len(counts) > 6
        )
        alone = f"{nodes[0]['operator']} {nodes[0]['node']}"
        rows.append(
            (number, step["where"], alone if len(nodes) == 1 else f"{len(nodes)} nodes: {mix}")
        )
    say_table(rows, right={0})


def tile(graph: Graph, files: Sequence[str], shapes: Mapping[str, Sequence[int]]) -> str:
    """One function with named sizes if the model is one, and otherwise one for each segment."""
    if not files:
        with contextlib.suppress(UnsupportedError):
            return prepared(graph, Request("numpy", "numpy"))[0].tile(shapes)
    programs = programs_of(graph, NumpyEngine(), feeds_for(graph, files, True, shapes, quiet=True))
    return "\n".join(
        program_text(program, literals=True, stem=lambda node: node.op_type if node else "T").code
        for program in programs
    )


def kernels(
    graph: Graph,
    files: Sequence[str],
    shapes: Mapping[str, Sequence[int]],
    request: Request,
    engine_name: str,
) -> str:
    """In the language of an engine, whose best device serves unless another is named."""
    engine = request.open()
    if engine.device.engine in _LANGUAGES.keys() - {engine_name} and not request.engine:
        with contextlib.suppress(DeviceNotFoundError):
            engine = dataclasses.replace(request, engine=engine_name).open()
    language, comment = _LANGUAGES[engine_name]
    if engine.device.engine != engine_name:
        raise UnsupportedError(
            f"{engine.device.id} is not of the {engine_name} engine, so it has no {language}"
        )
    assert isinstance(engine, GeneratingEngine)
    programs = programs_of(graph, engine, feeds_for(graph, files, True, shapes, quiet=True))
    return "\n".join(
        f"{comment} Program {number} of {len(programs)}\n{engine.generate(program).source}"
        for number, program in enumerate(programs, 1)
    )
