"""Oclgrind, a simulated GPU that reports races, bad accesses and divergent barriers.

A process chooses its OpenCL drivers once, so the simulator lives in a process of its own.
"""

import concurrent.futures
import multiprocessing
import os
import re
import shutil
import warnings
from pathlib import Path

_PRIMING = re.compile(r"<priming>(.*?)</priming>", re.DOTALL)
_RACE = re.compile(r"^\w+-write data race at global .*\n(\t.*\n)*", re.MULTILINE)


def find_driver():
    """Oclgrind's library for the ICD loader, or None."""
    program = shutil.which("oclgrind")
    libraries = Path(program).resolve().parents[1] / "lib" if program else None
    patterns = ("liboclgrind-rt-icd.so", "*/liboclgrind-rt-icd.so") if libraries else ()
    return next((path for pattern in patterns for path in libraries.glob(pattern)), None)


class Simulator:
    def __init__(self, folder, build_options=""):
        (folder / "oclgrind.icd").write_text(f"{find_driver()}\n")
        self._log, self._process = folder / "log", None
        self._environment = {
            "OCL_ICD_VENDORS": str(folder),
            "OCLGRIND_BUILD_OPTIONS": build_options,
            "OCLGRIND_DATA_RACES": "1",
            "OCLGRIND_UNIFORM_WRITES": "1",
            "OCLGRIND_NUM_THREADS": "1",
            "OCLGRIND_COMPUTE_UNITS": "16",
            "OCLGRIND_MAX_ERRORS": "1000000",
            "ONNX_PLAIDML_DEVICE": "cl:oclgrind-simulator.0",
            "ONNX_PLAIDML_CACHE_DIR": str(folder / "cache"),
        }

    def run(self, function, *arguments):
        """Call a function there. Fails if Oclgrind complains meanwhile."""
        if self._process is None:
            self._process = concurrent.futures.ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), _enter, (self._environment, self._log)
            )
            self._log.write_text("")
        seen = len(self._log.read_text())
        try:
            result = self._process.submit(function, *arguments).result()
        except concurrent.futures.BrokenExecutor:
            self.close()
            raise
        complaints = _without_noise(self._log.read_text()[seen:])
        assert not complaints.strip(), complaints[:2000]
        return result

    def close(self):
        if self._process is not None:
            self._process.shutdown()
            self._process = None


def _without_noise(log):
    """Priming runs on unset memory and keeps no result, so its cells may collide.

    A bad access counts there too.
    """
    log = _PRIMING.sub(lambda primed: _RACE.sub("", primed[1]), log)
    return re.sub(r"\d+ warnings? generated\.", "", log)


def _mark_priming():
    from onnx_plaidml.engines.opencl.queue import OpenCLQueue

    prime = OpenCLQueue.prime

    def marked(*arguments):
        os.write(2, b"<priming>")
        try:
            prime(*arguments)
        finally:
            os.write(2, b"</priming>")

    OpenCLQueue.prime = marked


def _enter(environment, log):
    """Oclgrind writes to standard error."""
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    warnings.simplefilter("ignore")
    os.environ.update(environment)
    _mark_priming()
