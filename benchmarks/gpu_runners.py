"""The runtimes of `gpu_compare.py` that take an ONNX file, and how any runtime is measured.

A runner has a `device` in words, `run`, `on_host` for the results, and `details` for more figures.
"""

import os
import pkgutil
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import subjects
from onnx import helper

from onnx_plaidml import backend
from onnx_plaidml.engines.opencl import nvidia
from onnx_plaidml.engines.runtime.profile import profile

WARM_UP_RUNS = 2
FEWEST_RUNS = 3
PROFILED_RUNS = 5
TOLERANCES = {"float32": subjects.TOLERANCE, "tf32": 1e-2, "float16": 1e-2}
"""As a share of the largest expected value. Integers must be exact."""


@dataclass
class Case:
    name: str
    path: Path
    feeds: dict
    expected: list
    judge: str
    """What gave the expected results."""
    is_operator: bool = False
    """If so, its inputs and results stay on the device."""
    is_small: bool = False


class Ours:
    def __init__(self, case, device, precision, **options):
        precision = None if precision == "float32" else precision
        self._rep = backend.prepare(case.path, device, precision=precision, **options)
        self.device, self._is_operator, self._feeds = self._rep.device, case.is_operator, case.feeds
        if case.is_operator:
            self._feeds = {name: self._held(array) for name, array in case.feeds.items()}
        self._rep.specialise(self._feeds, on_device=self._is_operator)

    def run(self):
        return self._rep.run(self._feeds, on_device=self._is_operator)

    def on_host(self, results):
        return list(map(np.asarray, results))

    def details(self, seconds):
        runs = [profile(self._rep._runtime.executables, self.run) for _ in range(PROFILED_RUNS)]
        launches = [
            {
                "kernel": same[0].kernel,
                "operators": list(dict.fromkeys(node.operator for node in same[0].origins)),
                "seconds": statistics.median(launch.seconds for launch in same),
                "operations": same[0].operations,
                "bytes": same[0].bytes,
            }
            for same in zip(*runs, strict=True)
        ]
        on_host = [node.operator for node in self._rep.placement() if node.where == "host"]
        total = sum(launch["seconds"] for launch in launches)
        return {"kernel_seconds": total, "host_operators": on_host, "launches": launches}

    def _held(self, array):
        """Only a kernel's result is in the device's memory."""
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        x, y = (helper.make_tensor_value_info(name, kind, array.shape) for name in "xy")
        graph = helper.make_graph([helper.make_node("Max", ["x", "x"], ["y"])], "copy", [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        return backend.prepare(model, self.device).run([array], on_device=True)[0]


class PlaidML(Ours):
    def __init__(self, case, device, precision):
        if nvidia.needs_naming():  # PlaidML uses the system's loader, however old
            os.environ["OCL_ICD_VENDORS"] = nvidia.LIBRARY
        super().__init__(case, device, precision, engine="plaidml")

    def details(self, seconds):
        return {}


class OnnxRuntime:
    def __init__(self, case, device, precision):
        import onnxruntime

        kind, _, number = device.partition(":")
        provider = f"{kind.upper()}ExecutionProvider"
        if provider not in onnxruntime.get_available_providers():
            raise RuntimeError(f"this onnxruntime has no {provider}")
        options = {"use_tf32": "0", "device_id": number or "0"} if kind == "cuda" else {}
        if hasattr(onnxruntime, "preload_dlls"):  # finds CUDA's libraries among Python's packages
            onnxruntime.preload_dlls(cuda=kind == "cuda", cudnn=kind == "cuda")
        self._session = onnxruntime.InferenceSession(case.path, providers=[(provider, options)])
        if provider not in self._session.get_providers():
            raise RuntimeError(f"its {provider} did not start")
        self._session.disable_fallback()
        self.device, self._feeds = device, case.feeds

    def run(self):
        return self._session.run(None, self._feeds)

    def on_host(self, results):
        return results

    def details(self, seconds):
        return {}


def median_seconds(run, seconds):
    """And the number of runs that were timed."""
    for _ in range(WARM_UP_RUNS):
        run()
    samples, end = [], time.perf_counter() + seconds
    while len(samples) < FEWEST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples), len(samples)


def verdict(results, expected, precision):
    error = subjects.error_of(results, expected)
    pairs = zip(results, expected, strict=True)
    is_exact = all(np.array_equal(got, want) for got, want in pairs if want.dtype.kind in "iub")
    is_right = is_exact and error <= TOLERANCES[precision]
    return {"error": error if np.isfinite(error) else None, "is_right": is_right}


_current = {}
"""The runner of this process. The next three functions are its steps."""


def prepare(runner_name, case, device, precision, options):
    _current.clear()
    make, start = pkgutil.resolve_name(runner_name), time.perf_counter()
    runner = make(case, device, precision, **options)
    runner.run()
    _current.update(runner=runner, expected=case.expected, precision=precision)
    return {"device": runner.device, "first_seconds": time.perf_counter() - start}


def time_whole_runs(seconds):
    runner = _current["runner"]
    median, runs = median_seconds(runner.run, seconds)
    results = runner.on_host(runner.run())
    checked = verdict(results, _current["expected"], _current["precision"])
    return {"seconds": median, "runs": runs} | checked


def time_kernels(seconds):
    return _current.pop("runner").details(seconds)
