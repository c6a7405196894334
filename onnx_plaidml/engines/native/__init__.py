"""The `native` engine: prints kernels as LLVM IR, and runs them on this processor's cores."""

import functools

from onnx_plaidml.engines.protocol import Candidate, Device, Engine, Unavailable
from onnx_plaidml.errors import DeviceError

__all__ = ["candidates"]

_ID = "native.0"


class _Host:
    def __init__(self) -> None:
        from onnx_plaidml.engines.native import jit

        self._processor = jit.host()
        self.device = Device(_ID, "native", "CPU", f"{self._processor.description} ({jit.NAME})")

    def problem(self) -> None:
        return None

    def open(self) -> Engine:
        return self._engine

    @functools.cached_property
    def _engine(self) -> Engine:
        from onnx_plaidml.engines.native.engine import NativeEngine

        return NativeEngine(self.device, self._processor)


_host = functools.cache(_Host)


def candidates() -> list[Candidate]:
    try:
        return [_host()]
    except (ImportError, OSError) as error:
        reason = f"llvmlite cannot be loaded: {error}"
    except DeviceError as error:
        reason = str(error)
    return [Unavailable(Device(_ID, "native", "CPU", "this processor"), reason)]
