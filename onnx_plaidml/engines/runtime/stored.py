"""An executable as plain data, which another process loads without generating or packing."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_plaidml.compiler.fast_paths import FastPath
from onnx_plaidml.compiler.ir.module import Module


@dataclass(frozen=True)
class StoredModule:
    module: Module
    """Its constants are given as the packed bytes."""
    recipes: Sequence[str]
    """The digest of the recipe that made each, so that a later compilation need not pack it."""
    fast_paths: tuple[FastPath, ...]
