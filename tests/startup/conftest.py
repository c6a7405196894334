import logging

import pytest

from onnx_plaidml import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, in which plans are stored."""
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ONNX_PLAIDML_STORED_PLANS")
    return cache.root()


@pytest.fixture
def told(caplog):
    """A function that gives the lines logged about compilations since it was last called."""
    caplog.set_level(logging.INFO, "onnx_plaidml.plan")

    def lines():
        messages = [r.getMessage() for r in caplog.records if ".plan." in r.name]
        caplog.clear()
        return messages

    return lines
