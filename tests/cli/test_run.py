import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

from onnx_plaidml.cli import main
from tests.cli.models import of_ml
from tests.support import assert_close, parse, random

A, B = random(2, 3), random(2, 3, seed=1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[n, 3] a, float[n, 3] b) => (y) { y = Sub(a, b) }"), "model.onnx")
    np.save("a.npy", A)
    np.save("b=1.npy", B)
    np.savez("both.npz", a=A, b=B)
    onnx.save_tensor(numpy_helper.from_array(B, "b"), "b.pb")


def run(*arguments):
    return CliRunner().invoke(main, ["run", *arguments, "--engine", "numpy"])


@pytest.mark.parametrize(
    "inputs",
    [["a=a.npy", "b=b=1.npy"], ["both.npz"], ["a=both.npz", "b.pb"], ["b=b.pb", "a=a.npy"]],
)
def test_inputs_come_from_files_and_outputs_go_to_a_folder(inputs):
    result = run("model.onnx", *(f"-i{argument}" for argument in inputs), "-o", "new/folder")
    assert result.exit_code == 0, result.output
    assert "y: float32 [2, 3]" in result.output
    assert_close(np.load("new/folder/y.npy"), A - B)


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [([], [1, 3]), (["-i", "a=a.npy"], [2, 3]), (["--shape", "b=5,3"], [5, 3])],
)
def test_random_inputs_agree_on_named_dimensions(arguments, shape):
    assert f"y: float32 {shape}" in run("model.onnx", "--random", *arguments).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx", "--random"], "cannot read 'absent.onnx'"),
        (["a.npy", "--random"], "not an ONNX model"),
        (["model.onnx"], "input 'a' is missing; use -i"),
        (["model.onnx", "-i", "a.npy"], "say which input"),
        (["model.onnx", "-i", "a=absent.npy"], "cannot read 'absent.npy'"),
        (["model.onnx", "-i", "a=model.onnx"], "not a .npy, .npz or .pb file"),
        (["model.onnx", "-i", "c=a.npy", "--random"], "no input 'c'"),
        (["model.onnx", "-i", "both.npz", "-i", "b.pb"], "'b' is given twice"),
        (["model.onnx", "--random", "--device", "GPU:7"], "no device 'GPU:7'"),
    ],
)
def test_errors_are_one_message(arguments, message):
    result = run(*arguments)
    assert isinstance(result.exception, SystemExit)
    assert result.exit_code == 1
    assert message in result.output


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_only(opencl):
    command = [sys.executable, "-m", "onnx_plaidml.cli", "run", "model.onnx", "--random"]
    assert "Compiling" not in subprocess.run(command, capture_output=True, text=True).stderr
    reader, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True)
    assert b"Compiling kernels" in os.read(reader, 65536)
    os.close(reader)
    os.close(terminal)


def test_devices_lists_the_interpreter_last():
    usable = CliRunner().invoke(main, ["devices"]).output.partition("Skipped")[0]
    assert usable.splitlines()[-1].split()[:2] == ["numpy", "CPU"]


def test_maps_are_written_as_keys_and_values():
    text = """g (float[2, 3] a) => (seq(map(string, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog", "eel"]>(a) }"""
    onnx.save(of_ml(text), "maps.onnx")
    result = run("maps.onnx", "-i", "a.npy", "-o", "out")
    assert result.exit_code == 0, result.output
    with np.load("out/y.npz") as stored:
        assert stored["keys"].tolist() == ["cat", "dog", "eel"]
        assert stored["values"].tolist() == A.tolist()
