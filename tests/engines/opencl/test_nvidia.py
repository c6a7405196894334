"""NVIDIA's driver without an `.icd` file. Oclgrind's library stands in for it."""

import os
import re

import pytest

from onnx_plaidml import FallbackWarning, backend
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.opencl import loader, nvidia
from tests.engines.gpu.simulator import find_driver
from tests.faults.child import call, linux_only

pytestmark = [linux_only, pytest.mark.usefixtures("opencl")]

CARD = "cl:oclgrind-simulator.0"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Returns the ids of the devices that there are without the stand-in."""
    if find_driver() is None or nvidia._is_installed() or nvidia._chosen_by():
        pytest.skip("needs Oclgrind, no NVIDIA driver, and no choice of drivers")
    (tmp_path / nvidia.LIBRARY).symlink_to(find_driver())
    others = listed()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    return others


def listed():
    return sorted(candidate.device.id for candidate in choice.candidates("opencl"))


def find_the_card(others, reads_only_folders):
    if reads_only_folders:
        contents = loader.file().read_bytes()
        nvidia._loader_contents = lambda: contents.replace(b"OCL_ICD_FILENAMES", b"")
    assert listed() == sorted([CARD, *others])
    assert not [name for name in os.environ if name.startswith("OCL_ICD")]


@pytest.mark.parametrize("reads_only_folders", [False, True])
def test_it_is_found_beside_the_other_drivers(container, reads_only_folders):
    call(find_the_card, container, reads_only_folders)


def probe_the_card():
    assert choice.open_engine("GPU:0", None).device.id == CARD


@pytest.mark.slow
def test_the_probing_process_finds_it_too(container, tmp_path):
    call(probe_the_card, ONNX_PLAIDML_CACHE_DIR=tmp_path / "cache")


def print_the_warning(starts_pyopencl=False):
    if starts_pyopencl:
        import pyopencl

        pyopencl.get_platforms()
    assert not backend.supports_device("GPU") and CARD not in listed()
    with pytest.warns(FallbackWarning) as caught:
        choice.open_engine("GPU", None)
    print(caught[0].message)


def print_the_devices():
    print(*listed())


@pytest.mark.parametrize(
    "cause",
    ["pyopencl had started", pytest.param("OCL_ICD_VENDORS is set", marks=pytest.mark.slow)],
)
def test_otherwise_the_warning_gives_a_setting_that_works(container, tmp_path, cause):
    chosen = {"OCL_ICD_VENDORS": tmp_path} if "VENDORS" in cause else {}
    warning = call(print_the_warning, not chosen, **chosen)
    assert cause in warning
    name, value = re.search(r"Set (\w+)=(\S+)", warning).groups()
    devices = call(print_the_devices, **chosen | {name: value}).split()
    assert CARD in devices and "cl:nvidia" not in devices


@pytest.mark.slow
def test_a_library_that_does_not_load_is_reported(container, tmp_path):
    (tmp_path / nvidia.LIBRARY).unlink()
    (tmp_path / nvidia.LIBRARY).write_text("damaged")
    assert f"cannot start {nvidia.LIBRARY}" in call(print_the_warning)


@pytest.mark.slow
def test_a_card_that_is_named_twice_is_listed_once(container, tmp_path):
    (tmp_path / "nvidia.icd").write_text(f"{nvidia.LIBRARY}\n")
    devices = call(print_the_devices, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES=nvidia.LIBRARY)
    assert devices.count("oclgrind") == 1
