"""Try a device in a process of its own: a broken driver may abort instead of failing.

Run as a script, this builds and launches one kernel on the device that its arguments number.
"""

import os
import platform
import shutil
import subprocess
import sys

_SECONDS = 120
_SOURCE = "kernel void probe(global float* x) { x[get_global_id(0)] = exp(x[0]) + 1; }"


def problem_with(platform_number: int, device_number: int, defaults: dict[str, str]) -> str | None:
    """Why the device cannot run a kernel, or None if it can. `defaults` are variables."""
    command = [sys.executable, "-P", __file__, str(platform_number), str(device_number)]
    # A kernel left in PoCL's cache would hide that it can no longer build one.
    forced = {"POCL_KERNEL_CACHE": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env={**defaults, **os.environ, **forced},
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"a test kernel did not finish in {_SECONDS} seconds"
    except OSError as error:
        return f"no process could be started to test it: {error}"
    if done.returncode == 0:
        return None
    lines = [line.strip() for line in done.stderr.splitlines() if line.strip()]
    detail = next((line for line in lines if "error:" in line), lines[-1] if lines else "")
    return f"a test kernel failed (exit status {done.returncode}): {detail[:300]}"


def fingerprint(identity: str) -> str:
    """Changes whenever a driver that worked might have stopped working."""
    prefixes = ("POCL_", "OCL_", "OCLGRIND_", "RUSTICL_", "PYOPENCL_")
    settings = sorted(item for item in os.environ.items() if item[0].startswith(prefixes))
    machine = platform.node(), platform.release(), sys.prefix, shutil.which("ld")
    return repr((identity, settings, machine))


def _run_kernel(platform_number: int, device_number: int) -> None:
    import numpy as np
    import pyopencl as cl

    context = cl.Context([cl.get_platforms()[platform_number].get_devices()[device_number]])
    queue, cells = cl.CommandQueue(context), np.zeros(1, np.float32)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=cells)
    kernel = cl.Kernel(cl.Program(context, _SOURCE).build(cache_dir=False), "probe")
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, cells, buffer)
    if abs(cells[0] - 2) > 1e-3:
        sys.exit(f"error: it computed {cells[0]} instead of 2")


if __name__ == "__main__":
    _run_kernel(*map(int, sys.argv[1:]))
