"""Load and normalise ONNX models."""

from onnx_plaidml.graph.loading import ModelSource, PathLike, load
from onnx_plaidml.graph.model import Graph, Node, ValueInfo
from onnx_plaidml.graph.tensors import dtype_of

__all__ = ["Graph", "ModelSource", "Node", "PathLike", "ValueInfo", "dtype_of", "load"]
