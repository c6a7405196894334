"""`onnx-plaidml exec`."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import click

import onnx_plaidml

_STAND_IN = Path(onnx_plaidml.__file__).with_name("session") / "stand_in"


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option(
    "-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for `python -m`."
)
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def exec(is_module: bool, script: str, arguments: Sequence[str]) -> None:
    """Run a Python program in which `import onnxruntime` gives onnx-plaidml.

    That holds for the processes that it starts too. onnxruntime need not be installed.

    \b
    Examples:
      onnx-plaidml exec classify.py photo.jpg
      onnx-plaidml exec -m piper --model voice.onnx --output-file hello.wav
    """
    if not is_module and not Path(script).exists():
        raise click.ClickException(f"there is no script {script!r}; for a module, use -m")
    path = os.pathsep.join(filter(None, [str(_STAND_IN), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m" if is_module else "--", script, *arguments]
    environment = os.environ | {"PYTHONPATH": path}
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    raise SystemExit(subprocess.run(command, env=environment, check=False).returncode)
