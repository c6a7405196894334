"""Finding PlaidML and its devices."""

import json
import os
import site
import sys
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner

from onnx_plaidml import DeviceNotFoundError, FallbackWarning, backend, cli
from onnx_plaidml.engines import native, opencl, plaidml
from onnx_plaidml.engines.plaidml import installation
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.engines.protocol import Device, Unavailable
from tests.support import assert_close, parse, random

MODEL = parse("g (float[3] x) => (float[3] y) { y = Mul (x, w) }", w=random(3, seed=1))
X = random(3)


def assert_works(rep):
    assert_close(rep.run(X), [X * random(3, seed=1)])


@pytest.fixture
def no_kernels(monkeypatch):
    missing = Unavailable(Device("opencl", "opencl", "", "OpenCL"), "no driver is installed")
    for engine in (native, opencl):
        monkeypatch.setattr(engine, "candidates", lambda: [missing])
    monkeypatch.delenv("ONNX_PLAIDML_DEVICE", raising=False)


@pytest.fixture
def no_wheel(monkeypatch):
    WORKER.stop()
    plaidml._listing.cache_clear()
    monkeypatch.setitem(sys.modules, "plaidml", None)
    monkeypatch.setattr(installation.platform, "machine", lambda: "aarch64")


def test_plaidml_is_told_where_its_files_are(llvm_cpu, monkeypatch):
    monkeypatch.setenv("PLAIDML_DEFAULT_CONFIG", "mine.json")
    environment = installation.environment()
    assert environment["PLAIDML_DEFAULT_CONFIG"] == "mine.json"
    for name in ("PLAIDML_NATIVE_PATH", "PLAIDML_EXPERIMENTAL_CONFIG"):
        assert Path(environment[name]).is_file()


def test_no_setup_is_needed_and_no_settings_are_written(new_worker, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PLAIDML_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert_works(backend.prepare(MODEL, "CPU", engine="plaidml"))
    assert not list(tmp_path.glob(".plaidml*"))


@pytest.mark.parametrize("how", ["nothing", "variable", "file"])
def test_the_device_chosen_for_plaidml_is_the_default(
    oclgrind_environment, new_worker, monkeypatch, tmp_path, how
):
    settings = {"PLAIDML_DEVICE_IDS": [CPU_ID], "PLAIDML_EXPERIMENTAL": False}
    (tmp_path / "settings").write_text(json.dumps(settings if how == "file" else {}))
    variables = {**oclgrind_environment, "PLAIDML_SETTINGS": str(tmp_path / "settings")}
    variables["PLAIDML_DEVICE_IDS"] = CPU_ID
    environment = installation.environment() | variables
    if how != "variable":
        del environment["PLAIDML_DEVICE_IDS"]
    monkeypatch.setattr(installation, "environment", lambda: environment)
    kinds = [candidate.device.kind for candidate in plaidml.candidates()]
    assert kinds == (["GPU", "CPU"] if how == "nothing" else ["CPU", "GPU"])


def test_a_chosen_device_that_is_missing_is_a_warning(new_worker, monkeypatch):
    monkeypatch.setenv("PLAIDML_DEVICE_IDS", "metal_gone.0")
    with pytest.warns(FallbackWarning, match=r"metal_gone\.0"):
        assert_works(backend.prepare(MODEL, engine="plaidml"))


def test_ids_are_strict_and_name_the_engine(llvm_cpu):
    with warnings.catch_warnings(action="error"):
        assert backend.prepare(MODEL, CPU_ID).engine == "plaidml"
    assert backend.supports_device(CPU_ID)
    assert not backend.supports_device("opencl_absent_card.0")
    with pytest.raises(DeviceNotFoundError, match=r"metal_absent\.0(?s:.*)llvm_cpu\.0"):
        backend.prepare(MODEL, "metal_absent.0")


def test_the_devices_command_lists_plaidml(llvm_cpu):
    usable = CliRunner().invoke(cli.main, ["devices"]).output.partition("Skipped:")[0]
    assert CPU_ID in usable


def test_without_our_own_kernels_the_default_is_plaidml(llvm_cpu, no_kernels):
    with pytest.warns(FallbackWarning, match="pocl-opencl-icd"):
        rep = backend.prepare(MODEL)
    assert rep.engine == "plaidml"
    assert_works(rep)


def test_without_plaidml_too_the_default_is_numpy(no_kernels, no_wheel):
    with pytest.warns(FallbackWarning, match="pocl-opencl-icd"):
        rep = backend.prepare(MODEL)
    assert rep.engine == "numpy"
    assert_works(rep)


def test_without_a_wheel_asking_for_plaidml_says_why(no_wheel, tmp_path):
    for options in ({"engine": "plaidml"}, {"device": CPU_ID}):
        with pytest.raises(DeviceNotFoundError, match=r"only for x86-64.*aarch64"):
            backend.prepare(MODEL, **options)
    rep = backend.prepare(MODEL, engine="numpy")
    assert "function" in rep.tile()
    with pytest.raises(DeviceNotFoundError, match="only for x86-64"):
        rep.save(tmp_path / "model.tile")
    assert not list(tmp_path.iterdir())
