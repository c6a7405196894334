import subprocess
import sys

import pytest

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, sys

def whose():
    assert importlib.util.find_spec("onnxruntime")
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    import onnxruntime.backend
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    return onnxruntime.InferenceSession.__module__.partition(".")[0]

if __name__ == "__main__":
    {before}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(whose(), pool.apply(whose), *sys.argv[1:])
    sys.exit(3)
"""
EXEC = "-m", "onnx_plaidml.cli", "exec"


def printed(folder, *arguments, before="pass"):
    (folder / "program.py").write_text(PROGRAM.format(before=before))
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_exec_replaces_it_for_a_whole_program(tmp_path, target):
    own = ["-m", "--help", "-v"]
    assert printed(tmp_path, *EXEC, *target, *own) == ["onnx_plaidml", "onnx_plaidml", *own]


def test_the_call_replaces_it_even_after_an_import(tmp_path):
    before = "import onnxruntime, onnx_plaidml; onnx_plaidml.replace_onnxruntime()"
    assert printed(tmp_path, "program.py", before=before) == ["onnx_plaidml"] * 2


def test_nothing_is_replaced_unasked(tmp_path):
    before = "import onnx_plaidml.session.replacing"
    assert printed(tmp_path, "program.py", before=before) == ["onnxruntime"] * 2
