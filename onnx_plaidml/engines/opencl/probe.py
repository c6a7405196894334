"""Try generated kernels on a device before trusting it: a driver may abort, hang or miscompile.

Only faults that no conforming driver has are sought, since a refusal costs a user the device.
"""

import contextlib
import os
import platform
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from onnx_plaidml.engines import isolated
from onnx_plaidml.engines.mismatch import mismatch
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.engines.opencl.probe_programs import BUILDERS, sample
from onnx_plaidml.engines.protocol import Engine
from onnx_plaidml.errors import DeviceError

_SECONDS = 60
"""For each program. They take about one, but a busy machine must not cost a user the GPU."""
_VARIABLES = (
    "POCL_",
    "OCL_",
    "OCLGRIND_",
    "RUSTICL_",
    "PYOPENCL_",
    "CL_CONFIG_",
    "ONNX_PLAIDML_SCHEDULES",
)


def problem_with(
    setup: Callable[[str], isolated.Check], device: str, defaults: Mapping[str, str]
) -> str | None:
    """Why a device cannot be trusted, or None. `setup` makes its `checker` in the new process."""
    outcomes = isolated.outcomes(setup, [device], list(BUILDERS), _SECONDS, defaults)
    try:
        with contextlib.closing(outcomes):
            for name, wrong, failure in outcomes:
                if wrong or failure:
                    return f"a test of {name} {wrong or failure}"
    except DeviceError as error:
        return str(error)
    return None


def checker(engine: Engine) -> isolated.Check:
    def check(name: str) -> str | None:
        program, inputs = sample(name)
        got, want = engine.compile(program).run(inputs, {}), Interpreter({}).run(program, inputs)
        return next(filter(None, map(mismatch, got, want)), None)

    return check


def fingerprint(identity: str) -> str:
    """Changes when a driver might have stopped working, or this engine has changed."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    # Not the host's name, which each container of one image has anew.
    machine = platform.release(), sys.prefix, shutil.which("ld")
    engine = sorted((path.name, path.stat().st_size) for path in Path(__file__).parent.glob("*.py"))
    return repr((identity, settings, machine, engine))
