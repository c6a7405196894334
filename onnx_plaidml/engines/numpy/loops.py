"""What a Scan means."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_plaidml.dtypes import INT64, Array
from onnx_plaidml.limits import require_room
from onnx_plaidml.tile.tensors import Scan


def run_scan(
    scan: Scan, trips: int, operands: Sequence[Array], body: Callable[[list[Array]], list[Array]]
) -> Array:
    """An array of objects, with the value of each Outcome."""
    initial, captured, limit = scan.split(operands)
    states, histories = list(initial), {}
    for number in np.flatnonzero(scan.recorded).tolist():
        shape, dtype = (trips + 1, *states[number].shape), states[number].dtype
        require_room(shape, dtype)
        histories[number] = np.zeros(shape, dtype)
        histories[number][0] = states[number]
    made, most = 0, trips if limit is None else min(trips, int(limit))
    while made < most:
        states = body([np.array(made, INT64), *states, *captured])
        made += 1
        if scan.has_verdict and not states.pop():
            most = made
        for number, history in histories.items():
            history[made] = states[number]
    outcomes = [histories.get(number, state) for number, state in enumerate(states)]
    return np.fromiter([*outcomes, np.array(made, INT64)], object)
