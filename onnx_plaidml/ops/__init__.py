"""The ONNX operators: the registry, and one module for each family."""

import importlib
import pkgutil

from onnx_plaidml.ops.registry import (
    Implementation,
    Numbers,
    Stage,
    check_supported,
    resolve,
    stages_of,
)
from onnx_plaidml.ops.streams import random_stream
from onnx_plaidml.ops.subgraph import Subgraph

__all__ = [
    "Implementation",
    "Numbers",
    "Stage",
    "Subgraph",
    "check_supported",
    "random_stream",
    "resolve",
    "stages_of",
]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
