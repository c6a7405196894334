"""What a Scan means."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_plaidml import stopping
from onnx_plaidml.dtypes import INT64, Array
from onnx_plaidml.limits import require_room
from onnx_plaidml.tile import Size
from onnx_plaidml.tile.tensors import Scan


def run_scan(
    scan: Scan,
    value_of: Callable[[Size], int],
    operands: Sequence[Array],
    body: Callable[[list[Array]], list[Array]],
) -> Array:
    """An array of objects, with the value of each Outcome."""
    initial, captured, limit = scan.split(operands)
    trips, results, histories = value_of(scan.trips), list(initial), {}
    for number, tensor in enumerate(scan.body.outputs[: scan.results]):
        if number >= len(initial) or scan.recorded[number]:
            require_room(shape := (trips + 1, *map(value_of, tensor.shape)), tensor.dtype)
            histories[number] = np.zeros(shape, tensor.dtype)
            if number < len(initial):
                histories[number][0] = initial[number]
    made, most = 0, trips if limit is None else min(trips, int(limit))
    while made < most:
        stopping.check()
        results = body([np.array(made, INT64), *results[: len(initial)], *captured])
        made += 1
        if scan.has_verdict and not results[-1]:
            most = made
        for number, history in histories.items():
            history[made] = results[number]
    states = (histories.get(number, results[number]) for number in range(len(initial)))
    stacks = (histories[number][1:] for number in range(len(initial), scan.results))
    return np.fromiter([*states, *stacks, np.array(made, INT64)], object)
