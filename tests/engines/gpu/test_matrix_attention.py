"""Attention on matrix units, by their twins on a simulated GPU."""

import dataclasses

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler import fast_paths as paths
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines.opencl import trials
from tests.engines.attention_models import Case, random_case
from tests.engines.gpu import checks
from tests.engines.gpu.problems import pick, with_fast_paths
from tests.support import assert_close, ints, parse, random

UNITS = {paths.NVIDIA_FLOAT16: 4e-3, paths.NVIDIA_TF32: 4e-3, paths.NVIDIA_FLOAT32: 1e-5}
every_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)


def attend(unit, case, feed_sets, cores=4):
    """The results are checked. Returns the schedules."""
    precision = "tf32" if unit == paths.NVIDIA_TF32 else None
    with checks.scheduled_for(with_fast_paths(gpu_target(cores), unit)) as modules:
        rep = backend.prepare(case.model(), precision=precision)
        for sized, feeds in feed_sets:
            assert_close(rep.run(feeds)[0], sized.truth(feeds), UNITS[unit])
    return checks.schedules_in(modules)


def check_random_case(unit, seed):
    rng = np.random.default_rng(seed)
    keys = pick(rng, 16, 33, 70)
    case = dataclasses.replace(
        random_case(rng),
        rows=min(keys, pick(rng, 9, 16, 37)),
        keys=keys,
        groups=1,
        channels=pick(rng, 3, 8, 16, 20, 32),
        columns=pick(rng, 5, 6, 16, 24),
        dtype=unit.operand.type,
    )
    with checks.random_choices(rng, 1 + 2 * (seed % 2), keep="is_used"):
        return attend(unit, case, [(case, case.feeds())], pick(rng, 1, 80))


@every_unit
@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n > 0)) for n in range(30)]
)
def test_random_spellings(oclgrind_unoptimised, unit, seed):
    assert "matrices_attention" in oclgrind_unoptimised.run(check_random_case, unit, seed)


def test_sizes_may_change_and_keys_may_be_shared_out(oclgrind):
    case = Case("operator", "padding", groups=1, dtype=np.float16, is_open=True)
    sized = [dataclasses.replace(case, rows=r, keys=k) for r, k in ((16, 20), (17, 35), (3, 66))]
    used = oclgrind.run(attend, paths.NVIDIA_FLOAT16, case, [(c, c.feeds()) for c in sized])
    assert used[-1] == "matrices_attention"

    case = Case(groups=1, rows=9, keys=530, dtype=np.float16)
    used = oclgrind.run(attend, paths.NVIDIA_FLOAT16, case, [(case, case.feeds())])
    assert used == ["matrices_attention", "attention_parts"]


def test_an_infinite_value_in_the_last_key_stays_infinite(oclgrind):
    case = Case(groups=1, rows=9, keys=11, dtype=np.float16)
    feeds = case.feeds()
    feeds["v"][0, -1, 0, 3] = np.inf
    assert oclgrind.run(attend, paths.NVIDIA_FLOAT16, case, [(case, feeds)]) == [
        "matrices_attention"
    ]


@every_unit
def test_a_units_trial_has_an_attention(unit):
    target = with_fast_paths(gpu_target(), unit)
    options = dataclasses.replace(target.options, tf32=unit == paths.NVIDIA_TF32)
    program, _ = trials.sample(unit, is_timed=False)
    module = checks.module_for(program, dataclasses.replace(target, options=options))
    assert "matrices_attention" in checks.schedules_in([module])


def in_float16(model, feeds):
    target = with_fast_paths(gpu_target(4), paths.NVIDIA_FLOAT16)
    (module,) = checks.check_model(model, [feeds], target, 5e-3, precision="float16")
    return [(each.schedule, "copy_nvidia" in module.kernels[each.name]) for each in module.launches]


def test_float16_precision_lets_attention_copy_its_keys_and_values(oclgrind):
    weights, text = {"heads": ints(0, 0, 2, 16)}, ""
    for n, x in enumerate("qkv"):
        weights[f"w{x}"] = random(32, 32, seed=n) / 6
        text += f"{x}0 = MatMul(r, w{x}) {x}1 = Reshape({x}0, heads) "
        text += f"{x} = Transpose<perm = [0, 2, 1, 3]>({x}1) "
    text = f"g (float[1, 20, 32] x) => (y) {{ r = Softmax(x) {text} y = Attention(q, k, v) }}"
    launches = oclgrind.run(in_float16, parse(text, 23, **weights), {"x": random(1, 20, 32)})
    assert launches[1:] == [("matrices", True), ("matrices_attention", True)]
