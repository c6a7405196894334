"""Installed by onnx-plaidml into plaidbench's folder, where it looks for frontends."""

from onnx_plaidml.cli.plaidbench import cli

__all__ = ["cli"]
