"""Layers that are alike are scheduled once, and each still gets its own buffers and weights."""

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler import schedules
from onnx_plaidml.compiler.schedules.cpu import serial
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from tests.engines.gpu import checks
from tests.support import assert_close, parse, random


@pytest.fixture(params=["cpu", "gpu"])
def check(request, monkeypatch):
    """Runs a model, and gives its module and how many problems were scheduled."""
    request.getfixturevalue("native" if request.param == "cpu" else "opencl")
    setting = (cpu_target(8, 2), "native") if request.param == "cpu" else (gpu_target(), "opencl")
    scheduled, kernels_for = [], schedules.kernels_for
    monkeypatch.setattr(serial, "gather_small", lambda steps, *_: steps)
    monkeypatch.setattr(
        schedules, "kernels_for", lambda *call: scheduled.append(call) or kernels_for(*call)
    )

    def run(model, feeds):
        expected = backend.run_model(model, feeds, "numpy")
        with checks.scheduled_for(*setting) as modules:
            assert_close(backend.prepare(model).run(feeds), expected, 1e-4)
        return modules[-1], len(scheduled)

    return run


def test_layers_are_scheduled_once_and_keep_their_weights_and_names(check):
    layers = range(20)
    body = " ".join(
        f"[l{n}] c{n} = Conv<pads=[1,1,1,1]>(x{n}, w{n}, b{n})  x{n + 1} = Tanh(c{n})"
        for n in layers
    )
    weights = {f"w{n}": random(16, 16, 3, 3, seed=n) / 12 for n in layers}
    weights |= {f"b{n}": random(16, seed=n) for n in layers}
    model = parse(f"g (float[1,16,12,12] x0) => (x20) {{ {body} }}", **weights)
    module, scheduled = check(model, [random(1, 16, 12, 12)])
    assert scheduled < len(layers) / 2
    names = {origin.name for launch in module.launches for origin in launch.origins}
    assert names >= {f"l{n}" for n in layers}


def test_a_schedule_that_relies_on_finite_weights_is_not_repeated_for_others(check):
    spoilt = random(16, 1, 3, 3, seed=1)
    spoilt[3, 0, 0, 0] = np.inf
    text = """g (float[1,16,9,9] x) => (a, b, c) {
        a = Conv<pads=[1,1,1,1], group=16>(x, u)
        b = Conv<pads=[1,1,1,1], group=16>(x, v)
        c = Conv<pads=[1,1,1,1], group=16>(x, w) }"""
    model = parse(text, u=random(16, 1, 3, 3), v=spoilt, w=random(16, 1, 3, 3, seed=2))
    check(model, [abs(random(1, 16, 9, 9)) + 1])


def test_lookups_and_shared_operands_are_told_apart(check):
    text = """g (float[50,8] p, float[50,8] q, int64[30] i, int64[30] j) => (a, b, c, d, e) {
        a = Gather(p, i)  b = Gather(q, i)  c = Gather(q, j)  d = Mul(p, p)  e = Mul(p, q) }"""
    indexes = [random(30, dtype=np.int64, seed=seed) for seed in (0, 1)]
    check(parse(text), [random(50, 8), random(50, 8, seed=1), *indexes])
