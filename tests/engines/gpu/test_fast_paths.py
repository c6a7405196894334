"""Matrix units and sub-groups: their twins on a simulated GPU, and the layouts that they assume."""

import dataclasses
import itertools
from unittest import mock

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler import fast_paths as paths
from onnx_plaidml.compiler.target import gpu_target
from tests.engines.gpu import checks, problems
from tests.engines.gpu.problems import pick, random_target, with_fast_paths
from tests.support import assert_close, node_model, parse, random

UNITS = [
    paths.NVIDIA_FLOAT16,
    paths.NVIDIA_INT8,
    paths.NVIDIA_TF32,
    paths.NVIDIA_FLOAT32,
    paths.AMD_FLOAT16,
]
every_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)


def seeds(quick, slow):
    return [pytest.param(n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(slow)]


def test_nvidias_layouts_are_those_of_its_manual():
    """In its words, for mma.m16n8k16, where each register holds two terms."""
    unit = paths.NVIDIA_FLOAT16
    for lane in range(32):
        group, member = lane >> 2, lane % 4
        for i in range(8):
            row = group if i < 2 or 4 <= i < 6 else group + 8
            column = member * 2 + (i & 1) + (8 if i >= 4 else 0)
            assert unit.left.cell(lane, i // 2) == (row, column // 2)
        for i in range(4):
            row = member * 2 + (i & 1) + (8 if i >= 2 else 0)
            assert unit.right.cell(lane, i // 2) == (group, row // 2)
            assert unit.sums.cell(lane, i) == (group + (8 if i >= 2 else 0), member * 2 + (i & 1))


def test_amds_layouts_are_those_of_its_manual():
    unit = paths.AMD_FLOAT16
    for lane, register in itertools.product(range(32), range(8)):
        assert unit.left.cell(lane, register) == (lane % 16, register)
        assert unit.right.cell(lane, register) == (lane % 16, register)
        assert unit.sums.cell(lane, register) == (2 * register + lane // 16, lane % 16)


def product_for(rng, dtype):
    m, n, k = pick(rng, 5, 16, 37), pick(rng, 8, 21, 40), pick(rng, 64, 67, 96, 200)
    if dtype == np.int8:
        a, b = (rng.integers(-128, 128, shape).astype(dtype) for shape in ((m, k), (k, n)))
        return node_model("MatMulInteger", [a, b], 17, constants=pick(rng, (), (1,)))
    if pick(rng, 0, 0, 1):
        inputs = [random(2, m, k, dtype=dtype), random(2, k, n, dtype=dtype)]
        return node_model("MatMul", inputs, 17, constants=pick(rng, (), (0,), (1,)))
    flips = {"transA": pick(rng, 0, 0, 1), "transB": pick(rng, 0, 1)}
    shapes = (m, k)[:: 1 - 2 * flips["transA"]], (k, n)[:: 1 - 2 * flips["transB"]], (n,)
    inputs = [random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    return node_model("Gemm", inputs, 17, constants=pick(rng, (), (1, 2)), **flips)


def convolution_for(rng, dtype):
    """Two layers, so that the second reads its channels side by side."""
    group, channels, features = pick(rng, 1, 1, 2), pick(rng, 8, 9, 16), pick(rng, 8, 12)
    x = random(1, group * channels, pick(rng, 5, 6), pick(rng, 5, 7), dtype=dtype)
    pads, strides = [pick(rng, 0, 1) for _ in range(4)], [pick(rng, 1, 2), 1]
    operator = "ConvInteger" if dtype == np.int8 else "Conv"
    window = f"<pads = {pads}, strides = {strides}, group = {group}>"
    kind = {np.float32: "float"}.get(dtype, np.dtype(dtype).name)
    text = f"g ({kind}{list(x.shape)} x) => (y) {{ p = MaxPool<kernel_shape = [1, 2]>(x) "
    weights = random(group * features, channels, 3, 3, dtype=dtype)
    return parse(f"{text} y = {operator}{window}(p, w) }}", w=weights), {"x": x}


def check_unit(unit, problem, seed):
    """Odd seeds also wander through the tuner's choices.

    A few problems are too narrow for a unit. Those are checked too, and then another is drawn.
    """
    rng, used = np.random.default_rng(seed), []
    options = {"share": 2e-3, "precision": "tf32"} if unit == paths.NVIDIA_TF32 else {"share": 3e-6}
    for _ in range(4):
        target = with_fast_paths(random_target(rng), unit)
        model, feeds = problem(rng, unit.operand.type)
        with checks.random_choices(rng, 1 + 3 * (seed % 2), keep="is_used"):
            used = checks.schedules_in(checks.check_model(model, [feeds], target, **options))
        if "matrices" in used:
            break
    return used


@every_unit
@pytest.mark.parametrize("problem", [product_for, convolution_for], ids=lambda p: p.__name__)
@pytest.mark.parametrize("seed", seeds(2, 30))
def test_random_shapes_on_each_unit(oclgrind, unit, problem, seed):
    assert "matrices" in oclgrind.run(check_unit, unit, problem, seed)


def schedules_on(unit, model, feed_sets, share=3e-6, **options):
    target = with_fast_paths(gpu_target(4), unit)
    return checks.schedules_in(checks.check_model(model, feed_sets, target, share, **options))


@pytest.mark.parametrize("unit", [paths.NVIDIA_FLOAT16, paths.AMD_FLOAT16], ids=["nvidia", "amd"])
def test_sizes_may_change(oclgrind, unit):
    model = parse(
        """g (float16[N, 16] x) => (y) {
            keys = Transpose(x)  scores = MatMul(x, keys)  y = MatMul(scores, x) }"""
    )
    feed_sets = [{"x": random(n, 16, dtype=np.float16)} for n in (16, 19, 3, 41)]
    assert oclgrind.run(schedules_on, unit, model, feed_sets, 4e-3).count("matrices") == 4


def test_three_passes_keep_infinities_and_the_largest_numbers(oclgrind):
    a, b = np.abs(random(9, 70)), np.abs(random(70, 9)) + np.float32(0.01)
    a[1, 69], a[2, 0], a[3, 5], b[7, 8] = np.inf, -np.inf, np.nan, np.inf
    a[4, 9], b[9] = np.finfo(np.float32).max, 0
    b[69, :4] = 1  # which has no second part
    model, feeds = node_model("MatMul", [a, b], 17)
    assert oclgrind.run(schedules_on, paths.NVIDIA_FLOAT32, model, [feeds]) == ["matrices"]


def test_tf32_rounds_to_the_nearest_and_keeps_any_nan(oclgrind):
    a = np.full((8, 16), 1 + 2.0**-10 - 2.0**-20, np.float32)
    a[0, 0] = np.uint32(0x7FFFFFFF).view(np.float32)  # as a GPU makes them
    model, feeds = node_model("MatMul", [a, np.ones((16, 8), np.float32)], 17)
    assert oclgrind.run(in_tf32, model, feeds) == ["matrices"]


def in_tf32(model, feeds):
    return schedules_on(paths.NVIDIA_TF32, model, [feeds], precision="tf32")


def schedules_for(text, unit, precision=None, **weights):
    """Only generated, so the device does not matter."""
    model = parse(text, **weights)
    engine = checks.engine_for(with_fast_paths(gpu_target(), unit))
    engine.load = lambda module, progress: mock.Mock(kernel_count=0, host_origins=())
    with checks.running_on(engine) as modules:
        backend.prepare(model, precision=precision)
    return checks.schedules_in(modules)


PLAIN = "g (float[64, 64] x) => (y) { r = Relu(x)  y = MatMul(r, w) }"
ROUNDED = "g (float[64, 64] x) => (y) { p = MatMul(x, w)  y = Floor(p) }"
HALF = "g (float16[64, 64] x) => (y) { y = MatMul(x, h) }"
SQUARES = "g (float16[64, 64] x) => (y) { s = Mul(x, x)  y = MatMul(s, h) }"
UNSIGNED = "g (uint8[64, 64] x) => (y) { y = MatMulInteger(x, c) }"
SHIFTED = "g (int8[64, 64] x) => (y) <int8 z = {1}> { y = MatMulInteger(x, c, z) }"


@pytest.mark.parametrize(
    "text, unit, precision, is_used",
    [
        (PLAIN, paths.NVIDIA_FLOAT32, None, True),
        (ROUNDED, paths.NVIDIA_FLOAT32, None, False),
        (PLAIN, paths.NVIDIA_TF32, None, False),
        (PLAIN, paths.NVIDIA_TF32, "tf32", True),
        (PLAIN, paths.NVIDIA_FLOAT16, None, False),
        (PLAIN, paths.NVIDIA_FLOAT16, "float16", True),
        (HALF, paths.AMD_FLOAT16, None, True),
        (HALF, paths.AMD_FLOAT16, "float32", False),
        (SQUARES, paths.AMD_FLOAT16, None, False),
        (UNSIGNED, paths.NVIDIA_INT8, None, True),
        (SHIFTED, paths.NVIDIA_INT8, None, True),
    ],
)
def test_a_unit_takes_only_what_it_keeps_exact_enough(opencl, text, unit, precision, is_used):
    codes = random(64, 64, dtype=np.int8)
    weights = {"w": random(64, 64), "h": random(64, 64, dtype=np.float16), "c": codes}
    assert ("matrices" in schedules_for(text, unit, precision, **weights)) == is_used


def test_three_passes_keep_the_digits_of_a_long_sum(opencl):
    a, b = np.full((16, 100_000), 0.1, np.float32), np.full((100_000, 8), 0.3, np.float32)
    model, feeds = node_model("MatMul", [a, b], 17)
    target = with_fast_paths(gpu_target(1, 64), paths.NVIDIA_FLOAT32)
    with checks.scheduled_for(dataclasses.replace(target, largest_buffer=1)) as modules:
        assert_close(backend.run_model(model, feeds), [np.float32(a.astype(float) @ b)], 5e-6)
    assert checks.schedules_in(modules) == ["matrices"]


def check_shuffles(problem, seeds):
    """Returns how many of the kernels shuffle."""
    count = 0
    for rng in map(np.random.default_rng, seeds):
        shuffle = pick(rng, paths.NVIDIA_SHUFFLE, paths.INTEL_SHUFFLE)
        target, (model, feeds) = with_fast_paths(random_target(rng), shuffle), problem(rng)
        (module,) = checks.check_model(model, [feeds], target)
        count += sum("shuffle" in text for text in module.kernels.values())
    return count


@pytest.mark.parametrize(
    "problem",
    [problems.reduction, problems.normalisation, problems.matrix_vector_product],
    ids=lambda problem: problem.__name__,
)
@pytest.mark.parametrize("batch", seeds(1, 10))
def test_random_shapes_with_sub_groups(oclgrind, problem, batch):
    assert oclgrind.run(check_shuffles, problem, range(6 * batch, 6 * batch + 6))


def test_a_loaded_word_outlives_the_barrier_after_it(opencl):
    """PoCL 7.1 would load it again, when the next lane's word has taken its place."""
    model = parse("g (float[1024, 4] x) => (y) { y = ReduceMax<axes=[0]>(x) }", 17)
    target = with_fast_paths(gpu_target(), paths.INTEL_SHUFFLE)
    (module,) = checks.check_model(model, [{"x": random(1024, 4)}], target)
    assert any("shuffle" in text for text in module.kernels.values())
