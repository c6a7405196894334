"""The ONNX operators: the registry, and one module for each family."""

import importlib
import pkgutil

from onnx_plaidml.ops.common.subgraph import Subgraph
from onnx_plaidml.ops.registry import (
    Implementation,
    Numbers,
    Stage,
    check_supported,
    resolve,
    stages_of,
)
from onnx_plaidml.ops.registry.streams import random_stream
from onnx_plaidml.ops.registry.traits import for_node

__all__ = [
    "Implementation",
    "Numbers",
    "Stage",
    "Subgraph",
    "check_supported",
    "for_node",
    "random_stream",
    "resolve",
    "stages_of",
]

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
