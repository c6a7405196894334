"""Load and normalise ONNX models."""

from onnx_plaidml.graph.loading import ModelSource, PathLike, load
from onnx_plaidml.graph.model import Graph, Node, ValueInfo
from onnx_plaidml.graph.tensors import bit_width, dtype_of

__all__ = ["Graph", "ModelSource", "Node", "PathLike", "ValueInfo", "bit_width", "dtype_of", "load"]
