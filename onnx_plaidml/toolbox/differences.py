"""How far a result is from the expected one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.graph import Graph
from onnx_plaidml.toolbox.counting import weights

_TOLERANCE, _HALF_TOLERANCE = 1e-3, 1e-2
_MASK_LEVEL = 1e9
"""Attention masks hold values of this size and beyond, which must not hide errors beside them."""


@dataclass(frozen=True)
class Difference:
    relative: float
    """As a share of the largest expected value. Infinite unless floats differ by a number."""
    absolute: float | None
    text: str
    nans: int = 0
    """The values that are NaN on both sides, and so were not compared."""


SAME = Difference(0, 0, "identical")


def default_tolerance(graph: Graph) -> float:
    types = [array.dtype for array in weights(graph)]
    types += [info.dtype for info in (*graph.inputs, *graph.outputs) if info.dtype is not None]
    is_half = any(dtype in (dtypes.FLOAT16, dtypes.BFLOAT16) for dtype in types)
    return _HALF_TOLERANCE if is_half else _TOLERANCE


def difference(got: Any, want: Any) -> Difference:
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        return max(map(difference, got, want), key=lambda d: d.relative, default=SAME)
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        return difference(*(np.array([each[key] for key in want]) for each in (got, want)))
    if _kind(got) != _kind(want):
        return Difference(math.inf, None, f"{_kind(got)} instead of {_kind(want)}")
    if got is None:
        return SAME
    if "float" not in want.dtype.name and want.dtype.kind != "c":
        return _mismatches(got, want, np.asarray(got != want))
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    ours, theirs = got.astype(wide).ravel(), want.astype(wide).ravel()
    finite = np.isfinite(ours) & np.isfinite(theirs)
    unlike = ~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if unlike.any():
        return _mismatches(got, want, unlike)
    ours[~finite] = theirs[~finite] = 0
    with np.errstate(all="ignore"):
        errors, sizes = np.abs(ours - theirs), np.abs(theirs)
    missing = int(np.count_nonzero(np.isnan(want.astype(wide))))
    note = f"{missing:,} of {want.size:,} values are NaN in both"
    if not errors.any():
        return Difference(0, 0, note, missing) if missing else SAME
    scale = sizes.max(initial=0, where=sizes < _MASK_LEVEL) or sizes.max() or 1
    shares = errors / np.maximum(sizes, scale)
    worst = int(shares.argmax())
    relative, absolute = float(shares[worst]), float(errors[worst])
    text = f"error {absolute:.3g} ({relative:.2g} relative), {_cell(got, want, worst)}"
    return Difference(relative, absolute, f"{text}; {note}" if missing else text, missing)


def _mismatches(got: dtypes.Array, want: dtypes.Array, unlike: dtypes.Array) -> Difference:
    if not unlike.any():
        return SAME
    first = _cell(got, want, int(unlike.argmax()))
    return Difference(
        math.inf, None, f"{unlike.sum()} of {unlike.size} values differ, first {first}"
    )


def _cell(got: dtypes.Array, want: dtypes.Array, offset: int) -> str:
    place = list(map(int, np.unravel_index(offset, want.shape)))
    return f"at {place}: {got.flat[offset]!s} instead of {want.flat[offset]!s}"


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{dtypes.name_of(value.dtype)} {list(value.shape)}"
    if isinstance(value, dict):
        return f"a map with the keys {list(value)}"
    return "none" if value is None else f"a sequence of {len(value)}"
