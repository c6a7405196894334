"""Turn a graph into steps that run: partial evaluation, segments and host steps."""

from onnx_plaidml.plan.plan import Plan
from onnx_plaidml.plan.runtime import Runtime

__all__ = ["Plan", "Runtime"]
