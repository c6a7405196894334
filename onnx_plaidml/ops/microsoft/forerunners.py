"""Operators that onnxruntime had before the standard did."""

from onnx_plaidml.dtypes import Array
from onnx_plaidml.ops.common.checks import only, require
from onnx_plaidml.ops.microsoft.fused import fused_matmul
from onnx_plaidml.ops.microsoft.shared import DOMAIN
from onnx_plaidml.ops.registry import host_step, operator, same_as
from onnx_plaidml.ops.standard.reshaping import unsqueeze
from onnx_plaidml.ops.standard.selection import unique
from onnx_plaidml.tile import Shape, Tensor

for _name, _version in ("GatherND", 11), ("GridSample", 16), ("Trilu", 14):
    same_as(_name, _version, DOMAIN)
operator("TransposeMatMul", since=1, domain=DOMAIN)(fused_matmul)


@operator("ExpandDims", since=1, domain=DOMAIN, sizes=["axis"], any_size=True)
def expand_dims(x: Tensor, axis: Shape) -> Tensor:
    return unsqueeze(x, (only("axis", axis),))


@host_step("Unique", since=1, domain=DOMAIN, counted_axes=[0, None, 0])
def unique_in_order(x: Array) -> tuple[Array, Array, Array]:
    require(x.ndim == 1, f"x has rank {x.ndim}; expected 1")
    values, _, places, counts = unique(x, sorted=0)
    return values, places, counts
