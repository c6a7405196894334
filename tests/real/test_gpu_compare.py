"""The GPU benchmark at small sizes, with the CPU in place of the card."""

import importlib
import importlib.util
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import parse, random

pytestmark = pytest.mark.slow

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
OURS = "onnx-plaidml"


@pytest.fixture
def compare(opencl, tmp_path):
    """Runs the command as if some packages were not installed. Returns its output and report."""
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("the benchmark needs torch and torchvision")

    def run(*arguments, lacking=("onnxscript", "onnxruntime"), status=0):
        hiding = f"import sys; sys.modules.update(dict.fromkeys({lacking!r}))"
        (tmp_path / "sitecustomize.py").write_text(hiding)
        paths = os.pathsep.join([str(tmp_path), *sys.path])
        variables = os.environ | {"PYTHONPATH": paths, "ONNX_PLAIDML_SCHEDULES": "gpu"}
        command = [sys.executable, BENCHMARKS / "gpu_compare.py", "--small", "--seconds=0.01"]
        command += "--device=CPU", "--plaidml-device=CPU", "--torch-device=cpu", *arguments
        done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout, json.loads((tmp_path / "gpu_comparison.json").read_text())

    return run


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def assert_measured(report, columns):
    for name, row in report["results"].items():
        assert list(row) == columns
        for column, figures in row.items():
            assert figures.get("is_right") and figures["kernel_seconds"] > 0, (name, column)
        assert row[OURS]["launches"] and not row[OURS]["host_operators"], name


def test_all_the_networks_are_right(compare, native):
    """On the native engine, which compiles them many times sooner."""
    _, report = compare("models", "--device=native.0", "--skip=plaidml", "--skip=float16")
    assert_measured(report, [OURS, "PyTorch"])
    assert len(report["results"]) == 13


@pytest.mark.parametrize("model", ["resnet18@16x3x224x224", "bert@16x384"])
def test_float16_and_float32_with_the_gpu_schedules(compare, model):
    _, report = compare(model, "--skip=plaidml")
    assert_measured(report, [OURS, "float16", "PyTorch", "PyTorch float16"])
    row = report["results"][model]
    assert row["float16"]["error"] > row[OURS]["error"]
    assert row["PyTorch float16"]["error"] > row["PyTorch"]["error"]
    assert len(report["means"]["models"]) == 6


def test_operators_and_their_mean(compare):
    output, report = compare("operators", "--jobs=2")
    assert_measured(report, [OURS, "PyTorch"])
    ratios = [
        row[OURS]["seconds"] / row["PyTorch"]["seconds"] for row in report["results"].values()
    ]
    mean = report["means"]["operators"][0]
    assert mean["cases"] == len(ratios) == 19
    assert mean["ratio"] == pytest.approx(math.prod(ratios) ** (1 / 19))
    assert f"{mean['ratio']:.2f}x" in output


def test_tf32_is_compared_with_tf32(compare):
    _, report = compare("bert", "--tf32", "--skip=plaidml", "--skip=float16")
    assert_measured(report, [OURS, "tf32", "PyTorch", "PyTorch tf32"])
    assert ("tf32", "PyTorch tf32") in {(m["ours"], m["rival"]) for m in report["means"]["models"]}


@pytest.mark.parametrize("lacking", [(), ("onnxruntime", "onnx2torch")])
def test_a_file_with_tuning_and_the_other_runtimes(compare, require_engine, tmp_path, lacking):
    require_engine("plaidml")
    if not lacking:
        pytest.importorskip("onnxruntime")
    model = parse("g (float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=random(8, 8))
    onnx.save(model, tmp_path / "product.onnx")
    output, report = compare("product.onnx@4x8", "--tune=1", "--skip=float16", lacking=lacking)
    row = report["results"]["product@4x8"]
    for column in [OURS, "tuned", "plaidml"] + ["onnxruntime"] * (not lacking):
        assert row[column]["is_right"]
    assert ("onnxruntime" in report["checked_against"]["product@4x8"]) == (not lacking)
    assert not lacking or "onnx2torch" in output


def test_a_case_that_fails_is_reported_and_the_rest_go_on(compare):
    output, report = compare("no_such_network", "relu_16", status=1)
    assert "neither a file nor a known network" in output
    assert "skipped" in report["results"]["no_such_network"][OURS]
    assert report["results"]["relu_16"][OURS]["is_right"]


def test_a_wrong_result_has_no_time_and_is_in_no_mean(load):
    verdict, report = load("gpu_runners").verdict, load("gpu_report")
    x, places = random(100), np.arange(10_000)
    assert verdict([x * 1.0001, places], [x, places], "float32")["is_right"]
    assert verdict([x * 1.005], [x], "float16")["is_right"]
    for wrong in ([x * 1.005, places], [x * np.nan, places], [x[1:], places], [x, places | 1]):
        figures = verdict(wrong, [x, places], "float32") | {"seconds": 1}
        row = {OURS: figures, "PyTorch": {"is_right": True, "seconds": 1}}
        assert report.line("case", row, "seconds").split() == ["case", "wrong", "1000.000"]
        assert "wrong" in report.notes({"case": row})[0]
        assert not report.means({"case": row})


def test_a_worker_outlives_a_crash_and_a_hang(load):
    workers = load("gpu_worker")
    worker = workers.Worker()
    with pytest.raises(workers.Failure, match="crashed"):
        worker.call(60, "os:_exit", 1)
    with pytest.raises(workers.Failure, match="took over"):
        worker.call(0.1, "time:sleep", 600)
    assert worker.call(60, "math:sqrt", 4) == 2
    worker.close()
