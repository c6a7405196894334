"""Call a function in a new interpreter, where a crash or a hang fails only its own test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SECONDS = 240
ROOT = Path(__file__).parents[2]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")


def start(function, *arguments, **variables):
    """The function must be at the top of a module in the tests."""
    module = ".".join(Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
    code = f"import {module} as module; module.{function.__name__}(*{arguments!r})"
    paths = os.pathsep.join([str(ROOT), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths} | {k: str(v) for k, v in variables.items()}
    return subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore::DeprecationWarning", "-c", code],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    """What the process printed. It must end cleanly, and without a warning."""
    try:
        output, errors = process.communicate(timeout=SECONDS)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), f"exit status {process.returncode}\n{errors}"
    return output.strip()


def call(function, *arguments, **variables):
    return finish(start(function, *arguments, **variables))


def cap(more_bytes, cpu_seconds=None):
    """From now on this process can have so much more memory and time."""
    import resource
    import time

    import psutil

    size = psutil.Process().memory_info().vms + more_bytes
    resource.setrlimit(resource.RLIMIT_AS, (size, resource.getrlimit(resource.RLIMIT_AS)[1]))
    if cpu_seconds:
        seconds = int(time.process_time()) + cpu_seconds
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
