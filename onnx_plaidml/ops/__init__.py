"""The ONNX operators: the registry, and a package for each domain."""

from onnx_plaidml.ops.common.subgraph import Subgraph
from onnx_plaidml.ops.common.tolerating import noting
from onnx_plaidml.ops.registry import (
    Implementation,
    Inlined,
    Numbers,
    Stage,
    check_supported,
    resolve,
    stages_of,
)
from onnx_plaidml.ops.registry.inlining import inlined_stages
from onnx_plaidml.ops.registry.streams import random_stream
from onnx_plaidml.ops.registry.traits import for_node

__all__ = [
    "Implementation",
    "Inlined",
    "Numbers",
    "Stage",
    "Subgraph",
    "check_supported",
    "for_node",
    "inlined_stages",
    "noting",
    "random_stream",
    "resolve",
    "stages_of",
]
