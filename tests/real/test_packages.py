"""Public packages, unchanged, give onnxruntime's results with us in its place."""

import importlib.util
import pickle
import subprocess
import sys

import numpy as np
import pytest

from tests.real import programs
from tests.support import assert_close

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_package(name, tmp_path):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed")

    def results(*flags):
        subprocess.run(
            [sys.executable, programs.__file__, name, tmp_path / "r", *flags], check=True
        )
        return pickle.loads((tmp_path / "r").read_bytes())

    (real, want), (stand_in, got) = results(), results("--replaced")
    assert (real, stand_in) == ("onnxruntime", "onnx_plaidml")
    assert len(want[0])
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(theirs, np.ndarray):
            assert_close(ours, theirs, 1e-3)
        else:
            assert ours == theirs
