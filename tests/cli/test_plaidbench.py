"""plaidbench's own command, with our frontend where an installation would put it."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from onnx_plaidml import backend, zoo
from onnx_plaidml.engines.plaidml import installation
from tests.support import assert_close, parse, random

pytest.importorskip("plaidbench.core")
POINTER = Path(__file__).parents[2] / "benchmarks" / "plaidbench" / "frontend_onnx.py"


@pytest.fixture
def plaidbench(monkeypatch, tmp_path):
    # plaidbench imports plaidml, which sets these if they are unset. It loads no library.
    for name, value in installation.environment().items():
        if name.startswith("PLAIDML_"):
            monkeypatch.setenv(name, value)
    from plaidbench import cli

    def refuse(*arguments):
        raise AssertionError("the benchmark reached for the network")

    monkeypatch.setitem(cli._FRONTENDS, "onnx", str(POINTER))
    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))
    start = ["--results", str(tmp_path / "results"), "--no-warmup"]
    return lambda *arguments: CliRunner().invoke(cli.plaidbench, [*start, *arguments])


def store(folder):
    (folder / "test_data_set_0").mkdir(parents=True)
    text = "g (float[N, 4] x) => (float[N, 3] y) { y = MatMul (x, w) }"
    onnx.save(parse(text, w=random(4, 3)), folder / "model.onnx")
    tensor = onnx.numpy_helper.from_array(random(1, 4))
    onnx.save_tensor(tensor, folder / "test_data_set_0" / "input_0.pb")


def test_a_blanket_run_uses_stored_models_and_writes_its_report(plaidbench, tmp_path):
    for name in zoo.NAMES:
        store(tmp_path / name)
    result = plaidbench("--blanket-run", "onnx", "--engine", "numpy")
    assert result.output.count("Correctness: PASS") == 9
    report = json.loads((tmp_path / "results" / "onnx_plaidml-onnx-report.json").read_text())
    assert all(report[f"onnx_plaidml:{name}:1"]["results"]["correct"] for name in zoo.NAMES)


def test_stored_inputs_are_repeated_for_a_batch(plaidbench, tmp_path):
    store(tmp_path / "mine")
    result = plaidbench("-n", "4", "--batch-size", "2", "onnx", "--engine", "numpy", "mine")
    assert "Correctness: PASS" in result.output
    expected = random(1, 4).repeat(2, 0) @ random(4, 3)
    assert_close(np.load(tmp_path / "results" / "result.npy"), expected)


def test_a_built_in_network_passes_and_a_wrong_result_fails(plaidbench, monkeypatch):
    arguments = "-n", "1", "onnx", "--engine", "numpy", "squeezenet"
    assert "Correctness: PASS" in plaidbench(*arguments).output
    run = backend.PlaidMLBackendRep.run

    def run_upside_down(rep, feeds):
        return run(rep, {name: array[:, :, ::-1] for name, array in feeds.items()})

    monkeypatch.setattr(backend.PlaidMLBackendRep, "run", run_upside_down)
    assert "Correctness: FAIL" in plaidbench(*arguments).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["absent"], "resnet50"), (["--device", "GPU:99", "resnet50"], "GPU:99")],
)
def test_mistakes_get_one_message(plaidbench, arguments, message):
    result = plaidbench("onnx", *arguments)
    assert isinstance(result.exception, SystemExit) and message in result.output
