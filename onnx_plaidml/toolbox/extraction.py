"""Cut a part out of a model."""

from collections.abc import Mapping, Sequence

import onnx

from onnx_plaidml.backend.rep import no_such
from onnx_plaidml.errors import InputError
from onnx_plaidml.toolbox import protos


def extracted(
    model: onnx.ModelProto,
    inputs: Sequence[str],
    outputs: Sequence[str],
    types: Mapping[str, onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """The nodes between `inputs` and `outputs`, with whichever of the model's inputs they need."""
    graph = model.graph
    known = protos.defined(graph)
    for name in (*inputs, *outputs):
        if name not in known:
            raise InputError(no_such("tensor", name, known))
    nodes, read = protos.needed(graph.node, outputs, inputs)
    for name in inputs:
        if name not in read:
            raise InputError(f"the outputs do not depend on {name!r}, given the other inputs")
    rest = read.difference(inputs)

    def declared(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        return [types.get(name, onnx.ValueInfoProto(name=name)) for name in dict.fromkeys(names)]

    inner = [
        n for node in nodes for n in node.output if n in types and n not in (*inputs, *outputs)
    ]
    part = protos.with_graph(model, onnx.GraphProto(name=graph.name, node=nodes))
    part.graph.input.extend(declared([*inputs, *(i.name for i in graph.input if i.name in rest)]))
    part.graph.output.extend(declared(outputs))
    part.graph.value_info.extend(declared(inner))
    part.graph.initializer.extend(t for t in graph.initializer if t.name in rest)
    part.graph.sparse_initializer.extend(
        t for t in graph.sparse_initializer if t.values.name in rest
    )
    # A node that stays for one of its results must not define another that is now an input.
    for node in part.graph.node:
        for position, name in enumerate(node.output):
            if name in inputs:
                while name in known:
                    name += "_unused"
                known.add(name)
                node.output[position] = name
    return part
