"""What Intel's CPU runtime must be told, by its version."""

import re

import pyopencl as cl

_FIRST_WITH_THE_PASS = [2026, 22]  # as release 2026.2 reports itself


def variables(device: cl.Device) -> dict[str, str]:
    """They are read when the first context is made.

    One pass moves a loop's integers to vector registers, and gets `~max(a, b)` wrong there.
    A runtime without that pass ends the process when it meets the option.
    """
    if device.platform.name.strip() != "Intel(R) OpenCL" or not device.type & cl.device_type.CPU:
        return {}
    version = [int(number) for number in re.findall(r"\d+", device.driver_version)]
    if version < _FIRST_WITH_THE_PASS:
        return {}
    return {"CL_CONFIG_LLVM_OPTIONS": "-disable-x86-scalar-to-vector"}
