"""The nodes and tensors that `inspect` shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnx_plaidml import dtypes
from onnx_plaidml.backend.rep import no_such
from onnx_plaidml.cli.reporting import counted, say, say_table
from onnx_plaidml.cli.values import described, statistics
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.graph.conversion import value_info
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import Fetch
from onnx_plaidml.toolbox.shapes import declarations, inferred, type_text

_MOST_VALUES = 1000


class Parts:
    """The main graph's nodes are numbered as in the file, and those of subgraphs after them."""

    def __init__(self, file: ModelFile, shapes: Mapping[str, Sequence[int]]) -> None:
        self.fetch: Fetch | None = None
        self._file = file
        graphs = list(protos.graphs(file.proto.graph))
        self._nodes = [node for graph in graphs for node in graph.node]
        self._stored = {t.name: t for graph in reversed(graphs) for t in graph.initializer}
        for node in self._nodes:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self._stored.update(dict.fromkeys(node.output, node.attribute[0].t))
        given = [each.name for graph in graphs for each in (*graph.input, *graph.initializer)]
        made = [name for node in self._nodes for name in node.output if name]
        self._names = list(dict.fromkeys(given + made))
        self._types = {
            name: value_info(name, info.type)
            for graph in reversed(list(protos.graphs(inferred(file, shapes).graph)))
            for name, info in declarations(graph).items()
        }

    def nodes(self) -> list[dict[str, Any]]:
        return list(map(self._node_at, range(len(self._nodes))))

    def node(self, key: str) -> dict[str, Any]:
        return self._node_at(_position("node", key, list(map(protos.name_of, self._nodes))))

    def tensors(self) -> list[dict[str, Any]]:
        return [{"index": n, **self._described(name)} for n, name in enumerate(self._names)]

    def tensors_named(self, keys: Sequence[str]) -> list[dict[str, Any]]:
        positions = [_position("tensor", key, self._names) for key in keys]
        computed = [self._names[n] for n in positions if self._names[n] not in self._stored]
        values = self.fetch(computed) if self.fetch and computed else {}
        reports = []
        for position in positions:
            name = self._names[position]
            report = {"index": position, **self._described(name)}
            report["made_by"] = [protos.name_of(n) for n in self._nodes if name in n.output]
            report["read_by"] = [protos.name_of(n) for n in self._nodes if name in n.input]
            stored = self._stored.get(name)
            array = values.get(name) if stored is None else self._file.reader.dense(stored)
            if isinstance(array, np.ndarray):
                report |= described(ValueInfo(name, array.dtype, array.shape))
                report |= {**statistics(array), "values": _values(array)}
            reports.append(report)
        return reports

    def _node_at(self, position: int) -> dict[str, Any]:
        node = self._nodes[position]
        return {
            "index": position,
            "name": protos.name_of(node),
            "operator": ".".join(filter(None, (node.domain, node.op_type))),
            "inputs": list(map(self._described, node.input)),
            "outputs": list(map(self._described, node.output)),
            "attributes": {
                a.name: self._plain(onnx.helper.get_attribute_value(a)) for a in node.attribute
            },
        }

    def _described(self, name: str) -> dict[str, Any]:
        report = described(self._types.get(name, ValueInfo(name, None, None)))
        return report | {"constant": name in self._stored}

    def _plain(self, value: Any) -> Any:
        match value:
            case list():
                return list(map(self._plain, value))
            case bytes():
                return value.decode(errors="backslashreplace")
            case float():
                return float(str(np.float32(value)))
            case onnx.TensorProto():
                return _values(self._file.reader.dense(value))
            case onnx.GraphProto():
                return f"a graph of {counted(len(value.node), 'node')}"
            case onnx.TypeProto():
                return type_text(value_info("", value))
        return value if isinstance(value, int) else type(value).__name__


def _position(kind: str, key: str, names: Sequence[str]) -> int:
    """A name comes before an index, since exporters also use numbers as names."""
    if key in names:
        return names.index(key)
    number = key.removeprefix("#")
    if not number.isdecimal():
        raise InputError(no_such(kind, key, names))
    if int(number) >= len(names):
        raise InputError(f"there is no {kind} {number}; the last is {len(names) - 1}")
    return int(number)


def _values(array: dtypes.Array) -> Any:
    """Nested lists, or the first cells of a large array in one list."""
    array = array if array.size <= _MOST_VALUES else array.flat[:_MOST_VALUES]
    if "float" in array.dtype.name and array.dtype != dtypes.FLOAT64:
        array = array.astype(np.float32).astype(str).astype(np.float64)  # the shortest digits
    return array.tolist()


def _brief(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    cells = np.array(value, object).ravel()
    return str(value) if cells.size <= 64 else f"{str(cells[:16].tolist())[:-1]}, ...]"


def list_nodes(nodes: Sequence[Mapping[str, Any]]) -> None:
    say_table(
        (
            (n["index"], n["operator"], n["name"], "; ".join(o["type"] for o in n["outputs"]))
            for n in nodes
        ),
        right={0},
    )


def list_tensors(tensors: Sequence[Mapping[str, Any]]) -> None:
    rows = ((t["index"], t["name"], t["type"], "constant" * t["constant"]) for t in tensors)
    say_table(rows, right={0})


def show_nodes(nodes: Sequence[Mapping[str, Any]]) -> None:
    for node in nodes:
        say(f"Node {node['index']}: {node['name']} ({node['operator']})")
        rows = [
            (role, t["name"], t["type"] + ", constant" * t["constant"] if t["name"] else "left out")
            for role in ("input", "output")
            for t in node[f"{role}s"]
        ]
        say_table(rows + [("attribute", k, _brief(v)) for k, v in node["attributes"].items()])


def show_tensors(tensors: Sequence[Mapping[str, Any]]) -> None:
    for tensor in tensors:
        say(f"Tensor {tensor['index']}: {tensor['name']}")
        rows = [("type", tensor["type"] + ", constant" * tensor["constant"])]
        rows += [
            (k.replace("_", " "), ", ".join(tensor[k])) for k in ("made_by", "read_by") if tensor[k]
        ]
        rows += [(key, f"{tensor[key]:.6g}") for key in ("min", "mean", "max") if key in tensor]
        values = _brief(tensor.get("values", "computed in a run; add -i or --random to see them"))
        say_table([*rows, ("values", values)])
