"""The ways to run a random graph: an engine, and for OpenCL a set of schedules."""

import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from onnx_plaidml import cache
from onnx_plaidml.compiler import fast_paths as paths
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from onnx_plaidml.engines import choice
from onnx_plaidml.plan.runtime import specialised_now
from tests.engines.gpu import checks
from tests.engines.gpu.problems import random_target, with_fast_paths

ENGINES = {
    "native": "native",
    "numpy": "numpy",
    "cpu": "opencl",
    "gpu": "opencl",
    "plaidml": "plaidml",
}
"""By the way's name."""
_MAKERS = [
    (paths.NVIDIA_FLOAT16, paths.NVIDIA_INT8, paths.NVIDIA_FLOAT32, paths.NVIDIA_SHUFFLE),
    (paths.AMD_FLOAT16, paths.AMD_SHUFFLE),
    (paths.INTEL_SHUFFLE,),
]


def ways_on(device):
    """Those of one device; or else all that work here."""
    if device is None:
        working = {c.device.engine for c in choice.candidates() if not c.problem()}
        return [way for way, engine in ENGINES.items() if engine in working]
    found = choice.open_engine(device, None).device
    ways = [way for way, engine in ENGINES.items() if engine == found.engine]
    return [way for way in ways if way != "cpu" or found.kind == "CPU"]


@contextlib.contextmanager
def configured(way, device, batch):
    """Makes `prepare` go this way, and collects the modules.

    Even batches get the usual schedules. The rest get another device's, half of them tuned,
    and half of the GPUs among those have the twins of some maker's fast paths.
    """
    # PlaidML's own OpenCL devices have fast-math, so they are used only on request.
    engine = choice.open_engine(
        device or ("llvm_cpu.0" if way == "plaidml" else None), ENGINES[way]
    )
    rng = np.random.default_rng(batch)
    with contextlib.ExitStack() as stack:
        if hasattr(engine, "target"):
            engine = checks.retargeted(engine, _target(way, engine.target, rng, batch % 2))
            if batch % 4 == 3:
                stack.enter_context(checks.random_choices(rng, 2))
        # A CPU driver's optimiser takes half of the time, and it is not one that GPU kernels meet.
        if way == "gpu" and device is None and engine.device.kind == "CPU" and batch % 25:
            options = {"PYOPENCL_BUILD_OPTIONS": "-cl-opt-disable"}
            stack.enter_context(mock.patch.dict(os.environ, options))
        yield stack.enter_context(checks.running_on(engine))


@contextlib.contextmanager
def storing():
    """In an empty cache, since an earlier search may have gone another way with the same graph."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, ONNX_PLAIDML_STORED_PLANS="1"),
        cache.collecting(Path(folder)),
    ):
        yield


@contextlib.contextmanager
def unspecialised():
    """Inside `configured`: first shapes get whatever serves them, as they do for users."""
    token = specialised_now.set(None)
    try:
        yield
    finally:
        specialised_now.reset(token)


def _target(way, own, rng, is_other):
    if way == "gpu" and not is_other:
        return gpu_target() if own.is_cpu else own
    if way == "gpu":
        other, maker = random_target(rng), rng.integers(2 * len(_MAKERS))
        return with_fast_paths(other, *_MAKERS[maker]) if maker < len(_MAKERS) else other
    if own.is_cpu and not is_other:
        return own
    other = cpu_target(int(rng.choice([4, 8, 16])), int(rng.choice([1, 4, 32])))
    # The rewrites suit the processor's instructions, whatever the width of the vectors.
    return dataclasses.replace(other, rewrites=own.rewrites) if way == "native" else other
