"""The determinant, by LAPACK's pivoted factorisation."""

import numpy as np

from onnx_plaidml.dtypes import FLOAT64, Array
from onnx_plaidml.ops.checks import require
from onnx_plaidml.ops.registry import host_step


@host_step("Det", since=11)
def determinant(x: Array) -> Array:
    square = x.ndim >= 2 and x.shape[-1] == x.shape[-2]
    require(square, f"X has shape {list(x.shape)}; expected square matrices")
    return np.asarray(np.linalg.det(x.astype(FLOAT64))).astype(x.dtype)
