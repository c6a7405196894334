"""A graph in Graphviz's dot language."""

import collections
import colorsys
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from onnx_plaidml.compiler.ir.module import Origin
from onnx_plaidml.errors import Error
from onnx_plaidml.graph import Graph, Node, ValueInfo
from onnx_plaidml.toolbox.kernels import Kernel
from onnx_plaidml.toolbox.shapes import type_text

_LONGEST_LINE = 44
_MOST_WEIGHT_LINES = 4
_MOST_NODES_FOR_FINE_LAYOUT = 300
_QUICK_LAYOUT = "nslimit=0.2, nslimit1=0.2, mclimit=0.05, splines=line, outputorder=edgesfirst"
_INSTALL = {"darwin": "brew install graphviz", "win32": "winget install Graphviz.Graphviz"}


class Drawing:
    """The main graph. Constants are listed in the nodes that read them."""

    def __init__(
        self, graph: Graph, types: Mapping[str, ValueInfo], printable: Callable[[str], str]
    ) -> None:
        self._graph, self._types, self._printable = graph, types, printable
        drawn = (node for node in graph.nodes if node.operator != "Constant")
        self._ids = {node: f"n{number}" for number, node in enumerate(drawn)}
        self._inputs = [info for info in graph.inputs if info.name not in graph.initializers]
        self._sources = {info.name: f"i{number}" for number, info in enumerate(self._inputs)}
        self._sources |= {name: id_ for node, id_ in self._ids.items() for name in node.outputs}

    def dot(self, kernels: Sequence[Kernel] = (), coloured: bool = False) -> str:
        """With `kernels`, each node stands in the slowest kernel that computes it."""
        is_large = len(self._ids) > _MOST_NODES_FOR_FINE_LAYOUT
        lines = [
            f"graph [fontname=Helvetica, fontsize=11, ranksep=0.25, {_QUICK_LAYOUT * is_large}];",
            'node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled"];',
            'node [fillcolor="#e8eef7", color="#5b6b84"];',
            'edge [fontname=Helvetica, fontsize=9, color="#5b6b84", arrowsize=0.7];',
        ]
        for prefix, infos in (("i", self._inputs), ("o", self._graph.outputs)):
            for number, info in enumerate(infos):
                label = self._label(info.name)
                lines.append(f'{prefix}{number} [{label}, shape=ellipse, fillcolor="#dff2df"];')
        lines += (f"{id_} [{self._label(*self._text(node))}];" for node, id_ in self._ids.items())
        lines += self._clusters(kernels, coloured)
        for node, id_ in self._ids.items():
            lines += (
                self._edge(name, id_, is_large) for name in node.needs if name in self._sources
            )
        for number, info in enumerate(self._graph.outputs):
            if (name := self._graph.source_of(info.name)) in self._sources:
                lines.append(self._edge(name, f"o{number}", is_large))
        return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"

    def _text(self, node: Node) -> list[str]:
        held = [self._types.get(name) for name in node.needs if name not in self._sources]
        lines = [node.operator, node.name]
        lines += (f"constant {type_text(info)}" for info in held[:_MOST_WEIGHT_LINES])
        if len(held) > _MOST_WEIGHT_LINES:
            lines.append(f"and {len(held) - _MOST_WEIGHT_LINES} more")
        for key, inner in node.subgraphs.items():
            lines.append(f"{key}: {sum(1 for _ in inner.all_nodes())} nodes")
        return lines

    def _edge(self, name: str, target: str, is_large: bool) -> str:
        # Laying out a label doubles the ranks; one at the edge's start is merely placed.
        label = self._label(f" {type_text(self._types.get(name))}")
        return f"{self._sources[name]} -> {target} [{'x' * is_large}{label}];"

    def _clusters(self, kernels: Sequence[Kernel], coloured: bool) -> Iterator[str]:
        owners = {
            Origin.of(inner): node for node in self._ids for inner in (node, *node.inner_nodes())
        }
        homes: dict[Node, Node] = {}
        members = collections.defaultdict(list)
        for kernel in kernels:
            if nodes := [owners[node] for node in kernel.nodes if node in owners]:
                home = next((node for node in nodes if node not in homes), homes.get(nodes[0]))
                assert home is not None
                homes |= {node: home for node in nodes if node not in homes}
                members[home].append(kernel)
        times = {home: sum(k.seconds for k in group) for home, group in members.items()}
        total, longest = sum(times.values()) or 1, max(times.values(), default=0) or 1
        for home, group in members.items():
            title = [
                group[0].name.partition("_")[0] if len(group) == 1 else f"{len(group)} kernels"
            ]
            colour = "#f4f4f4"
            if coloured:
                title.append(f"{times[home] * 1e3:.3g} ms, {times[home] / total:.1%}")
                colour = _heat(times[home] / longest)
            ids = " ".join(f"{self._ids[node]};" for node in homes if homes[node] is home)
            style = f'style=filled, color="#999999", fillcolor="{colour}", labeljust=l'
            look = f"graph [{self._label(*title)}, {style}];"
            yield f"subgraph cluster_{self._ids[home]} {{ {look} {ids} }}"

    def _label(self, *lines: str) -> str:
        def escaped(line: str) -> str:
            line = self._printable(line)
            line = line if len(line) <= _LONGEST_LINE else f"...{line[3 - _LONGEST_LINE :]}"
            return line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

        return 'label="' + "\\n".join(map(escaped, lines)) + '"'


def _heat(share: float) -> str:
    """From pale yellow to red."""
    colour = colorsys.hsv_to_rgb(0.15 * (1 - share), 0.12 + 0.45 * share, 1)
    return "#" + "".join(f"{round(255 * part):02x}" for part in colour)


def graphviz() -> str:
    program = shutil.which("dot")
    if program is None:
        command = _INSTALL.get(sys.platform, "sudo apt install graphviz")
        raise Error(f"pictures need Graphviz; run `{command}`, or write a .dot file")
    return program


def rendered(dot: str, form: str) -> bytes:
    result = subprocess.run([graphviz(), f"-T{form}"], input=dot.encode(), capture_output=True)
    if result.returncode:
        raise Error(f"Graphviz failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout
