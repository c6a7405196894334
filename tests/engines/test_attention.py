"""Attention is one kernel, however it is spelt, and gives what the separate steps give."""

import contextlib
import dataclasses

import numpy as np
import onnx
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import cpu_target, gpu_target, modest
from onnx_plaidml.engines import choice
from tests.engines.attention_models import SPELLINGS, Case, random_case
from tests.engines.gpu import checks
from tests.support import assert_close, ints, oracle, parse, random


@pytest.fixture(params=["cpu", "gpu"])
def modules(request, require_engine):
    """Runs a test with each set of schedules, and collects what is generated."""
    if request.param == "cpu":
        context = checks.running_on(choice.open_engine(None, require_engine("native")))
    else:
        context = checks.scheduled_for(gpu_target(), require_engine("opencl"))
    with context as collected:
        yield collected


def check(case, feeds=None, rep=None):
    feeds = feeds or case.feeds()
    (got,) = (rep or backend.prepare(case.model())).run(feeds)
    assert_close(got, case.truth(feeds), 4e-3 if case.dtype == np.float16 else 1e-5)
    return got


def seeds(quick, slow):
    return [pytest.param(n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(slow)]


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_random_spellings_on_random_processors(native, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng, 300 if seed % 4 else 1200)
    target = cpu_target(int(rng.choice([4, 8, 16])), int(rng.choice([1, 4, 32])))
    wandering = checks.random_choices(rng, 3) if seed % 3 == 2 else contextlib.nullcontext()
    with checks.scheduled_for(target, "native") as modules, wandering:
        check(case)
    used = checks.schedules_in(modules)
    assert used.count("attention") == 1
    assert len(used) <= 2 + (case.mask == "padding")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_expected_values_are_onnxruntimes(spelling):
    case = Case(spelling, "window", members=3, rows=11)
    assert_close(oracle(case.model(), case.feeds())[0], case.truth(case.feeds()))


@pytest.mark.parametrize(
    "spelling, clears_nan, wanted",
    [("matmul", False, np.nan), ("matmul", True, 0), ("operator", False, 0)],
)
def test_a_row_that_sees_no_key_keeps_its_spellings_answer(modules, spelling, clears_nan, wanted):
    case = Case(spelling, "padding", None, batch=2, clears_nan=clears_nan)
    feeds = case.feeds()
    feeds["seen"][1] = False
    np.testing.assert_array_equal(check(case, feeds)[1], np.float32(wanted))
    assert "attention" in checks.schedules_in(modules)


def test_a_finite_mask_hides_a_block_only_while_its_products_are_small(modules):
    case = Case(mask="causal", hiding=-10000.0, groups=1, rows=400, keys=400)
    feeds, rep = case.feeds(), backend.prepare(case.model())
    check(case, feeds, rep)
    feeds["q"][0, 3], feeds["k"][0, 390] = 1, 1e4
    for row in set(range(400)) - {3}:
        feeds["q"][0, row] = -np.abs(feeds["q"][0, row])
    np.testing.assert_allclose(check(case, feeds, rep)[0, 3], feeds["v"][0, 390], rtol=1e-6)

    feeds = case.feeds()
    feeds["v"][0, 390, 0, 5] = np.nan  # 0 times NaN, as in a product
    assert np.isnan(check(case, feeds, rep)[..., 5]).all()


def test_one_token_against_a_growing_cache_is_shared_out(modules):
    case = Case("operator", members=3, rows=1, keys=600, is_open=True)
    rep = backend.prepare(case.model(), dimensions={"B": case.batch, "S": 1})
    for keys in 600, 601, 602:
        check(dataclasses.replace(case, keys=keys), rep=rep)
    count = len(modules)
    for keys in 1500, 257, 256, 7:
        check(dataclasses.replace(case, keys=keys), rep=rep)
    assert len(modules) == count
    assert checks.schedules_in(modules[-1:]) == ["attention", "attention_parts"]


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_few_rows_of_whole_vectors_on_any_processor(native, seed):
    rng = np.random.default_rng(seed)
    members, rows = [(1, 1), (3, 1), (2, 4), (7, 1)][rng.integers(4)]
    keys, channels, columns = map(int, map(rng.choice, ([5, 64, 333], [16, 80], [16, 64, 256])))
    sizes = {"members": members, "rows": rows, "keys": keys, "channels": channels}
    case = dataclasses.replace(random_case(rng), columns=columns, is_open=False, **sizes)
    with checks.scheduled_for(cpu_target(int(rng.choice([4, 8, 16])), 2), native) as modules:
        check(case)
    assert checks.schedules_in(modules).count("attention") == 1


def test_no_keys_give_zeros(modules):
    case = Case(is_open=True)
    rep = backend.prepare(case.model())
    for keys in 20, 21, 0:
        feeds = dataclasses.replace(case, keys=keys).feeds()
        (got,) = rep.run(feeds)
    np.testing.assert_array_equal(got, np.zeros((1, 20, 2, 16), np.float32))


def test_wide_heads_fit_a_small_device(opencl):
    with checks.scheduled_for(modest(gpu_target())) as modules:
        check(Case(mask="causal", groups=1, channels=512, columns=1000, rows=40, keys=70))
    assert checks.schedules_in(modules) == ["attention"]


def test_weights_that_are_returned_too_are_stored(modules):
    case = Case()
    model = case.model()
    model.graph.output.append(onnx.ValueInfoProto(name="e"))
    assert_close(backend.prepare(model).run(case.feeds()), oracle(model, case.feeds()))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_along_another_axis_is_no_attention(modules, axis):
    model = parse(f"""g (float[30, 30, 30] q, float[30, 30, 30] k) => (float[?, ?, ?] y) {{
        s = MatMul(q, k) w = Softmax<axis = {axis}>(s) y = MatMul(w, k) }}""")
    feeds = {"q": random(30, 30, 30), "k": random(30, 30, 30, seed=1)}
    assert_close(backend.prepare(model).run(feeds), oracle(model, feeds))


@pytest.mark.parametrize("biased", ["qkv", "qv"])
def test_the_three_projections_share_a_launch(modules, biased):
    weights, text = {"heads": ints(0, 0, 4, 32)}, ""
    for n, x in enumerate("qkv"):
        weights |= {f"w{x}": random(128, 128, seed=n) / 12, f"b{x}": random(128, seed=n + 3)}
        bias = f"Add({x}0, b{x})" if x in biased else f"Identity({x}0)"
        text += f"{x}0 = MatMul(x, w{x}) {x}1 = {bias} {x}2 = Reshape({x}1, heads) "
        text += f"{x} = Transpose<perm = [0, 2, 1, 3]>({x}2) "
    text += "y = Attention(q, k, v)"
    model = parse(f"g (float[B, S, 128] x) => (float[?, ?, ?, ?] y) {{ {text} }}", 23, **weights)
    rep = backend.prepare(model)
    for shape in (2, 50), (3, 41):
        feeds = {"x": random(*shape, 128)}
        assert_close(rep.run(feeds), oracle(model, feeds))
    assert checks.schedules_in(modules[-1:]) == ["product", "attention"]
