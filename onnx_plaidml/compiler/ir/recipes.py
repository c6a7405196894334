"""How the cells of a constant buffer are made. A recipe is data; calling it gives the array.

Nothing is packed while kernels are generated, and a packed copy need not outlive its upload.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnx_plaidml import blobs
from onnx_plaidml.compiler.ir.tables import Tabulated
from onnx_plaidml.dtypes import FLOAT32, Array, DType

T = TypeVar("T")

_ALIGNMENT = 128
"""Lets a CPU's driver use a packed array itself, without a copy."""
_PANELS_AT_ONCE = 4


@dataclass
class Reads:
    """What a schedule has learnt from the values of weights."""

    answers: list[tuple[Recipe, Callable[[Array], Any], Any]] = field(default_factory=list)
    has_others: bool = False
    """Whether it has read any without `ask`."""


_reads: ContextVar[Reads | None] = ContextVar("reads", default=None)


@contextlib.contextmanager
def watching_reads() -> Iterator[Reads]:
    reads = Reads()
    token = _reads.set(reads)
    try:
        yield reads
    finally:
        _reads.reset(token)


def ask(recipe: Recipe, question: Callable[[Array], T]) -> T:
    """The kernels then serve the other layers whose weights give the same answer."""
    with watching_reads():
        answer = question(recipe())
    if reads := _reads.get():
        reads.answers.append((recipe, question, answer))
    return answer


@dataclass(frozen=True, eq=False)
class Given:
    array: Array

    def __call__(self) -> Array:
        if reads := _reads.get():
            reads.has_others = True
        blobs.reading(self.array)
        return np.ascontiguousarray(self.array)


@dataclass(frozen=True)
class Zeros:
    size: int
    dtype: DType

    def __call__(self) -> Array:
        return np.zeros(self.size, self.dtype)


@dataclass(frozen=True)
class Converted:
    source: Recipe
    dtype: DType

    def __call__(self) -> Array:
        return self.source().astype(self.dtype)


@dataclass(frozen=True)
class Strided:
    """A view of the source's flat cells."""

    source: Recipe
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __call__(self) -> Array:
        flat = self.source().reshape(-1)
        offset, *strides = (cells * flat.itemsize for cells in (self.offset, *self.strides))
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), offset, strides)


@dataclass(frozen=True)
class Padded:
    """The source, with zeros after it along its last axis."""

    source: Recipe
    width: int

    def __call__(self) -> Array:
        cells = self.source()
        padded = np.zeros((*cells.shape[:-1], self.width), cells.dtype)
        padded[..., : cells.shape[-1]] = cells
        return padded


@dataclass(frozen=True)
class InLines:
    """The source with all axes after the first `rank` as one, filled with zeros to `width`."""

    source: Recipe
    rank: int
    width: int
    dtype: DType

    def __call__(self) -> Array:
        cells = self.source()
        outer, inner = cells.shape[: self.rank], math.prod(cells.shape[self.rank :])
        lines = np.zeros((*outer, self.width), self.dtype)
        lines[..., :inner] = cells.reshape(*outer, inner)
        return lines


@dataclass(frozen=True)
class InPanels:
    """[batch, depth, column] as [batch, panel, depth, column in the panel], filled with zeros."""

    source: Recipe
    batch_rank: int
    width: int
    dtype: DType

    def __call__(self) -> Array:
        weights, rank, width = self.source(), self.batch_rank, self.width
        *leading, columns = weights.shape
        shape = (*leading[:rank], -(-columns // width), *leading[rank:], width)
        size = math.prod(shape) * self.dtype.itemsize
        block = np.zeros(size + _ALIGNMENT, np.uint8)
        panels = block[-block.ctypes.data % _ALIGNMENT :][:size].view(self.dtype).reshape(shape)
        whole, rest = divmod(columns, width)
        by_panel = np.moveaxis(panels, rank, -2)
        for first in range(0, whole, _PANELS_AT_ONCE):
            end = min(first + _PANELS_AT_ONCE, whole)
            part = weights[..., first * width : end * width]
            by_panel[..., first:end, :] = part.reshape(*leading, end - first, width)
        if rest:
            by_panel[..., whole, :rest] = weights[..., whole * width :]
        return panels


@dataclass(frozen=True)
class Transformed:
    """[r, s, ...] as [point, everything else], after a matrix has multiplied both r and s."""

    source: Recipe
    matrix: tuple[tuple[float, ...], ...]

    def __call__(self) -> Array:
        both_axes = np.kron(self.matrix, self.matrix).astype(FLOAT32)
        return both_axes @ self.source().astype(FLOAT32, order="C").reshape(both_axes.shape[1], -1)


@dataclass(frozen=True)
class Joined:
    """The sources side by side, along their last axis."""

    sources: tuple[Recipe, ...]

    def __call__(self) -> Array:
        return np.concatenate([source() for source in self.sources], -1)


Recipe: TypeAlias = (
    Given
    | Zeros
    | Converted
    | Strided
    | Padded
    | InLines
    | InPanels
    | Transformed
    | Tabulated
    | Joined
)
