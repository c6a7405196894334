from unittest import mock

import numpy as np
import pytest

from onnx_plaidml import backend, selftest
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines import choice, isolated
from onnx_plaidml.engines.numpy import NumpyEngine, NumpyExecutable
from onnx_plaidml.selftest import inside
from tests.engines import misbehaving
from tests.engines.gpu import checks
from tests.faults.child import posix_only


@pytest.mark.slow
@pytest.mark.parametrize("name", ["native", "opencl", "plaidml"])
def test_each_engine_passes(name, cli, require_engine, monkeypatch):
    monkeypatch.delenv("ONNX_PLAIDML_DEVICE")
    report = cli(f"selftest --engine {require_engine(name)} --json")
    assert (report["ok"], report["engine"]) == (True, name)
    assert [check["name"] for check in report["checks"]] == list(selftest.SAMPLES)


def test_the_samples_reach_the_schedules_of_a_gpu():
    modules = []

    class Generating(NumpyEngine):
        def compile(self, program, progress=None):
            modules.append(checks.module_for(program, gpu_target()))
            return super().compile(program)

    with checks.running_on(Generating()):
        for sample in selftest.SAMPLES.values():
            backend.run_model(sample.model(), next(sample.feeds()))
    wanted = {"map", "window", "transpose", "product", "reduce", "rows", "ordered", "ranking"}
    wanted |= {"sort", "merge", "totals", "running", "claims", "scatter", "atomics"}
    assert wanted <= set(checks.schedules_in(modules))


@pytest.mark.slow
def test_a_refused_driver_is_tested_and_its_fault_is_named(cli, opencl, monkeypatch, tmp_path):
    device = next(c.device.id for c in choice.candidates(opencl) if not c.problem())
    misbehaving.plant(monkeypatch, tmp_path, "= t_", "= -t_")
    report = cli(f"selftest arithmetic --device {device}", status=1)
    assert "skipped: a test of padded windows gave" in report
    assert "arithmetic  FAIL" in report
    assert "'sum' gave" in report


def test_a_wrong_value_fails_its_check(monkeypatch):
    class Flushing(NumpyEngine):
        def compile(self, program, progress=None):
            executable = super().compile(program)
            return mock.Mock(
                NumpyExecutable,
                host_origins=(),
                kernel_count=0,
                run=lambda *given: list(map(np.nan_to_num, executable.run(*given))),
            )

    check, engines = inside.checker("numpy", "numpy"), iter([NumpyEngine(), Flushing()])
    assert check("division")[0] == "pass"
    monkeypatch.setattr(choice, "open_engine", lambda *_: next(engines))
    status, detail, _ = check("division")
    assert status == "fail"
    assert detail.startswith("'quotient' gave")


@posix_only
def test_crashes_and_hangs_are_reported_and_a_dead_driver_is_given_up(monkeypatch):
    real = isolated.outcomes
    monkeypatch.setattr(isolated, "outcomes", lambda _, __, *r: real(misbehaving.checker, [""], *r))
    results = list(selftest.results("", "", ["aborts", "hangs", "hangs", "last"], 0.3))
    assert [result.status for result in results] == ["fail", "fail", "fail", "skip"]
    assert "no registers left" in results[0].detail
    assert "did not finish" in results[1].detail


@pytest.mark.slow
def test_a_missing_gpu_is_not_replaced_by_the_cpu(cli):
    if any(candidate.device.kind == "GPU" for candidate in choice.candidates()):
        pytest.skip("there is a GPU")
    assert "there is no device 'GPU'" in cli("selftest --device GPU", status=1)
