from types import SimpleNamespace

import pytest


@pytest.mark.parametrize(
    ("platform", "kind", "version", "has_the_pass"),
    [
        ("Intel(R) OpenCL", "CPU", "2026.22.11.0.18_160000.xmain-hotfix", True),
        ("Intel(R) OpenCL", "CPU", "2026.21.7.0.24_160000", False),
        ("Intel(R) OpenCL", "CPU", "2024.18.12.0.05_160000", False),
        ("Intel(R) OpenCL", "GPU", "3000.1", False),
        ("AMD Accelerated Parallel Processing", "CPU", "3581.0 (HSA1.1,LC)", False),
    ],
)
def test_only_a_runtime_that_knows_the_option_gets_it(platform, kind, version, has_the_pass):
    cl = pytest.importorskip("pyopencl")
    from onnx_plaidml.engines.opencl import intel_cpu

    device = SimpleNamespace(
        platform=SimpleNamespace(name=platform),
        type=getattr(cl.device_type, kind),
        driver_version=version,
    )
    assert bool(intel_cpu.variables(device)) == has_the_pass
