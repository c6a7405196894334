"""How large a model is, and how much work a run is."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from onnx_plaidml.dtypes import Array
from onnx_plaidml.graph import Graph
from onnx_plaidml.tile import Tensor
from onnx_plaidml.tile.program import walk
from onnx_plaidml.tile.tensors import Contraction, Scan


def weights(graph: Graph) -> Iterator[Array]:
    """The initializers and the values of Constant nodes, in subgraphs too."""
    yield from graph.initializers.values()
    for node in graph.nodes:
        if node.operator == "Constant":
            yield from (v for v in node.attributes.values() if isinstance(v, np.ndarray))
        for inner in node.subgraphs.values():
            yield from weights(inner)


def operations(results: Iterable[Tensor]) -> int:
    """The multiplications and additions in the products that lead to these tensors."""
    total = 0
    for tensor in walk(list(results)):
        if isinstance(tensor, Contraction) and len(tensor.reads) == 2:
            total += 2 * math.prod(int(index.extent) for index in (*tensor.axes, *tensor.reduced))
        elif isinstance(tensor, Scan):
            total += int(tensor.trips) * operations(tensor.body.outputs)
    return total
