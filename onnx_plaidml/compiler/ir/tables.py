"""A recipe that computes each cell by a formula. It unpacks, repacks and sums quantised weights."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import Array, DType

_CELLS_IN_A_PIECE = 128 * 1024
"""The steps of a formula then stay in the cache."""

FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "min": np.minimum,
    "max": np.maximum,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "select": np.where,
    "cast": np.asarray,
    "quotient": np.floor_divide,
    "remainder": np.remainder,
}


@dataclass(frozen=True)
class Formula:
    """One of `FUNCTIONS` or 'bitcast' of other formulas, or else one of these, with its operands:

    'number': its bytes. 'axis': its number. 'read': a recipe, and a formula for the address.
    'strided': a recipe, an offset and a step for each axis.
    """

    operation: str
    dtype: DType
    operands: tuple[Any, ...]


@dataclass(frozen=True)
class Tabulated:
    """A formula's values for all positions in `shape`, added up along the last `summed` axes."""

    formula: Formula
    shape: tuple[int, ...]
    dtype: DType
    summed: int = 0

    def __call__(self) -> Array:
        rank = len(self.shape) - self.summed
        cells, source = np.empty(self.shape[:rank], self.dtype), functools.cache(_flat)
        terms = tuple(range(rank, len(self.shape)))
        with np.errstate(all="ignore"):
            for box in _pieces(self.shape, rank):
                piece = _evaluated(self.formula, box, source)
                if terms:
                    piece = np.broadcast_to(piece, [*map(len, box)]).sum(terms, self.dtype)
                cells[tuple(slice(r.start, r.stop) for r in box[:rank])] = piece
        return cells


def _flat(recipe: Callable[[], Array]) -> Array:
    return recipe().reshape(-1)


def _pieces(shape: Sequence[int], rank: int) -> Iterator[Sequence[range]]:
    """Boxes that cover the shape. Only the first `rank` axes are cut."""
    cuts = []
    for axis, size in enumerate(shape):
        step = max(1, _CELLS_IN_A_PIECE // math.prod(shape[axis + 1 :])) if axis < rank else size
        cuts.append([range(start, min(start + step, size)) for start in range(0, size, step)])
    return itertools.product(*cuts)


def _evaluated(formula: Formula, box: Sequence[range], source: Callable[[Any], Array]) -> Array:
    """An array that broadcasts to the box. As in kernels, 16-bit floats are held as float32."""
    operation, dtype, operands = formula.operation, formula.dtype, formula.operands
    if operation == "number":
        cells = np.frombuffer(operands[0], dtype).reshape(())
    elif operation == "axis":
        own = box[operands[0]]
        cells = np.arange(own.start, own.stop).reshape(-1, *[1] * len(box[operands[0] + 1 :]))
    elif operation == "strided":
        flat, (_, offset, steps) = source(operands[0]), operands
        offset += sum(step * own.start for step, own in zip(steps, box, strict=True))
        shape = [len(own) if step else 1 for step, own in zip(steps, box, strict=True)]
        offset, *steps = (count * flat.itemsize for count in (offset, *steps))
        cells = np.ndarray(shape, dtype, flat.view(np.uint8), offset, steps)
    elif operation == "read":  # an address out of range is one that a 'select' passes over
        cells = source(operands[0]).take(_evaluated(operands[1], box, source), mode="clip")
    elif operation == "bitcast":
        cells = _evaluated(operands[0], box, source).view(dtype)
    else:
        cells = FUNCTIONS[operation](*(_evaluated(each, box, source) for each in operands))
        cells = cells.astype(dtype, copy=False) if operation == "cast" else cells
    return np.asarray(cells, dtypes.widened(dtype))
