"""All that a compilation of a segment is, apart from its kernels. It is plain data."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_plaidml import limits
from onnx_plaidml.dtypes import DType
from onnx_plaidml.graph import Node
from onnx_plaidml.plan.blame import blaming
from onnx_plaidml.plan.open_sizes import Openness, Place
from onnx_plaidml.plan.runtime import Runtime
from onnx_plaidml.tile import Program, Shape, product
from onnx_plaidml.tile.integers import evaluate
from onnx_plaidml.tile.sizes import Dimensions

_MOST_GROWTH = 8


class Wiring(NamedTuple):
    """Values are numbered: the inputs, the prelude's outputs, then the device's outputs."""

    prelude: Program
    fed: Sequence[int]
    """The values that the device takes."""
    results: Sequence[int]
    """The values that the segment gives. With complaints, the last one selects among them."""
    shared: Sequence[int]
    """The positions of the results that something else may refer to."""
    computed: Sequence[int]
    """For each of the device's outputs, its position among the results."""


@dataclass(frozen=True, eq=False)
class Blueprint:
    pattern: Shape
    """For each number of a signature, its value or its formula."""
    sources: Mapping[str, int]
    """For each dimension that is not derived, the position of its number."""
    dimensions: Dimensions
    fixable: Sequence[int]
    """The positions of the numbers that are open, and that data does not decide."""
    is_specialised: bool
    """Whether it was made for hot sizes."""
    wiring: Wiring
    complaints: Sequence[str]
    varying: Mapping[tuple[Shape, DType], Node]
    placement: Mapping[Node, str]
    open_results: Mapping[str, Mapping[Place, Openness]]

    def match(self, numbers: Sequence[int]) -> dict[str, int] | None:
        """The named dimensions for a signature's numbers, or None if this is not for them."""
        sizes = {name: numbers[position] for name, position in self.sources.items()}
        distinct, picks = self._distinct
        values = [evaluate(size, sizes) for size in distinct]
        if list(map(values.__getitem__, picks)) != list(numbers):
            return None
        return self.dimensions.completed(sizes)

    @functools.cached_property
    def _distinct(self) -> tuple[Shape, list[int]]:
        """The pattern's sizes, and which is where. A decoder's many caches repeat a few."""
        places = {size: n for n, size in enumerate(dict.fromkeys(self.pattern))}
        return tuple(places), [places[size] for size in self.pattern]

    def require_room(self, sizes: Mapping[str, int]) -> None:
        """Refuse sizes at which a node's result is too large."""
        most = limits.most_bytes()
        for (shape, dtype), node in self.varying.items():
            known = [evaluate(size, sizes) for size in shape]
            if math.prod(known) * dtype.itemsize > most:
                with blaming(node):
                    limits.require_room(known, dtype)

    def is_outgrown(self, sizes: Mapping[str, int]) -> bool:
        """Whether its tensors are far larger than those that the kernels were scheduled for."""
        cells = {product(shape) for shape, _ in self.varying}
        likely = max(map(self.dimensions.estimate, cells), default=1)
        return max((evaluate(size, sizes) for size in cells), default=0) >= _MOST_GROWTH * likely

    def announce(self, runtime: Runtime) -> None:
        """Tell the rest of the model what lowering found."""
        for node, where in self.placement.items():
            if where != "folded" or node not in runtime.placement:
                runtime.placement[node] = where
        for name, places in self.open_results.items():
            runtime.open_sizes.add(name, places)
