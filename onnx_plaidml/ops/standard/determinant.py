"""The determinant, by LAPACK's pivoted factorisation."""

import numpy as np

from onnx_plaidml.dtypes import FLOAT64, Array
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.host_values import require_floats
from onnx_plaidml.ops.registry import host_step


@host_step("Det", since=11)
def determinant(x: Array) -> Array:
    square = x.ndim >= 2 and x.shape[-1] == x.shape[-2]
    require(square, f"X has shape {list(x.shape)}; expected square matrices")
    require_floats("X", x)
    wide = x.astype(FLOAT64)
    # LAPACK stops at a pivot of 0, before it has met every NaN.
    return np.where(np.isnan(wide).any((-2, -1)), np.nan, np.linalg.det(wide)).astype(x.dtype)
