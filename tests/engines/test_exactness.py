"""Results that must be exact stay so, and long sums keep their digits, on every engine."""

import contextlib

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from tests.engines.gpu import checks
from tests.support import parse, random

CHANNELS = 32
TRAINED = random(CHANNELS, CHANNELS, 3, 3) / 17
ONES = np.ones_like(TRAINED)


def convolved(tail, filters):
    graph = f"g (float[1,32,40,40] x) => (y) {{ c = Conv<pads=[1,1,1,1]>(x, w) {tail} }}"
    numbers = {"zero": 0, "half": 0.5, "slope": 0.1}
    vectors = dict.fromkeys(["scale", "bias"], random(CHANNELS))
    return parse(graph, 20, w=filters, **vectors, **{k: np.float32(n) for k, n in numbers.items()})


def uses_winograd(model):
    with checks.scheduled_for(cpu_target(8, 2), "native") as modules:
        backend.prepare(model)
    return any(name.startswith("winograd") for name in checks.schedules_in(modules))


@pytest.mark.parametrize(
    "tail",
    [
        "y = Relu(c)",
        "y = LeakyRelu(c)",
        "y = PRelu(c, slope)",
        "y = Selu(c)",
        "y = Celu(c)",
        "y = Mish(c)",
        "y = HardSwish(c)",
        'y = Gelu<approximate="tanh">(c)',
        "s = Sigmoid(c) y = Mul(c, s)",
        "y = Softmax<axis=1>(c)",
        "y = InstanceNormalization(c, scale, bias)",
        "y = Div(c, half)",
        "y = Cast<to=10>(c)",
        "m = GlobalAveragePool(c) y = Greater(m, half)",
        "g = Greater(c, zero) s = Mul(c, slope) y = Where(g, c, s)",
    ],
)
def test_ordinary_layers_keep_winograd(native, tail):
    assert uses_winograd(convolved(tail, TRAINED))


@pytest.mark.parametrize(
    "tail",
    [
        "y = Equal(c, zero)",
        "y = Greater(c, zero)",
        "y = Sign(c)",
        "y = Floor(c)",
        "y = Sqrt(c)",
        "y = Cast<to=6>(c)",
        "y = Cast<to=9>(c)",
        "y = Div(x, c)",
        "y = Div(c, x)",
        "y = Reciprocal(c)",
        "y = QuantizeLinear(c, half)",
        "g = Greater(c, zero) y = Where(g, x, half)",
        "a = Add(c, half) r = Relu(a) t = Transpose(r) y = Round(t)",
        "m = MaxPool<kernel_shape=[2,2]>(c) y = Equal(m, zero)",
    ],
)
def test_results_that_are_compared_rounded_or_divided_do_without(native, tail):
    assert not uses_winograd(convolved(tail, TRAINED))


@pytest.mark.parametrize(
    "filters",
    [
        ONES,
        ONES / 9,
        np.rint(TRAINED * 50),
        ONES * np.outer([1, 2, 1], [1, 2, 1]).astype("f") / 16,
        np.concatenate([TRAINED[1:], ONES[:1]]),
    ],
    ids=["ones", "mean", "integers", "binomial", "one feature counts"],
)
def test_designed_filters_do_without(native, filters):
    assert not uses_winograd(convolved("y = Relu(c)", filters))


def test_pruned_and_rounded_filters_are_not_taken_for_designed(native):
    filters = TRAINED.astype(np.float16).astype(np.float32)
    filters[3] = filters[:, :4] = 0
    assert uses_winograd(convolved("y = Relu(c)", filters))


@pytest.fixture(params=["numpy", "native", "opencl", "gpu schedules", "plaidml"])
def prepare(request, require_engine):
    on_gpu = request.param == "gpu schedules"
    engine = require_engine("opencl" if on_gpu else request.param)
    # So few cores leave each sum to one work-group, as a large result does on any card.
    with checks.scheduled_for(gpu_target(cores=1)) if on_gpu else contextlib.nullcontext():
        yield lambda model: backend.prepare(model, "CPU", engine=engine)


@pytest.mark.parametrize("filters", [ONES, TRAINED], ids=["ones", "trained"])
def test_the_holes_in_a_mask_are_found(prepare, filters):
    mask, holes = np.ones((1, CHANNELS, 40, 40), "f"), np.zeros((1, CHANNELS, 40, 40), bool)
    mask[..., 10:31, 14:27], holes[..., 11:30, 15:26] = 0, True
    (found,) = prepare(convolved("y = Equal(c, zero)", filters)).run(mask)
    np.testing.assert_array_equal(found, holes)


@pytest.mark.parametrize(
    ("body", "shape", "other", "terms"),
    [
        ("y = MatMul(x, z)", (12, 200_003), (200_003, 20), 200_003),
        ("y = MatMul(x, z)", (2, 1, 200_000), (2, 200_000, 3), 200_000),
        ("y = Conv(x, z)", (1, 3, 251, 250), (8, 3, 250, 250), 187_500),
        ("y = Conv<dilations=[2]>(x, z)", (1, 2, 200_001), (8, 2, 100_000), 200_000),
        ('y = Einsum<equation="abc,abc->b">(x, z)', (100_000, 3, 2), (100_000, 3, 2), 200_000),
    ],
    ids=["matrix", "vectors", "window", "dilated", "outer axis"],
)
def test_long_sums_keep_their_digits(prepare, body, shape, other, terms):
    """Added one after another, these terms end up over 1e-3 off."""
    model = parse(f"g (float{list(shape)} x, float{list(other)} z) => (y) {{ {body} }}")
    (y,) = prepare(model).run([np.full(size, 0.1, np.float32) for size in (shape, other)])
    np.testing.assert_allclose(y, terms * float(np.float32(0.1)) ** 2, rtol=3e-5)


def test_a_sum_whose_length_changes_keeps_its_digits(prepare):
    rep = prepare(parse("g (float[9,k] x) => (y) { t = Transpose(x) y = MatMul(x, t) }"))
    for terms in (5, 12, 100_001):
        (y,) = rep.run(np.full((9, terms), 0.1, np.float32))
        np.testing.assert_allclose(y, terms * float(np.float32(0.1)) ** 2, rtol=3e-5)
