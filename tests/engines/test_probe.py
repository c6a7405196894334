"""Drivers are tried in a separate process, and those that fail are skipped with the reason."""

import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest

from onnx_plaidml import DeviceError
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines import choice, isolated
from onnx_plaidml.engines.mismatch import mismatch
from onnx_plaidml.engines.opencl import drivers, probe, probe_programs
from onnx_plaidml.engines.protocol import Device
from tests.engines import misbehaving
from tests.engines.gpu import checks
from tests.faults.child import posix_only


@posix_only
@pytest.mark.parametrize("on_children", ["SIG_DFL", "SIG_IGN"])
def test_each_check_has_an_outcome_whatever_becomes_of_its_process(on_children):
    names = ["first", "second", "aborts", "exits", "raises", "hangs", "last"]
    previous, start = signal.signal(signal.SIGCHLD, getattr(signal, on_children)), time.monotonic()
    try:
        outcomes = {o.name: o for o in isolated.outcomes(misbehaving.checker, ["x"], names, 0.5)}
    finally:
        signal.signal(signal.SIGCHLD, previous)
    assert time.monotonic() - start < 50
    assert [name for name in names if not outcomes[name].failure] == ["first", "second", "last"]
    assert outcomes["first"].found == outcomes["second"].found != {"process": os.getpid()}
    assert outcomes["aborts"].failure.endswith("error: no registers left)")
    assert outcomes["exits"].failure.startswith("crashed")
    assert outcomes["raises"].failure == "failed (a refusal)"
    assert outcomes["hangs"].failure == "did not finish in 0.5 s"


def test_a_device_that_cannot_be_opened_is_an_error():
    with pytest.raises(DeviceError, match=r"opening the device failed \(it is unplugged\)"):
        list(isolated.outcomes(misbehaving.checker, ["unplugged"], ["first"], 1))


@pytest.fixture
def listed_again(opencl, tmp_path, monkeypatch):
    """A function that gives the best OpenCL device as a new process would find it."""
    best = next(candidate for candidate in choice.candidates(opencl) if not candidate.problem())
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path))
    return lambda: drivers.OpenCLCandidate(best.device, best.handle)


def test_a_driver_that_ignores_barriers_is_refused(listed_again, monkeypatch, tmp_path):
    candidate = listed_again()
    if "PoCL" not in candidate.handle.platform.version:
        pytest.skip("the fault is planted in PoCL's work-groups")
    monkeypatch.setenv("ONNX_PLAIDML_SCHEDULES", "gpu")
    misbehaving.plant(monkeypatch, tmp_path, "barrier(", "(void)(")
    problem = candidate.problem()
    assert problem.startswith("a test of products and sums gave")
    assert "wrong values" in problem
    assert "`native` engine" in problem


def test_only_success_is_remembered_and_only_for_the_same_settings(listed_again, monkeypatch):
    answers = ["it aborts", None, "it miscompiles"]
    monkeypatch.setattr(probe, "problem_with", lambda *_: answers.pop(0))
    assert "it aborts" in listed_again().problem()
    assert [listed_again().problem() for _ in range(3)] == [None] * 3
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-fast-relaxed-math")
    assert "it miscompiles" in listed_again().problem()


def test_the_probe_meets_guards_vector_casts_and_barriers():
    programs = (probe_programs.sample(name)[0] for name in probe_programs.BUILDERS)
    windows, casts, products = (checks.module_for(p, gpu_target()).source for p in programs)
    assert "if (" in windows
    assert "float4*)&in_" in windows
    assert "convert_long4" in casts
    assert "barrier(" in products


@pytest.mark.parametrize(
    ("profile", "extensions", "is_refused"),
    [
        ("EMBEDDED_PROFILE", "cl_khr_fp16 cl_khr_int64_base_atomics", True),
        ("EMBEDDED_PROFILE", "cl_khr_fp16 cles_khr_int64", False),
        ("FULL_PROFILE", "", False),
    ],
)
def test_a_device_needs_64_bit_integers(profile, extensions, is_refused, monkeypatch, tmp_path):
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(probe, "problem_with", lambda *_: None)
    names = {"name": "phone", "driver_version": "1", "platform": SimpleNamespace(version="1")}
    handle = SimpleNamespace(profile=profile, extensions=extensions, **names)
    problem = drivers.OpenCLCandidate(Device("cl:phone.0", "opencl", "GPU", ""), handle).problem()
    assert ("no 64-bit integers" in (problem or "")) == is_refused


def test_an_accelerator_is_not_a_cpu():
    types = pytest.importorskip("pyopencl").device_type
    listed = types.CPU, types.GPU | types.DEFAULT, types.ACCELERATOR, types.CUSTOM
    kinds = [drivers._kind(SimpleNamespace(type=kind)) for kind in listed]
    assert kinds == ["CPU", "GPU", "accelerator", "accelerator"]


@pytest.mark.parametrize(
    ("got", "agrees"),
    [
        ([100, 1.05, np.inf, np.nan], True),
        ([100, 1.2, np.inf, np.nan], False),
        ([100, np.nan, np.inf, np.nan], False),
        ([100, 1, -np.inf, np.nan], False),
        ([100, 1, np.inf, 0], False),
        ([100, 1, np.inf], False),
    ],
)
def test_what_counts_as_a_mismatch(got, agrees):
    want = np.float32([100, 1, np.inf, np.nan])
    assert (mismatch(np.float32(got), want, 1e-3) is None) == agrees
