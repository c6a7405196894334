import json

import onnx
import pytest
from click.testing import CliRunner

from onnx_plaidml.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder, with `model` as m.onnx.

    Returns what it printed, parsed if that is JSON.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONNX_PLAIDML_DEVICE", "numpy")

    def call(line, model=None, status=0):
        if model is not None:
            onnx.save(model, "m.onnx")
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Please report it" not in result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return call
