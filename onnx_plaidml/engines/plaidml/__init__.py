"""The `plaidml` engine: hands Tile text to the PlaidML 0.7 library, on its own devices."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import DType
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.engines.plaidml.executable import PlaidMLExecutable
from onnx_plaidml.engines.plaidml.files import save
from onnx_plaidml.engines.plaidml.legalise import storage
from onnx_plaidml.engines.protocol import Candidate, Device, Progress, Unavailable
from onnx_plaidml.errors import DeviceError, FallbackWarning

__all__ = ["PlaidMLEngine", "candidates", "save"]


@dataclass(frozen=True)
class PlaidMLEngine:
    device: Device
    takes_small_sizes = False
    runs_loops = False
    decodes_weights = False

    def supports(self, dtype: DType) -> bool:
        # On GPUs, PlaidML computes functions of float64 in float32.
        return storage.can_hold(dtype) and (dtype != dtypes.FLOAT64 or self.device.kind == "CPU")

    def compile(self, program: tile.Program, progress: Progress | None = None) -> PlaidMLExecutable:
        return PlaidMLExecutable(program, self.device.id, progress)

    def problem(self) -> str | None:
        try:
            _probe(self.device.id)
        except DeviceError as error:
            return str(error)
        return None

    def open(self) -> "PlaidMLEngine":
        return self


def candidates() -> list[Candidate]:
    """The devices chosen in PlaidML's own settings, then GPUs, then the CPU."""
    try:
        return list(_listing())
    except DeviceError as error:
        return [Unavailable(Device("plaidml", "plaidml", "", "PlaidML"), str(error))]


@functools.cache
def _listing() -> tuple[Candidate, ...]:
    chosen, usable, unconfigured = WORKER.call("devices")
    if missing := [name for name in chosen if name not in usable]:
        message = f"PlaidML's settings choose {', '.join(missing)}, which it cannot use here"
        warnings.warn(message, FallbackWarning, stacklevel=1)
    order = [name for name in chosen if name in usable] + sorted(usable, key=CPU_ID.__eq__)
    reason = "PlaidML has no configuration for it; see PLAIDML_EXPERIMENTAL and PLAIDML_CONFIG_FILE"
    return (
        *(PlaidMLEngine(_device(name, usable[name])) for name in dict.fromkeys(order)),
        *(Unavailable(_device(name, name), reason) for name in unconfigured),
    )


def _device(name: str, description: str) -> Device:
    # PlaidML skips OpenCL devices of type CPU.
    return Device(name, "plaidml", "CPU" if name == CPU_ID else "GPU", f"PlaidML: {description}")


@functools.cache
def _probe(device: str) -> None:
    x = tile.placeholder("x", [2], dtypes.FLOAT32)
    executable = PlaidMLExecutable(tile.Program((x,), (x * x,)), device)
    if executable.run([np.array([2, 3], np.float32)], {})[0].tolist() != [4, 9]:
        raise DeviceError("it computes a test kernel wrongly")
