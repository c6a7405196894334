"""Say how a device's result differs from the numpy engine's."""

import numpy as np

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import Array


def mismatch(got: Array, want: Array, share: float = 0) -> str | None:
    """None if they agree. A finite float may be off by `share` of the largest finite one."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"gave {got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    if dtypes.is_float(want.dtype):
        ours, theirs = got.astype(np.float64), want.astype(np.float64)
        finite = np.isfinite(theirs)
        with np.errstate(all="ignore"):
            close = np.abs(ours - theirs) <= share * np.abs(theirs).max(initial=0, where=finite)
        both_nan = np.isnan(ours) & np.isnan(theirs)
        wrong = ~np.where(finite, close, (ours == theirs) | both_nan)
    else:
        wrong = np.asarray(got != want)
    if not wrong.any():
        return None
    first = int(wrong.argmax())
    place = list(map(int, np.unravel_index(first, want.shape)))
    return (
        f"gave {wrong.sum()} wrong values of {wrong.size}, "
        f"first {got.flat[first]!s} instead of {want.flat[first]!s} at {place}"
    )
