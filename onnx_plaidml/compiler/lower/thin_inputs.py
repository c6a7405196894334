"""Pad the input of a convolution with very few channels beforehand, such as a colour picture.

A product tests for padding once for each run of channels. With three channels that test would
cost more than the multiplications.
"""

import dataclasses

from onnx_plaidml import tile
from onnx_plaidml.tile import Program
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import bounds, proves_nonnegative
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.layout import data_and_weights, is_windowed
from onnx_plaidml.tile.sizes import estimate

_FEWEST_UNPADDED_CHANNELS = 12


def pad_thin_inputs(program: Program) -> tuple[Program, set[t.Tensor]]:
    """The program with padding views added, and those views, which must be stored."""
    padded: set[t.Tensor] = set()

    def rule(tensor: t.Tensor) -> t.Tensor:
        if (
            not isinstance(tensor, t.Contraction)
            or len(tensor.reads) < 2
            or not is_windowed(tensor)
        ):
            return tensor
        data, weights = data_and_weights(tensor)
        channels = [i for i in indexes_in(data.positions[-1]) if i in tensor.reduced]
        features = [i for i in weights.indexes if i in tensor.axes and i not in data.indexes]
        thin = estimate(tile.product(i.extent for i in channels)) < _FEWEST_UNPADDED_CHANNELS
        if not thin or all(index.extent == 1 for index in features):
            return tensor
        data = _padded(data)
        if isinstance(data.tensor, t.View):
            padded.add(data.tensor)
        return dataclasses.replace(tensor, reads=(data, weights))

    return program.rewritten(rule), padded


def _padded(read: t.Read) -> t.Read:
    """The same read, of a tensor large enough that it never falls outside."""
    before, sizes = [], []
    for position, size in zip(read.positions, read.tensor.shape, strict=True):
        low, high = bounds(position)
        if low is None or high is None:
            return read
        fits = proves_nonnegative(low) and proves_nonnegative(size - 1 - high)
        before.append(0 if fits else -low)
        sizes.append(size if fits else high - low + 1)
    cell = tile.indexes("p", sizes)
    source = read.tensor[[index - shift for index, shift in zip(cell, before, strict=True)]]
    shifted = [position + shift for position, shift in zip(read.positions, before, strict=True)]
    return tile.view(cell, source, fill=0)[shifted]
