import os
import subprocess
import sys
import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest

import onnx_plaidml
from onnx_plaidml import backend
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.opencl import drivers
from onnx_plaidml.engines.protocol import Device

SCRIPT = """
import numpy as np
from onnx import helper
from onnx_plaidml import backend
print(backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.float32([3])])[0])
"""


@dataclass
class Listed:
    device: Device
    reason: str | None = None

    def problem(self):
        return self.reason

    def open(self):
        return self


@pytest.fixture
def machine(native, monkeypatch):
    """Replaces the OpenCL devices. An id starts with its kind; one that ends in "!" is broken."""
    monkeypatch.delenv("ONNX_PLAIDML_DEVICE", raising=False)
    monkeypatch.setattr(choice, "_has_seen_gpu", False)

    def install(*ids):
        listed = [
            Listed(
                Device(f"cl:{name}", "opencl", name[:3].upper(), name), "it aborts" * ("!" in name)
            )
            for name in ids
        ]
        monkeypatch.setattr("onnx_plaidml.engines.opencl.candidates", lambda: listed)

    return install


def chosen(device):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return choice.open_engine(device, None).device.id


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (None, "cl:gpu-a"),
        ("GPU", "cl:gpu-a"),
        ("CUDA", "cl:gpu-a"),
        ("gpu:1", "cl:gpu-b"),
        ("CUDA:1", "cl:gpu-b"),
        ("CPU", "native.0"),
        ("CPU:1", "cl:cpu"),
        ("native.0", "native.0"),
        ("cl:gpu-b", "cl:gpu-b"),
        ("numpy", "numpy"),
    ],
)
def test_names_for_devices(machine, device, expected):
    machine("gpu!", "gpu-a", "gpu-b", "cpu")
    assert chosen(device) == expected
    assert backend.supports_device(device)


def test_the_environment_sets_only_the_default(machine, monkeypatch):
    machine("gpu", "cpu")
    monkeypatch.setenv("ONNX_PLAIDML_DEVICE", "CPU")
    assert (chosen(None), chosen("GPU")) == ("native.0", "cl:gpu")


@pytest.mark.parametrize("device", ["GPU", "CUDA"])
@pytest.mark.parametrize(("engine", "expected"), [(None, "native.0"), ("opencl", "cl:cpu")])
def test_without_a_gpu_plain_gpu_warns_once_and_takes_the_cpu(machine, device, engine, expected):
    machine("gpu!", "cpu")
    with pytest.warns(onnx_plaidml.FallbackWarning, match="no usable GPU") as caught:
        assert choice.open_engine(device, engine).device.id == expected
    assert len(caught) == 1


def test_an_opencl_cpu_serves_the_gpu_schedules_and_stands_in_for_llvmlite(machine, monkeypatch):
    machine("cpu")
    assert chosen(None) == "native.0"
    with monkeypatch.context() as patches:
        patches.setenv("ONNX_PLAIDML_SCHEDULES", "gpu")
        assert chosen(None) == chosen("CPU") == "cl:cpu"
    monkeypatch.setattr("onnx_plaidml.engines.native._host", mock.Mock(side_effect=ImportError))
    assert chosen(None) == chosen("CPU") == "cl:cpu"


def test_choosing_the_cpu_starts_no_opencl_driver(native, monkeypatch):
    monkeypatch.setattr("onnx_plaidml.engines.opencl.candidates", None)
    assert chosen("CPU") == "native.0"


@pytest.mark.parametrize("device", ["GPU:1", "cl:gpu!", "cl:other", "TPU"])
def test_numbers_and_ids_are_strict(machine, device):
    machine("gpu!", "gpu", "cpu")
    assert not backend.supports_device(device)
    with pytest.raises(onnx_plaidml.DeviceNotFoundError, match="it aborts"):
        choice.open_engine(device, None)


def test_discrete_before_integrated_before_system_cpu_before_embedded(monkeypatch):
    def listed(name, kind, shares_memory):
        handle = SimpleNamespace(name=name, host_unified_memory=shares_memory)
        return SimpleNamespace(device=Device(name, "opencl", kind, ""), handle=handle)

    monkeypatch.setattr(drivers, "_is_embedded", lambda handle: handle.name == "embedded")
    best_first = [
        listed("discrete", "GPU", False),
        listed("integrated", "GPU", True),
        listed("system", "CPU", True),
        listed("embedded", "CPU", True),
    ]
    shuffled = [best_first[n] for n in (3, 1, 2, 0)]
    assert sorted(shuffled, key=drivers._preference) == best_first


def test_a_driver_that_aborts_is_skipped_with_its_reason(tmp_path):
    usable = [c.device.id for c in choice.candidates("opencl") if not c.problem()]
    if usable != ["cl:embedded.0"]:
        pytest.skip("needs the embedded PoCL, which aborts without a linker, as the only driver")
    environment = os.environ | {"PATH": str(tmp_path)}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    done = python("-c", SCRIPT)
    assert done.stdout.strip() == "[-3.]"
    skipped = python("-m", "onnx_plaidml.cli", "devices").stdout.partition("Skipped")[2]
    assert "cl:embedded.0" in skipped
    assert "`ld`" in skipped
