"""Tell that a machine has no GPU without starting its OpenCL drivers, which is slow and large."""

import os
import re
import sys
from pathlib import Path

_DEVICE_FILES = re.compile(
    r"dri|dxg|kfd|nv(?!me|ram).*|accel.*|.*gpu.*|mali.*|kgsl.*|galcore|pvr.*"
)
_VARIABLES = ("OCL", "OPENCL", "POCL_DEVICES", "RUSTICL", "LD_PRELOAD")
"""Each may bring in a driver that needs no hardware here, such as a simulator or a remote one."""


def rule_out_a_gpu(root: Path = Path("/")) -> bool:
    """Only on Linux, where no device file is a GPU's and no driver is registered but PoCL."""
    if sys.platform != "linux" or any(name.startswith(_VARIABLES) for name in os.environ):
        return False
    folders = (base / "etc/OpenCL/vendors" for base in (root, Path(sys.prefix)))
    try:
        if any(_DEVICE_FILES.fullmatch(path.name) for path in (root / "dev").iterdir()):
            return False
        return all(b"pocl" in path.read_bytes() for each in folders for path in each.glob("*"))
    except OSError:
        return False
