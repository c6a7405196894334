"""What a compilation always depends on in a segment's inputs, and the numbers that may be open."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32, INT32, STRING, Array
from onnx_plaidml.plan.open_sizes import Place, holds_sizes
from onnx_plaidml.tile import Size

_MOST_SCALES = 8


class Number(NamedTuple):
    """A size of an input, or a size among its contents."""

    input: str
    place: Place
    rank: int


def signature(
    names: Sequence[str], by_value: Collection[str], values: Sequence[Any]
) -> tuple[Hashable, tuple[int, ...]]:
    """The structure (types, ranks and other contents), and the numbers."""
    structure: list[Hashable] = []
    numbers: list[int] = []
    for name, value in zip(names, values, strict=True):
        if name not in by_value:
            structure.append((value.dtype, len(value.shape)))
            numbers += value.shape
        elif holds_sizes(value) or _holds_scales(value):
            structure.append((value.dtype, value.shape))
            numbers += (value.view(INT32) if value.dtype == FLOAT32 else value).ravel().tolist()
        else:
            structure.append((value.dtype, value.shape, contents_of(value)))
    return tuple(structure), tuple(numbers)


def _holds_scales(value: Array) -> bool:
    """Their bits count as numbers."""
    return value.dtype == FLOAT32 and value.size <= _MOST_SCALES


def contents_of(value: Array) -> Hashable:
    return tuple(value.flat) if value.dtype == STRING else value.tobytes()


@dataclass(frozen=True)
class Template:
    """Makes the inputs of one structure for lowering. It refers to none of the caller's arrays."""

    samples: dict[str, Array]
    by_value: Collection[str]

    @staticmethod
    def of(names: Sequence[str], by_value: Collection[str], values: Sequence[Any]) -> "Template":
        samples = {
            name: x.copy() if name in by_value else np.empty([0] * len(x.shape), x.dtype)
            for name, x in zip(names, values, strict=True)
        }
        return Template(samples, by_value)

    def numbers(self) -> list[Number]:
        """What each number of a signature is."""
        return [
            Number(name, Place(name in self.by_value, n), sample.ndim)
            for name, sample in self.samples.items()
            for n in range(self._count(name))
        ]

    def tensors(self, pattern: Sequence[Size], given_up: Collection[str]) -> dict[str, tile.Tensor]:
        """The inputs, with these sizes for the numbers."""
        tensors: dict[str, tile.Tensor] = {}
        start = 0
        for name, sample in self.samples.items():
            sizes = pattern[start : start + self._count(name)]
            start += len(sizes)
            if name not in self.by_value:
                tensors[name] = tile.placeholder(name, sizes, sample.dtype, name in given_up)
            elif not sizes:
                tensors[name] = tile.constant(sample)
            else:
                tensors[name] = _with_cells(sample, sizes)
        return tensors

    def _count(self, name: str) -> int:
        sample = self.samples[name]
        if name not in self.by_value:
            return sample.ndim
        return sample.size if holds_sizes(sample) or _holds_scales(sample) else 0


def _with_cells(sample: Array, cells: Sequence[Size]) -> tile.Tensor:
    stored = INT32 if sample.dtype == FLOAT32 else sample.dtype
    if tile.is_static(cells):
        return tile.constant(np.array(cells, stored).reshape(sample.shape).view(sample.dtype))
    return tile.bitcast(tile.cast(tile.size_tensor(cells, sample.shape), stored), sample.dtype)
