"""Which Loop, Scan and If nodes a segment tries to take, and as what stages."""

import dataclasses
from collections.abc import Callable
from typing import Any

from onnx_plaidml.graph import Graph, Node, ValueInfo
from onnx_plaidml.ops.registry.inlining import Site, inliner, is_one, stage
from onnx_plaidml.ops.standard import loops
from onnx_plaidml.ops.standard.loop_sequences import extended


@inliner("Loop")
def inline_loop(node: Node, site: Site) -> list[Node] | None:
    """A value that the body only hands on becomes a captured one, so a weight stays a weight.

    A sequence that the body only appends to becomes a stacked result.
    """
    graph = node.attributes["body"]
    parameters = [info for info in graph.inputs if info.name not in graph.initializers]
    limit, condition, *initial = (*node.inputs, "", "")[: max(2, len(node.inputs))]
    count = len(initial)
    if len(parameters) != 2 + count or len(graph.outputs) <= max(count, len(node.outputs)):
        return None
    outputs = [*node.outputs, *[""] * len(graph.outputs)]
    results = [graph.source_of(info.name) for info in graph.outputs]
    stacked = list(zip(results[1 + count :], outputs[count:], strict=False))
    carried: list[tuple[ValueInfo, str, str, str]] = []
    aliases = dict(node.outer_aliases)
    after: list[Node] = []
    for info, first, result, output in zip(
        parameters[2:], initial, results[1:], outputs, strict=False
    ):
        if result == info.name:
            aliases[info.name] = first
            after.append(stage(node, loops.unchanged, [first], [output]))
        elif insert := _appending(graph, info.name, result):
            stacked.append((insert.inputs[1], f"rows\0{output}" * site.is_read(output)))
            after.append(stage(insert, extended, [first, f"rows\0{output}"], [output]))
        elif info.containers:
            return None
        else:
            carried.append((info, first, result, output))
    stacked = [(row, name) for row, name in stacked if site.is_read(name) or "\0" in name]

    kept = [results[0], *(result for _, _, result, _ in carried), *(row for row, _ in stacked)]
    graph = dataclasses.replace(
        graph,
        inputs=(*parameters[:2], *(info for info, *_ in carried)),
        outputs=tuple(ValueInfo(name, None, None) for name in kept),
        aliases={},
    )
    node = dataclasses.replace(
        stage(node, loops.carrying_loop, (), (), body=graph), outer_aliases=aliases
    )
    inside = site.inside(node, graph)
    if (body := inside.inlined()) is None:
        return None
    inputs = [limit, condition, *(first for _, first, _, _ in carried)]
    finals = [output for *_, output in carried]
    if not stacked:
        return [stage(node, loops.carrying_loop, inputs, finals, body=body), *after]
    goes_on = results[0] == parameters[1].name or is_one(results[0], inside)
    is_counted = limit and goes_on and (not condition or is_one(condition, site))
    # A count of trips would start a new segment, which an outer loop cannot wait for.
    may_end_early = not is_counted and not site.is_nested
    names = [name for _, name in stacked]
    made = f"trips\0{names[0]}"
    padded = [f"padded\0{name}" for name in names] if may_end_early else names
    attributes = {"body": body, "may_end_early": may_end_early}
    loop = stage(node, loops.stacking_loop, inputs, [*finals, *padded, made], **attributes)
    pairs = zip(padded, names, strict=True) if may_end_early else ()
    return [loop, *(stage(node, loops.first_rows, [x, made], [y]) for x, y in pairs), *after]


def _appending(graph: Graph, sequence: str, result: str) -> Node | None:
    """The node that makes `result` by appending to a sequence, if nothing else reads either."""
    readers = [node for node in graph.nodes if sequence in node.needs or result in node.needs]
    returned = [graph.source_of(info.name) for info in graph.outputs]
    if len(readers) != 1 or sequence in returned or returned.count(result) != 1:
        return None
    (node,) = readers
    appends = node.operator == "SequenceInsert" and not any(node.inputs[2:])
    return node if appends and (node.inputs[0], *node.outputs) == (sequence, result) else None


@inliner("Scan")
def inline_scan(node: Node, site: Site) -> list[Node] | None:
    function = loops.scanning_loop if node.opset >= 9 else loops.scanning_loop_for_each
    return _with_inlined_subgraphs(node, function, site)


@inliner("If")
def inline_if(node: Node, site: Site) -> list[Node] | None:
    """Outside a loop, the host chooses once, and the other branch is never compiled."""
    if not site.is_nested or any(graph.inputs for graph in node.subgraphs.values()):
        return None
    return _with_inlined_subgraphs(node, loops.branches, site)


def _with_inlined_subgraphs(
    node: Node, function: Callable[..., Any], site: Site
) -> list[Node] | None:
    graphs = {key: site.inside(node, graph).inlined() for key, graph in node.subgraphs.items()}
    if None in graphs.values():
        return None
    return [stage(node, function, node.inputs, node.outputs, **{**node.attributes, **graphs})]
