"""How a host step sees a graph attribute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.graph import ValueInfo


@dataclass(frozen=True)
class Subgraph:
    """A planned graph, with the values that it reads from outside already bound."""

    inputs: Sequence[ValueInfo]
    outputs: Sequence[ValueInfo]
    run: Callable[[Sequence[Any]], list[Any]]
