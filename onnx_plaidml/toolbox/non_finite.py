"""Find the node at which a NaN or an infinity arises."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import Fetch
from onnx_plaidml.toolbox.sweeps import Sweep


@dataclass(frozen=True)
class Tally:
    cells: int = 0
    nans: int = 0
    infinities: int = 0
    least: float = math.nan
    greatest: float = math.nan
    """Of the finite values."""


@dataclass(frozen=True)
class Source:
    node: onnx.NodeProto
    inputs: Mapping[str, Tally]
    outputs: Mapping[str, Tally]


def first_source(
    file: ModelFile, fetch: Fetch, feeds: Mapping[str, Any], sweep: Sweep
) -> Source | None:
    """Masks hold infinities on purpose. So if an output has a NaN, only NaNs are traced."""
    outputs = [info.name for info in file.proto.graph.output]
    tallies = {name: tally(value) for name, value in fetch(outputs).items()}
    only_nans = any(each.nans for each in tallies.values())

    def is_bad(name: str) -> bool:
        found = tallies.get(name, Tally())
        return bool(found.nans or (found.infinities and not only_nans))

    def bad_among(names: Sequence[str]) -> list[str]:
        tallies.update((name, tally(value)) for name, value in fetch(names).items())
        return list(filter(is_bad, names))

    spoilt = list(filter(is_bad, outputs))
    nodes, read = protos.needed(file.proto.graph.node, spoilt or outputs)
    chosen = sweep.narrowed(nodes, read, bad_among) if spoilt else sweep.within(nodes)
    if names := sweep.names_around(chosen, nodes, read):
        bad_among(names)
    node = next((node for node in chosen if any(map(is_bad, node.output))), None)
    if node is None:
        return None
    given = {**file.graph.initializers, **feeds}
    tallies |= {name: tally(given[name]) for name in protos.reads(node) if name in given}
    sides = (
        {n: tallies[n] for n in side if n in tallies} for side in (protos.reads(node), node.output)
    )
    return Source(node, *sides)


def tally(value: Any) -> Tally:
    cells = _floats_in(value)
    finite = cells[np.isfinite(cells)]
    ends = (float(finite.min()), float(finite.max())) if finite.size else ()
    return Tally(cells.size, int(np.isnan(cells).sum()), int(np.isinf(cells).sum()), *ends)


def _floats_in(value: Any) -> Any:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.empty(0), *map(_floats_in, items)])
    array = np.asarray(value)
    return array.astype(np.float64).ravel() if array.dtype.kind not in "OSUc" else np.empty(0)
