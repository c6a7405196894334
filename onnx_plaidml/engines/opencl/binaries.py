"""Build programs, and keep them on disk for the drivers that do not.

pyopencl's own cache takes a lock file. A process killed at the wrong moment leaves it behind, and
every later build then waits a minute and fails.
"""

import contextlib
import hashlib
import tempfile
import warnings
from pathlib import Path

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from onnx_plaidml.cache import cache_folder

_DIGEST_BYTES = hashlib.sha256().digest_size


def build(context: cl.Context, source: str) -> cl.Program:
    device, options = context.devices[0], ["-w"]
    # A quotient that is one unit off moves a quantised value or a rounded coordinate by a step.
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        if has_src_build_cache(device):
            return cl.Program(context, source).build(options, cache_dir=False)
        key = repr((device.platform.version, device.name, device.driver_version, options, source))
        path = cache_folder("binaries") / hashlib.sha256(key.encode()).hexdigest()
        with contextlib.suppress(OSError, cl.Error):
            if binary := _read(path):
                return cl.Program(context, [device], [binary]).build(options)
        program = cl.Program(context, source).build(options, cache_dir=False)
        with contextlib.suppress(OSError, cl.Error):
            _write(path, bytes(program.binaries[0]))
        return program


def _read(path: Path) -> bytes | None:
    """A driver may crash on a damaged binary, so each file starts with its digest."""
    stored = path.read_bytes()
    binary = stored[_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == stored[:_DIGEST_BYTES] else None


def _write(path: Path, binary: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        written = Path(folder, path.name)
        written.write_bytes(hashlib.sha256(binary).digest() + binary)
        written.replace(path)
