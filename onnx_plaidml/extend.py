"""Add operators of your own, with the decorators and the Tile builder that the package uses."""

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import axis_of, require
from onnx_plaidml.ops.registry import host_step, operator
from onnx_plaidml.tile import Index, Tensor

__all__ = ["Index", "Tensor", "axis_of", "dtypes", "host_step", "operator", "require", "tile"]
