"""The `onnx-plaidml` command."""

import importlib
import logging

import click

import onnx_plaidml
from onnx_plaidml.cli.failures import LogFormatter, PlainCommand

# Each command is the module of its name, imported only when it is called.
_SECTIONS = {
    "Run a model": {
        "devices": "List the usable devices.",
        "run": "Run a model once and summarise its outputs.",
        "compile": "Compile a model ahead of time, for a quick start.",
        "exec": "Run a Python program with onnx-plaidml in onnxruntime's place.",
    },
    "Will it run?": {
        "check": "List invalid and unsupported nodes, and those that run on the host.",
        "inspect": "Show the signature, sizes, nodes, tensors or generated code.",
        "draw": "Draw the graph as dot, svg or png.",
    },
    "Why is the answer different?": {
        "selftest": "Check a device and its driver, and print a report.",
        "verify": "Run an ONNX test-data folder and compare.",
        "compare": "Name the first node that diverges from onnxruntime or another device.",
        "nan": "Name the first node that gives a NaN or an infinity.",
    },
    "Where does the time go?": {
        "bench": "Measure compile time, run time and memory.",
        "profile": "Time each kernel.",
        "tune": "Search for faster kernels and keep them.",
    },
    "Edit a model": {
        "infershape": "Write the types and shapes of all tensors into the model.",
        "extract": "Cut out a sub-model.",
        "optimize": "Fold constants and remove dead nodes.",
        "strip": "Replace the weights with zeros or random values.",
        "convert": "Convert to .tile, or to and from JSON and ONNX text.",
    },
}


class _Commands(PlainCommand, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in _SECTIONS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, section in _SECTIONS.items():
            formatter.write(f"\n{title}\n")
            with formatter.indentation():
                formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`onnx-plaidml COMMAND --help` shows a command's options and examples.",
)
@click.option("-v", "--verbose", count=True, help="Log devices and compilations; -vv logs more.")
@click.version_option(onnx_plaidml.__version__, prog_name="onnx-plaidml")
def main(verbose: int) -> None:
    """Run ONNX models on any OpenCL GPU or CPU."""
    if verbose:
        handler = logging.StreamHandler()
        handler.setFormatter(LogFormatter())
        logging.basicConfig(handlers=[handler])
        logging.getLogger("onnx_plaidml").setLevel(logging.INFO if verbose == 1 else logging.DEBUG)
