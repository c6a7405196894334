"""The `onnx-plaidml` command."""

from typing import Any

import click

import onnx_plaidml
from onnx_plaidml.cli.devices import devices
from onnx_plaidml.cli.reporting import plain_messages
from onnx_plaidml.cli.run import run
from onnx_plaidml.cli.tune import tune


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with plain_messages():
            return super().invoke(ctx)


@click.group(cls=_Commands, commands=[devices, run, tune])
@click.version_option(onnx_plaidml.__version__, prog_name="onnx-plaidml")
def main() -> None:
    """Run ONNX models on any OpenCL GPU or CPU."""
